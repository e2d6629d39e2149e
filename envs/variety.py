"""Whether episodes are repeats of one task, judged by what happened in them."""

from collections.abc import Iterable

from envs.observation import fingerprint
from envs.records import Episode, canonical
from envs.seeds import derive


def trace(episode: Episode) -> list[tuple[int, float | None, bool]]:
    """What the environment did: its first observation, then its answer to each action."""
    seen = [*(turn.observation for turn in episode.turns), episode.final_observation]
    rewards = [None, *(turn.reward for turn in episode.turns)]
    last = len(seen) - 1 if episode.end_reason == "done" else -1
    return [(fingerprint(each), rewards[place], place == last) for place, each in enumerate(seen)]


def arguments_of(episode: Episode) -> str:
    return canonical({key: value for key, value in episode.reset.items() if key != "seed"})


def opening(episode: Episode) -> int:
    """Equal for episodes that a policy cannot tell apart at their start."""
    return fingerprint(episode.first_observation)


def has_hidden_state(episodes: Iterable[Episode]) -> bool:
    """Whether two episodes looked alike and were played alike, and yet went differently."""
    answers: dict[int, object] = {}
    for episode in episodes:
        if episode.score is None or episode.lead_in:
            continue
        path = opening(episode)
        for turn, answer in zip(episode.turns, trace(episode)[1:], strict=True):
            path = derive(path, canonical(turn.action))
            if answers.setdefault(path, answer) != answer:
                return True
    return False
