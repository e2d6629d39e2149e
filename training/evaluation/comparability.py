"""Whether two runs' scores are on one scale, as far as their settings, files and schemas tell."""

from typing import Any

from envs import bundled
from envs.core.records import Episode
from training.evaluation.records import RunEvaluation
from training.spec.run_spec import RunSpec
from training.store import inputs


def why_incomparable(before: RunEvaluation, after: RunEvaluation) -> str | None:
    """The first reason found not to compare the two, or None."""
    if reason := _why_another_environment(before, after):
        return reason
    episodes = [*before.all_episodes, *after.all_episodes]
    if setting := _differing_score_setting(before.store.spec(), after.store.spec(), episodes):
        return f"they are scored differently, by `{setting}`"
    if file := inputs.first_difference(before.store.provenance().file_digests, after.store.provenance().file_digests):
        return f"{file} is not the same in both"
    return None


def _why_another_environment(before: RunEvaluation, after: RunEvaluation) -> str | None:
    """Two addresses may serve one environment, so different sources are a reason only with further evidence."""
    source_before = before.store.spec().env.source
    source_after = after.store.spec().env.source
    schemas_differ = _schemas_differ(before, after)
    observations_differ = _observations_differ(before, after)

    if source_before != source_after:
        both_bundled = source_before in bundled.NAMES and source_after in bundled.NAMES
        if both_bundled or schemas_differ or observations_differ or _goals_differ(before, after):
            return f"they ran on different environments, {source_before} and {source_after}"
    if schemas_differ:
        return "the action schema changed between them"
    if observations_differ:
        return "the observations changed between them"
    return None


def _schemas_differ(before: RunEvaluation, after: RunEvaluation) -> bool:
    first = before.store.action_schema()
    second = after.store.action_schema()
    return bool(first and second) and _without_descriptions(first) != _without_descriptions(second)


def _without_descriptions(schema: Any) -> Any:
    """The schema without its titles and descriptions. A property that has one of those names stays."""
    if isinstance(schema, list):
        return [_without_descriptions(item) for item in schema]
    if isinstance(schema, dict):
        dropped = {key for key in ("title", "description") if isinstance(schema.get(key), str)}
        return {key: _without_descriptions(value) for key, value in schema.items() if key not in dropped}
    return schema


def _observations_differ(before: RunEvaluation, after: RunEvaluation) -> bool:
    """Whether the first observations share fewer than half of their fields."""
    first = {name for episode in before.all_episodes for name in episode.first_observation}
    second = {name for episode in after.all_episodes for name in episode.first_observation}
    return len(first & second) < min(len(first), len(second)) / 2


def _goals_differ(before: RunEvaluation, after: RunEvaluation) -> bool:
    first = before.store.state().goal
    second = after.store.state().goal
    return bool(first and second) and first != second


def _differing_score_setting(first: RunSpec, second: RunSpec, episodes: list[Episode]) -> str | None:
    """The key of a setting under which the same play would get another score."""
    for name in ("reduce", "weights", "cut_short"):
        if getattr(first.reward, name) != getattr(second.reward, name):
            return f"reward.{name}"
    if _reward_function_names(first) != _reward_function_names(second):
        return "reward.functions"
    limits = {spec.eval.max_turns or spec.env.max_turns for spec in (first, second)}
    if len(limits) > 1 and any(_would_be_cut(episode, min(limits)) for episode in episodes):
        return "eval.max_turns" if first.eval.max_turns or second.eval.max_turns else "env.max_turns"
    if first.env.arguments != second.env.arguments:
        return "env.arguments"
    if first.env.judge != second.env.judge:
        return "env.judge"
    return None


def _reward_function_names(spec: RunSpec) -> list[str]:
    """Each as `file.py:function`, without its folder. The files' contents are compared by their digests."""
    return [reference.rpartition("/")[2] for reference in spec.reward.functions]


def _would_be_cut(episode: Episode, max_turns: int) -> bool:
    turns = len(episode.turns)
    return turns > max_turns or (turns == max_turns and episode.end_reason == "max_turns")
