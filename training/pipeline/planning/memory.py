"""Whether the current observation is enough to act on, so that the model need not see earlier turns.

Leaving history out makes states recur, which makes a step far cheaper. But a task that needs memory could then never be
learnt. So history is left out only on evidence, and any doubt keeps it.

Most of the evidence comes from two `ValueTable`s that are filled from the same scouts. One tells states apart by the
current observation, and the other by the whole episode so far.
"""

import itertools
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from envs.core.observation import texts_by_path
from envs.core.policy import Policy, Start
from envs.core.records import Episode, Observation, canonical
from envs.play.baselines import RandomPolicy
from envs.play.episode import LiveEpisode, play
from envs.play.lockstep import Watch
from training.learning.search.best_play import BestKnown
from training.learning.search.scouts import Search, is_level
from training.learning.search.values import ValueTable
from training.learning.states import States
from training.pipeline.planning.sample import Sample
from training.spec.run_spec import RunSpec

ROUNDS = 6
MIN_CALLS = 1000
MAX_TRIAL_EPISODES = 200
MIN_RECURRING_TO_GO_ON = 0.1  # after the first round
MIN_RECURRING = 0.5
NEARLY_BEST = 0.8  # of the way from random play to the best episode
STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Evidence:
    needs_history: bool
    reason: str


def examine_memory(sample: Sample, spec: RunSpec, calls: int, watch: Watch) -> Evidence:
    """Spends about `calls` resets and turns. The environment's actions can be listed."""
    if _accumulates(sample.episodes, spec):
        return Evidence(False, "Each observation keeps all of the one before, and shows what was done.")
    if calls < MIN_CALLS:
        return Evidence(True, "The run is too short, or the environment too slow, to test whether it needs memory.")

    def new_search(history: int | None) -> Search:
        states = States(history, States.of(spec, sample.noise).paths, sample.noise)
        return Search(sample.environment, states, spec.train.discount, ValueTable())

    forgetful = new_search(0)
    mindful = new_search(None)
    rng = random.Random(0)
    count = max(1, int(calls / (ROUNDS + 3) / (1 + sample.mean_turns)))  # The trial plays three more rounds.
    episodes: list[Episode] = []
    for _ in range(ROUNDS):
        latest = forgetful.survey(episodes, count, rng, watch)
        mindful.learn_from(latest)
        episodes += latest
        if _recurring_share(forgetful, episodes) < MIN_RECURRING_TO_GO_ON:
            break
    if _recurring_share(forgetful, episodes) < MIN_RECURRING:
        return Evidence(True, "Observations seldom recur, so nothing shows that earlier ones can be left out.")
    return _judge(forgetful, mindful, episodes, min(count, MAX_TRIAL_EPISODES), watch)


def _judge(forgetful: Search, mindful: Search, episodes: list[Episode], count: int, watch: Watch) -> Evidence:
    scores = [episode.score for episode in episodes if episode.score is not None]
    if not scores or is_level(scores):
        return Evidence(True, "All play earned the same, so nothing shows that earlier turns can be left out.")
    if not forgetful.table.has_chance:
        turns = sum(len(episode.turns) for episode in episodes)
        return Evidence(False, f"In {turns} turns, the same observation and action always had the same outcome.")

    environment = forgetful.environment
    starts = [Start(environment.tasks.training("memory", number), seed=number) for number in range(count)]

    def trial(policy: Policy[LiveEpisode]) -> list[float]:
        return [min(scores) if each.score is None else each.score for each in play(environment, policy, starts, watch)]

    by_chance = trial(RandomPolicy())
    without_memory = trial(BestKnown(forgetful.states, forgetful.solve_from_starts(episodes)))
    with_memory = trial(BestKnown(mindful.states, mindful.solve_from_starts(episodes)))
    random_mean, mean, mindful_mean = map(statistics.fmean, (by_chance, without_memory, with_memory))
    figures = (
        f"A table of what to do scored {mean:.2g} from the current observation alone, and {mindful_mean:.2g} from the "
        f"whole episode. Random play scored {random_mean:.2g}."
    )
    if not _is_above(without_memory, by_chance) or _is_above(with_memory, without_memory):
        return Evidence(True, figures)
    if mean - random_mean >= NEARLY_BEST * (max(scores) - random_mean):
        return Evidence(False, figures)
    # The second table needs more episodes than the first, so its score alone cannot show that memory is of no use.
    # That chance remains when the whole episode is known can, provided that episodes did begin alike.
    is_left_to_chance = mindful.table.has_chance and _recurring_share(mindful, episodes, turns=1) >= MIN_RECURRING
    return Evidence(not is_left_to_chance, figures)


def _recurring_share(search: Search, episodes: Sequence[Episode], turns: int | None = None) -> float:
    """The share of the first `turns` turns whose state also occurred in another task."""
    states = [state for episode in episodes for state in search.states.along(episode)[:-1][:turns]]
    known = search.table.states
    return sum(state in known and len(known[state].tasks) > 1 for state in states) / max(len(states), 1)


def _is_above(scores: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the scores are clearly above the others, task by task."""
    differences = [score - other for score, other in zip(scores, others, strict=True)]
    standard_error = statistics.pstdev(differences) / math.sqrt(len(differences))
    return statistics.fmean(differences) > STANDARD_ERRORS * standard_error


def _accumulates(episodes: Sequence[Episode], spec: RunSpec) -> bool:
    """Whether no observation lost anything of the one before, and what the first turn added tells its action."""
    action_that_added: dict[str, str] = {}
    for episode in episodes:
        shown = [_texts(turn.observation, spec) for turn in episode.turns]
        for earlier, later in itertools.pairwise(shown):
            if any(text not in later.get(path, "") for path, text in earlier.items()):
                return False
        if len(shown) > 1:
            added = {path: text.replace(shown[0].get(path, ""), "") for path, text in shown[1].items()}
            added = {path: text for path, text in added.items() if text}
            action = canonical(episode.turns[0].action)
            if not added or action_that_added.setdefault(canonical(added), action) != action:
                return False
    return len(set(action_that_added.values())) > 1


def _texts(observation: Observation, spec: RunSpec) -> dict[str, str]:
    """The filled fields that the prompt shows, by dotted path."""
    texts = {path: " ".join(values) for path, values in texts_by_path(observation).items()}
    named = spec.prompt.paths
    return {
        path: text
        for path, text in texts.items()
        if text not in ("", "None", "[]") and (not named or any(f"{path}.".startswith(f"{each}.") for each in named))
    }
