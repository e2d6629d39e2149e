"""The check that a model would be told what to do, and shown the fields that the user named."""

import re
from collections.abc import Sequence

from envs.core.records import Observation
from envs.core.rendering import clip, field_texts, unknown_paths
from envs.core.visibility import hidden_values
from envs.health.context import CheckContext, PromptView
from envs.health.report import Finding, failed, passed, warned
from envs.play.environment import Environment

# What OpenEnv's server says of an environment that does not describe itself.
PLACEHOLDER_GOAL = re.compile(r"\w+ environment\.?")
MIN_INSTRUCTION_WORDS = 12
MAX_QUOTED_CHARS = 300
GIVE_A_GOAL = "Say what to do in `prompt.goal`, or in the description that the server's `get_metadata` returns."


def task_is_told(exam: CheckContext) -> Finding:
    environment, view = exam.environment, exam.workload.prompt
    episodes = [*exam.played, *exam.sample]
    seen = [observation for episode in episodes for observation in episode.observations]
    unseen = _unknown(environment, view, seen)
    mistake = misspelt_field(environment, view, seen)
    if not mistake and unseen and len(unseen) == len(set(view.paths)):
        names = sorted({name for observation in seen for name in observation})
        mistake = f"`{view.setting}` names {view.paths[0]}, but observations have: {', '.join(names) or 'no fields'}."
    if mistake:
        return failed(mistake, f"Correct `{view.setting}`.", episodes[0])
    openings = [" ".join(field_texts(episode.first_observation, list(view.paths)).values()) for episode in episodes]
    goal = environment.goal.strip()
    is_placeholder = bool(PLACEHOLDER_GOAL.fullmatch(goal))
    problems = []
    if not view.has_own_goal and is_placeholder:
        problems.append(f'The description is only "{goal}", so the observation alone must say what to do.')
    elif not view.has_own_goal and not goal and not any(map(_could_instruct, openings)):
        problems.append("The server gives no description, and its first observation holds no instructions.")
    if not view.has_own_goal and not view.added and not any(openings):
        problems.append("The first observation is empty, so the model acts before it has seen a task.")
    if problems:
        return warned(" ".join([*problems, *_hidden_instructions(exam)]), GIVE_A_GOAL, episodes[0])
    if unseen:
        return warned(
            f"`{view.setting}` names {', '.join(unseen)}, which no observation of random play had.",
            "Check the spelling. A field that is absent is shown as nothing.",
            episodes[0],
        )
    opening = f"a first observation of {len(openings[0])} characters"
    if not view.has_own_goal and not goal:
        return passed(f"The server gives no description, so the model learns its task from {opening}.")
    source = "your own goal" if view.has_own_goal else "the server's description"
    return passed(f"The model is given {source}, and {opening}.")


def _hidden_instructions(exam: CheckContext) -> list[str]:
    """A sentence on each field that the reset returns beside the observation, and that reads like instructions."""
    reset = next(replies[0] for replies in exam.replies if replies)
    hidden = hidden_values(reset, reset, exam.environment.spec.named_fields)
    return [
        f'`{path}` is not shown, and reads: "{clip(value, MAX_QUOTED_CHARS)}"'
        for path, value in hidden.items()
        if isinstance(value, str) and _could_instruct(value)
    ]


def misspelt_field(environment: Environment, view: PromptView, seen: Sequence[Observation]) -> str | None:
    """A misspelt field would leave the model blind, and the run would only look too hard."""
    for path, meant in _unknown(environment, view, seen).items():
        if meant and meant not in view.paths:
            return f"`{view.setting}` names `{path}`, which the observation does not have. Did you mean `{meant}`?"
    return None


def _unknown(environment: Environment, view: PromptView, seen: Sequence[Observation]) -> dict[str, str]:
    declared = (environment.observation_schema or {}).get("properties", {})
    # A list or an object that was always empty may hold anything.
    empty = {name for observation in seen for name, value in observation.items() if value in (None, [], {})}
    filled = {name for observation in seen for name, value in observation.items() if value not in (None, [], {})}
    paths = [path for path in view.paths if path.partition(".")[0] not in {*view.added, *(empty - filled)}]
    return unknown_paths(paths, seen, declared)


def _could_instruct(text: str) -> bool:
    return len(re.findall(r"[^\W\d]{2,} ", text)) >= MIN_INSTRUCTION_WORDS
