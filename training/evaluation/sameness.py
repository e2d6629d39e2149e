"""Whether two runs, or a run and its server of today, were measured on the same environment.

An address proves nothing either way, so the evidence is the action schema, the reward's code and settings, and
episodes in which both played the same task with the same actions.
"""

import difflib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids
from envs.core.records import Episode, Task, canonical
from envs.core.seeds import derive
from envs.play.baselines import Script, play_each
from envs.play.environment import Environment
from training.store import inputs
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

REPLAYED_EPISODES = 8
MAX_PLAYS_OF_A_TASK = 8
RESTORE = "Restore it to resume, or start a new run."


def tasks_digest(environment: Environment) -> str:
    tasks = environment.tasks
    return f"{derive(canonical([tasks.train_rows, tasks.test_rows])):x}"


def require_same_environment(environment: Environment, store: RunStore, watch: Callable[[int], None]) -> None:
    """Scores from before and after a change to the environment would differ with no learning at all."""
    earlier, schema = store.action_schema(), environment.actions.original
    if earlier != schema:
        old, new = (json.dumps(each, indent=1, sort_keys=True).splitlines() for each in (earlier, schema))
        lines = [" ".join(line.split()) for line in difflib.ndiff(old, new) if line[0] in "+-"]
        raise EnvlabError(f"The action schema has changed since this run began: {'; '.join(lines[:12])}. {RESTORE}")
    state = store.state()
    if state.tasks_digest not in (None, tasks_digest(environment)):
        raise EnvlabError(f"The environment's list of tasks has changed since this run began. {RESTORE}")
    if state.seeded and (change := _replay_change(environment, store, watch)):
        raise EnvlabError(f"The environment has changed since this run began: {change}. {RESTORE}")


def _replay_change(environment: Environment, store: RunStore, watch: Callable[[int], None]) -> str | None:
    """Replays logged episodes from the best to the worst, so that both ends of the reward are tried."""
    logged = [e for phase in ("check", "baseline", "before") for e in store.episodes(EpisodeFilter(phase=phase))]
    logged += [
        episode
        for row in store.page(EpisodeFilter(phase="train"), "highest score", size=2)[0]
        if (episode := store.episode(row.id))
    ]
    whole = [e for e in logged if e.score is not None and not e.lead_in and not any(t.error for t in e.turns)]
    noise = store.state().noise
    if TaskIdentity(noise.joined(measure_ids(whole))).irreproducible(whole):
        return None  # It was never the same twice, so a replay would prove nothing.
    ranked = sorted(whole, key=lambda episode: episode.score or 0)
    last = len(ranked) - 1
    places = {round(last * n / (REPLAYED_EPISODES - 1)) for n in range(REPLAYED_EPISODES)} if ranked else ()
    for episode in (ranked[place] for place in sorted(places, reverse=True)):
        script, task = Script(tuple(episode.actions)), Task(episode.reset)
        [[replay]] = play_each(environment, [script], [task], watch, len(episode.turns))
        if change := first_change([episode], [replay], noise):
            [[again]] = play_each(environment, [script], [task], watch, len(episode.turns))
            if first_change([replay], [again], noise) is None:
                return change
    return None


def first_change(old: Sequence[Episode], new: Sequence[Episode], noise: Noise) -> str | None:
    """Where the same task and actions went differently in the two, in words."""
    old, new = on_common_fields(old, new)
    identity = TaskIdentity(noise.joined(measure_ids([*old, *new])))
    plays = defaultdict(list)
    for episode in old:
        plays[episode.task].append(episode)
    for second in new:
        for first in plays[second.task][:MAX_PLAYS_OF_A_TASK]:
            if (turn := identity.divergence(first, second)) is None:
                continue
            task = first.task[:80]
            if turn == 0:
                return f"the task {task} starts differently"
            was, now = (episode.turns[turn - 1].reward for episode in (first, second))
            outcome = f"was paid {was} in one and {now} in the other" if was != now else "was answered differently"
            return f"on the task {task}, the same action at turn {turn} {outcome}"
    return None


def field_names(episodes: Iterable[Episode]) -> set[str]:
    return {name for episode in episodes for observation in episode.observations for name in observation}


def on_common_fields(first: Sequence[Episode], second: Sequence[Episode]) -> tuple[list[Episode], list[Episode]]:
    """Without the fields that only one side recorded, as when one names a field that is withheld by default."""
    apart = field_names(first) ^ field_names(second)
    return [without_fields(e, apart) for e in first], [without_fields(e, apart) for e in second]


def without_fields(episode: Episode, names: set[str]) -> Episode:
    def kept(observation: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in observation.items() if name not in names}

    if not names:
        return episode
    turns = [turn.model_copy(update={"observation": kept(turn.observation)}) for turn in episode.turns]
    return episode.model_copy(update={"turns": turns, "final_observation": kept(episode.final_observation)})


def why_incomparable(stores: Sequence[RunStore], played: Sequence[list[Episode]]) -> str | None:
    """Why two runs' scores are not on one scale, as far as their settings, files and schemas tell.

    `played` holds each run's episodes.
    """
    first, second = (store.spec() for store in stores)
    sources = first.env.source, second.env.source
    is_elsewhere = sources[0] != sources[1]
    different = f"they ran on different environments, {sources[0]} and {sources[1]}"
    if is_elsewhere and all(source in bundled.NAMES for source in sources):
        return different
    schemas = [store.action_schema() for store in stores]
    if all(schemas) and _without_prose(schemas[0]) != _without_prose(schemas[1]):
        return different if is_elsewhere else "the action schema changed between them"
    names = [{name for episode in episodes for name in episode.first_observation} for episodes in played]
    if 2 * len(names[0] & names[1]) < min(map(len, names)):
        return different if is_elsewhere else "the observations changed between them"
    goals = [store.state().goal for store in stores]
    if is_elsewhere and all(goals) and goals[0] != goals[1]:
        return different
    for key in ("reduce", "weights", "cut_short"):
        if getattr(first.reward, key) != getattr(second.reward, key):
            return f"they are scored differently, by `reward.{key}`"
    if [name.rpartition("/")[2] for name in first.reward.functions] != [
        name.rpartition("/")[2] for name in second.reward.functions
    ]:
        return "they are scored differently, by `reward.functions`"
    limit = min(first.env.max_turns, second.env.max_turns)
    reached = (
        len(e.turns) > limit or (len(e.turns) == limit and e.end_reason == "max_turns")
        for e in itertools.chain(*played)
    )
    if first.env.max_turns != second.env.max_turns and any(reached):
        return "they are scored differently, by `env.max_turns`"
    if first.env.judge != second.env.judge:
        return "they are scored differently, by `env.judge`"
    if changed := inputs.first_difference(*(store.provenance().file_digests for store in stores)):
        return f"{changed} is not the same in both"
    return None


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, dict):
        is_prose = {key for key in ("title", "description") if isinstance(schema.get(key), str)}
        return {key: _without_prose(value) for key, value in schema.items() if key not in is_prose}
    return list(map(_without_prose, schema)) if isinstance(schema, list) else schema
