"""Writes a run as a short script for stock TRL, which users may change as they like."""

import pprint
import textwrap
from pathlib import Path

import jinja2

from envs.core.errors import EnvlabError
from envs.schema.budgets import MIN_TURN_TOKENS
from envs.schema.normalise import Schema
from envs.schema.space import ActionSpace
from training.spec.keys import SETTINGS
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, overrides
from training.store.records import Plan

TEMPLATE = Path(__file__).with_name("templates") / "train.py.jinja"
MAX_BUDGETED_TURNS = 8
LINE_WIDTH = 100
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


def script(spec: RunSpec, action_schema: Schema | None = None, plan: Plan | None = None) -> str:
    """The script's source code. `plan` says which of the spec's settings auto chose."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["repr"] = repr
    spec = _without_search(spec, plan)
    settings = {key: value for key, value in overrides(spec).items() if key.startswith(FACTORY_SETTINGS)}
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        spec=spec,
        settings=pprint.pformat(settings, width=LINE_WIDTH),
        max_completion_length=_max_completion_length(spec, action_schema),
        warning=_for_docstring(tool_calling_warning(spec) or ""),
    )


def _without_search(spec: RunSpec, plan: Plan | None) -> RunSpec:
    """Stock TRL has neither search nor Muon, so the sizes and the rate that suit those would not suit it."""
    keys = []
    if spec.train.search and plan:
        keys += [chosen.key for chosen in plan.chosen if chosen.key in ("train.group_size", "train.tasks_per_step")]
    if spec.train.optimiser == "muon":
        keys.append("train.learning_rate")
    return changed(spec, {key: SETTINGS[key].default for key in keys})


def tool_calling_warning(spec: RunSpec) -> str | None:
    """A warning if stock TRL will refuse the model's chat template. A tokenizer that is not at hand gives none."""
    # These import torch, which `import training` must not.
    from trl.chat_template_utils import supports_tool_calling

    from training.models.loading import load_tokenizer

    try:
        tokenizer = load_tokenizer(spec.model)
    except EnvlabError:
        return None
    if supports_tool_calling(tokenizer):
        return None
    return (
        f"The chat template of {spec.model.name} has no tool calling, which stock TRL needs. Set MODEL to one that has."
    )


def _max_completion_length(spec: RunSpec, action_schema: Schema | None) -> int:
    """Tokens for an episode, which is one completion in TRL: each turn has an action, and as much for its result."""
    default_tokens = ActionSpace(action_schema, spec.actions).budgets.turn if action_schema else MIN_TURN_TOKENS
    action_tokens = spec.actions.max_tokens or default_tokens
    turns = min(spec.env.max_turns, MAX_BUDGETED_TURNS)
    return min(spec.prompt.max_tokens, 2 * action_tokens * turns)


def _for_docstring(text: str) -> str:
    """The text wrapped, and without the characters that could end a docstring or start an escape."""
    return textwrap.fill(text.replace("\\", "/").replace('"', ""), LINE_WIDTH)
