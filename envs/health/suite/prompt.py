"""Checks that a model would be told what to do, and shown the fields that the user named."""

import re

from envs.core.records import Observation
from envs.core.rendering import clip, field_texts
from envs.core.visibility import hidden_values
from envs.health.context import CheckContext, PromptView
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, failed, passed, warned
from envs.health.prompt import misspelt_field, unknown_fields

# What OpenEnv's server says of an environment that does not describe itself.
PLACEHOLDER_GOAL = re.compile(r"\w+ environment\.?")
WORD = re.compile(r"[^\W\d]{2,} ")
MIN_INSTRUCTION_WORDS = 12
MAX_QUOTED_CHARS = 300
GIVE_A_GOAL = "Say what to do in `prompt.goal`, or in the description that the server's `get_metadata` returns."


def task_is_told(context: CheckContext) -> Finding:
    environment = context.environment
    view = context.workload.prompt
    episodes = [*context.random_episodes, *context.sample]
    seen = [observation for episode in episodes for observation in episode.observations]
    unknown = unknown_fields(environment, view, seen)
    mistake = misspelt_field(environment, view, seen) or _no_field_exists(view, unknown, seen)
    if mistake:
        return failed("The prompt names a missing field", mistake, f"Correct `{view.setting}`.", episodes[0])

    openings = [" ".join(field_texts(episode.first_observation, list(view.paths)).values()) for episode in episodes]
    goal = environment.goal.strip()
    is_whole_prompt = environment.shown_field == "prompt" and all(openings)
    if not is_whole_prompt and (problems := _missing_instructions(view, goal, openings)):
        return warned(
            "The model is not told the task",
            " ".join([*problems, *_hidden_instructions(context)]),
            GIVE_A_GOAL,
            episodes[0],
        )
    if unknown:
        return warned(
            "The prompt names a field that never came",
            f"`{view.setting}` names {', '.join(unknown)}, which no observation of random play had.",
            "Check the spelling. A field that is absent is shown as nothing.",
            episodes[0],
        )

    opening = f"a first observation of {len(openings[0])} characters"
    if is_whole_prompt:
        return passed(f"The model is given each task's own prompt. The first has {len(openings[0])} characters.")
    if view.has_own_goal:
        return passed(f"The model is given your own goal, and {opening}.")
    if goal:
        return passed(f"The model is given the server's description, and {opening}.")
    return passed(f"The server gives no description, so the model learns its task from {opening}.")


def _no_field_exists(view: PromptView, unknown: dict[str, str], seen: list[Observation]) -> str | None:
    """A message, if every field that the user named is unknown."""
    if not unknown or len(unknown) < len(set(view.paths)):
        return None
    names = sorted({name for observation in seen for name in observation})
    return f"`{view.setting}` names {view.paths[0]}, but observations have: {', '.join(names) or 'no fields'}."


def _missing_instructions(view: PromptView, goal: str, openings: list[str]) -> list[str]:
    """A sentence for each reason why the model would not know its task. `openings` are first observations, as text."""
    if view.has_own_goal:
        return []
    problems = []
    if PLACEHOLDER_GOAL.fullmatch(goal):
        problems.append(f'The description is only "{goal}", so the observation alone must say what to do.')
    elif not goal and not any(map(_could_instruct, openings)):
        problems.append("The server gives no description, and its first observation holds no instructions.")
    if not view.added and not any(openings):
        problems.append("The first observation is empty, so the model acts before it has seen a task.")
    return problems


def _hidden_instructions(context: CheckContext) -> list[str]:
    """A sentence on each field that the reset returns beside the observation, and that reads like instructions."""
    reset = next(replies[0] for replies in context.replies if replies)
    hidden = hidden_values(reset, reset, context.environment.spec.named_fields)
    return [
        f'`{path}` is not shown, and reads: "{clip(value, MAX_QUOTED_CHARS)}"'
        for path, value in hidden.items()
        if isinstance(value, str) and _could_instruct(value)
    ]


def _could_instruct(text: str) -> bool:
    return len(WORD.findall(text)) >= MIN_INSTRUCTION_WORDS


CHECK = CheckDefinition(id="envlab.prompt", title="Prompt", run=task_is_told, blocks_training=True)
