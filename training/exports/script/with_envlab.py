"""The script for an environment that only envlab can play: stock TRL, with envlab's `environment_factory`."""

import copy

from envs.core.errors import EnvlabError
from envs.schema.budgets import MIN_TURN_TOKENS
from envs.schema.normalise import Schema
from envs.schema.space import ActionSpace
from training.exports.script.source import literal, render, without_credentials
from training.spec.run_spec import RunSpec
from training.spec.settings import overrides

MAX_BUDGETED_TURNS = 8
# The prefixes of the settings that `environment_factory` reads. TRL's own options stand in for the rest.
FACTORY_SETTINGS = (
    "env.",
    "actions.drop",
    "actions.fix",
    "actions.choices",
    "actions.tools",
    "reward.",
    "prompt.goal",
    "prompt.fields",
    "prompt.template",
    "prompt.system",
    "seed",
)
# Those of them that the environment is given, and that may hold a credential.
ARGUMENTS = ("env.arguments", "env.tasks", "env.eval_tasks", "actions.fix")


def script(spec: RunSpec, action_schema: Schema | None, obstacle: str) -> str:
    """The script's source code. `obstacle` is why it cannot stand alone."""
    settings = {key: value for key, value in overrides(spec).items() if key.startswith(FACTORY_SETTINGS)}
    settings |= without_credentials({key: value for key, value in settings.items() if key.startswith(ARGUMENTS)})
    return render(
        "with_envlab.py.jinja",
        spec=spec,
        settings=literal(settings),
        max_completion_length=_max_completion_length(spec, action_schema),
        warnings=warnings(spec, obstacle),
    )


def warnings(spec: RunSpec, obstacle: str) -> list[str]:
    found = [f"The script needs envlab, and so cannot use Unsloth, because {obstacle}."]
    if fault := _template_fault(spec):
        found.append(f"The chat template of {spec.model.name} {fault}.")
    return found


def _template_fault(spec: RunSpec) -> str | None:
    """Why stock TRL will refuse the model's chat template, if it will. A tokenizer that is not at hand gives none."""
    # These import torch, which `import training` must not.
    from trl.chat_template_utils import add_response_schema, supports_tool_calling

    from training.models.loading import load_tokenizer

    try:
        tokenizer = load_tokenizer(spec.model)
    except EnvlabError:
        return None
    if not supports_tool_calling(tokenizer):
        return "has no tool calling, which stock TRL needs. Set MODEL to one that has"
    if getattr(tokenizer, "response_template", None) or getattr(tokenizer, "response_schema", None):
        return None
    try:
        add_response_schema(copy.copy(tokenizer))
    except ValueError:
        return "is not one whose tool calls stock TRL can read. Set MODEL to one that it knows, such as Qwen3"
    return None


def _max_completion_length(spec: RunSpec, action_schema: Schema | None) -> int:
    """Tokens for an episode, which is one completion in TRL: each turn has an action, and as much for its result."""
    default_tokens = ActionSpace(action_schema, spec.actions).budgets.turn if action_schema else MIN_TURN_TOKENS
    action_tokens = spec.actions.max_tokens or default_tokens
    turns = min(spec.env.max_turns, MAX_BUDGETED_TURNS)
    return min(spec.prompt.max_tokens, 2 * action_tokens * turns)
