"""What the user's own process costs: `adpolicy` played at random as a bundled environment, as a class, and served.

Usage: python -m benchmarks.own_python
"""

import statistics
import time
from collections.abc import Iterator

from benchmarks.trial import print_table, source_of
from envs.core.policy import Start
from envs.play.baselines import RandomPolicy
from envs.play.episode import play
from envs.play.pool import MAX_SESSIONS
from envs.sources.connect import connect
from training import make_spec

CLASS = "envs.bundled.adpolicy.environment:ENVIRONMENT"
EPISODES = 512
REPEATS = 5


def seconds_a_turn(source: str) -> float:
    """The median over a few rounds, with the episode loop and the random policy included."""
    spec = make_spec({"env.source": source, "actions.drop": ["reasoning"], "env.max_turns": 8})
    timings = []
    with connect(spec, "a benchmark", MAX_SESSIONS) as environment:
        starts = [Start(environment.tasks.training(0, number), seed=number) for number in range(EPISODES)]
        for _ in range(REPEATS):
            began = time.perf_counter()
            episodes = play(environment, RandomPolicy(), starts)
            timings.append((time.perf_counter() - began) / sum(len(episode.turns) for episode in episodes))
    return statistics.median(timings)


def rows() -> Iterator[list[str]]:
    timings = {"bundled": seconds_a_turn("adpolicy"), "a class": seconds_a_turn(CLASS)}
    with source_of("served_adpolicy", MAX_SESSIONS) as url:
        timings["a server on loopback"] = seconds_a_turn(url)
    for name, seconds in timings.items():
        yield [name, f"{seconds * 1000:.2f}", f"{seconds / timings['bundled']:.1f}"]


if __name__ == "__main__":
    print_table(["`adpolicy` as", "Milliseconds a turn", "Ratio"], rows())
