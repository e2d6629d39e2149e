"""Detects that an environment has changed, by comparing episodes that played the same task with the same actions.

A run does this when it resumes and before its final evaluation. An address proves nothing either way: a server can be
edited in place, and the same server can move.
"""

import difflib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from envs.core.errors import EnvlabError
from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids
from envs.core.records import Episode, Observation, Task, canonical
from envs.core.repeats import shared_turns
from envs.core.seeds import derive
from envs.play.baselines import Script, play_each
from envs.play.environment import Environment
from envs.schema.normalise import Schema
from training.evaluation.records import EXPLOIT
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

MAX_REPLAYS = 8
BEST_TRAINING_EPISODES = 2
MAX_EPISODES_PER_TASK = 8
MAX_DIFF_LINES = 12
MAX_TASK_CHARS = 80
ADVICE = "Restore it to resume, or start a new run."


def tasks_digest(environment: Environment) -> str:
    """A hash of the environment's lists of training and held-out tasks."""
    tasks = environment.tasks
    return f"{derive(canonical([tasks.train_rows, tasks.test_rows])):x}"


def require_same_environment(environment: Environment, store: RunStore, watch: Callable[[int], None]) -> None:
    """Raises if the action schema, the tasks or the replies differ from those that the run has logged.

    Scores from before and after such a change would differ with no learning at all.
    """
    logged_schema = store.action_schema()
    if logged_schema != environment.actions.original:
        diff = _schema_diff(logged_schema, environment.actions.original)
        raise EnvlabError(f"The action schema has changed since this run began: {diff}. {ADVICE}")
    state = store.state()
    if state.tasks_digest not in (None, tasks_digest(environment)):
        raise EnvlabError(f"The environment's list of tasks has changed since this run began. {ADVICE}")
    if not state.seeded:
        return
    if change := _change_found_by_replay(environment, store, watch):
        raise EnvlabError(f"The environment has changed since this run began: {change}. {ADVICE}")


def _schema_diff(old: Schema | None, new: Schema | None) -> str:
    old_lines = json.dumps(old, indent=1, sort_keys=True).splitlines()
    new_lines = json.dumps(new, indent=1, sort_keys=True).splitlines()
    changed = [" ".join(line.split()) for line in difflib.ndiff(old_lines, new_lines) if line[0] in "+-"]
    return "; ".join(changed[:MAX_DIFF_LINES])


def _change_found_by_replay(environment: Environment, store: RunStore, watch: Callable[[int], None]) -> str | None:
    """Replays the actions of logged episodes, and describes the first reply that differs."""
    logged = _replayable_episodes(store)
    noise = store.state().noise
    if TaskIdentity(noise.joined(measure_ids(logged))).irreproducible(logged):
        return None  # It was never the same twice, so a replay would prove nothing.

    def replay(episode: Episode) -> Episode:
        script = Script(tuple(episode.actions))
        [[replayed]] = play_each(environment, [script], [Task(episode.reset)], watch, len(episode.turns))
        return replayed

    for episode in _from_best_to_worst(logged):
        replayed = replay(episode)
        change = first_change([episode], [replayed], noise)
        # If a second replay differs from the first, the environment is random and need not have changed.
        if change and first_change([replayed], [replay(episode)], noise) is None:
            return change
    return None


def _replayable_episodes(store: RunStore) -> list[Episode]:
    """Logged episodes that were scored, began at a reset and had only valid actions."""
    episodes: list[Episode] = []
    for phase in ("check", "baseline", "before"):
        episodes += store.episodes(EpisodeFilter(phase=phase))
    best_rows, _ = store.page(EpisodeFilter(phase="train"), "highest score", size=BEST_TRAINING_EPISODES)
    episodes += filter(None, (store.episode(row.id) for row in best_rows))
    return [
        episode
        for episode in episodes
        if episode.score is not None and not episode.lead_in and not any(turn.error for turn in episode.turns)
        if episode.policy != EXPLOIT  # It may live on what an earlier episode left.
    ]


def _from_best_to_worst(episodes: list[Episode]) -> list[Episode]:
    """At most `MAX_REPLAYS` episodes at evenly spaced ranks, so that both ends of the reward are tried."""
    if not episodes:
        return []
    ranked = sorted(episodes, key=lambda episode: episode.score or 0)
    ranks = {round((len(ranked) - 1) * number / (MAX_REPLAYS - 1)) for number in range(MAX_REPLAYS)}
    return [ranked[rank] for rank in sorted(ranks, reverse=True)]


def first_change(old: Sequence[Episode], new: Sequence[Episode], noise: Noise) -> str | None:
    """Describes the first case in which the same task and actions went differently in `old` and `new`."""
    unshared = unshared_fields(old, new)
    old = without_fields(old, unshared)
    new = without_fields(new, unshared)
    identity = TaskIdentity(noise.joined(measure_ids([*old, *new])))
    return next(_changes(old, new, identity), None)


def differ_at_all(old: Sequence[Episode], new: Sequence[Episode], noise: Noise) -> bool:
    """A quick test that looks for no further noise. Where it finds no difference, `first_change` finds none."""
    return any(_changes(old, new, TaskIdentity(noise)))


def _changes(old: Sequence[Episode], new: Sequence[Episode], identity: TaskIdentity) -> Iterator[str]:
    old_by_task = defaultdict(list)
    for episode in old:
        old_by_task[episode.task].append(episode)
    for later in new:
        for number, earlier in enumerate(old_by_task[later.task][:MAX_EPISODES_PER_TASK]):
            if number and not shared_turns(earlier, later):
                continue  # They have only the reset in common, and that has been compared.
            turn = identity.divergence(earlier, later)
            if turn is not None:
                yield _describe_change(earlier, later, turn)


def _describe_change(earlier: Episode, later: Episode, turn: int) -> str:
    task = earlier.task[:MAX_TASK_CHARS]
    if turn == 0:
        return f"the task {task} starts differently"
    old_reward = earlier.turns[turn - 1].reward
    new_reward = later.turns[turn - 1].reward
    action = f"on the task {task}, the same action at turn {turn}"
    if old_reward == new_reward:
        return f"{action} was answered differently"
    return f"{action} was paid {old_reward} in one and {new_reward} in the other"


def field_names(episodes: Iterable[Episode]) -> set[str]:
    """The top-level fields of the episodes' observations."""
    return {name for episode in episodes for observation in episode.observations for name in observation}


def unshared_fields(*sides: Iterable[Episode]) -> set[str]:
    """The observation fields that only some sides recorded, as when one asked for one that is withheld by default."""
    recorded = [field_names(side) for side in sides]
    return set.union(*recorded) - set.intersection(*recorded)


def without_fields(episodes: Iterable[Episode], names: set[str]) -> list[Episode]:
    """The episodes with these fields left out of their observations. The originals stay as they are."""
    if not names:
        return list(episodes)

    def stripped(observation: Observation) -> Observation:
        return {name: value for name, value in observation.items() if name not in names}

    copies = []
    for episode in episodes:
        turns = [turn.model_copy(update={"observation": stripped(turn.observation)}) for turn in episode.turns]
        final_observation = stripped(episode.final_observation)
        copies.append(episode.model_copy(update={"turns": turns, "final_observation": final_observation}))
    return copies
