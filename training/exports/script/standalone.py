"""The script for a standard OpenEnv server. All that it knows of the environment is read from the run's folder."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from envs.core.observation import is_binary
from envs.core.records import Action, Episode, canonical
from envs.core.scoring import Floors
from envs.core.seeds import FIRST_HELD_OUT_SEED
from envs.core.tasks import Arguments, training_seed
from envs.schema.nodes import variants
from envs.schema.plain_reply import PLAIN_REPLY_FIELD
from envs.schema.space import ActionSpace
from envs.sources.address import read_source
from training.exports.script.obstacles import recorded_schema
from training.exports.script.source import Code, render, without_credentials
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.spec.keys import SETTINGS
from training.spec.run_spec import PLACEHOLDER, RunSpec
from training.spec.settings import flatten
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

CALL_MARKUP_TOKENS = 32  # around a tool call's arguments
MAX_KNOWN_ACTIONS = 4
# What `envlab serve` needs to play a folder as the run did.
SERVER_SETTINGS = (
    "env.python",
    "env.timeout",
    "env.action_schema",
    "env.example_action",
    "env.task_argument",
    "prompt.fields",
    "prompt.template",
)
# The settings that change what a run learns, and that the script has nothing for.
UNUSED_SETTINGS = (
    "model.adapter",
    "sft.teacher",
    "advisors.model",
    "prompt.history",
    "reward.format_bonus",
    "train.search",
    "train.optimiser",
    "train.replace_tied",
    "train.options",
)


def script(spec: RunSpec, store: RunStore) -> str:
    """The script's source code, for a run in which `obstacle` finds none."""
    state = store.state()
    health = store.health()
    schema = recorded_schema(store)
    assert health is not None and schema is not None
    actions = ActionSpace(schema, spec.actions, guesses=state.guesses)
    action_format = make_format(actions)
    toolbox = action_format.toolbox
    trained = list(store.episodes(EpisodeFilter(phase="train")))
    played = [*store.probes(), *trained]
    tasks, is_seeded = _tasks(trained, store.spec())
    tasks = without_credentials(tasks[: spec.train.steps * spec.train.tasks_per_step])
    kind = _kind(spec.env.source)
    options = spec.prompt.template_options
    return render(
        "standalone.py.jinja",
        spec=spec,
        kind=kind,
        serve=_serve_arguments(spec, kind, tasks[0]),
        sessions=max(health.capacity, 1),
        tasks=tasks,
        is_seeded=is_seeded,
        first_held_out_seed=FIRST_HELD_OUT_SEED,
        system=Prompter(state.goal, action_format.instructions, spec.prompt).system,
        fields=spec.prompt.fields or _shown_fields(played),
        placeholder=PLACEHOLDER.pattern,
        # No grammar stops a model from thinking here, and a thought would use up its turn.
        template_options=options if spec.actions.think_tokens else {"enable_thinking": False} | options,
        plain_field=PLAIN_REPLY_FIELD if actions.is_written_plainly else None,
        tools=toolbox.definitions() if toolbox else None,
        tool_actions={name: tool.fixed for name, tool in toolbox.tools.items()} if toolbox else None,
        nesting_tools=[name for name, tool in toolbox.tools.items() if tool.arguments_field] if toolbox else [],
        fixed=_fixed_fields(actions),
        known_actions=_known_actions(played),
        floors=Floors().including(played, spec.reward),
        turn_tokens=actions.budgets.turn + spec.actions.think_tokens + (CALL_MARKUP_TOKENS if toolbox else 0),
        unused=[f"`{key}`" for key in _changed(spec, UNUSED_SETTINGS)],
    )


def _kind(source: str) -> str:
    """The connector's kind. A folder that has since been moved is still one."""
    return "folder" if PurePath(source).is_absolute() else read_source(source).kind


def _serve_arguments(spec: RunSpec, kind: str, task: Arguments) -> list[str] | None:
    """The arguments of `envlab` that serve the environment, unless it is a server already."""
    if kind == "bundled":
        return ["serve", spec.env.source]
    if kind != "folder":
        return None
    settings = _changed(spec, SERVER_SETTINGS)
    if spec.env.tasks:  # The server may refuse a reset without arguments.
        settings["env.tasks"] = [{name: value for name, value in task.items() if not isinstance(value, Code | dict)}]
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return ["serve", spec.env.source, *(f"--set={key}={text}" for key, text in texts.items())]


def _changed(spec: RunSpec, keys: Sequence[str]) -> dict[str, Any]:
    settings = flatten(spec)
    return {key: settings[key] for key in keys if settings[key] != SETTINGS[key].default}


def _tasks(trained: Sequence[Episode], spec: RunSpec) -> tuple[list[Arguments], bool]:
    """The distinct reset arguments that the run trained on, without the seeds that it drew, and whether it drew any."""
    tasks_per_step = spec.train.tasks_per_step
    rows = {}
    is_seeded = False
    for episode in trained:
        if episode.group >= tasks_per_step:  # It replaced a tied group, and has a seed of another series.
            continue
        row = dict(episode.reset)
        if row.get("seed") == training_seed(spec.seed, (episode.step - 1) * tasks_per_step + episode.group):
            del row["seed"]
            is_seeded = True
        rows[canonical(row)] = row
    return list(rows.values()), is_seeded


def _shown_fields(episodes: Sequence[Episode]) -> list[str]:
    """The observation fields that the policy was shown. A part of `info` may be withheld, so its parts are named."""
    paths: dict[str, None] = {}
    binary = set()
    for episode in episodes:
        for observation in [*(turn.observation for turn in episode.turns), episode.final_observation]:
            for name, value in observation.items():
                if is_binary(value):
                    binary.add(name)
                elif name == "info" and isinstance(value, dict | None):
                    paths |= dict.fromkeys(f"info.{key}" for key in value or {})
                else:
                    paths[name] = None
    return [path for path in paths if path not in binary]


def _fixed_fields(actions: ActionSpace) -> Action:
    """The values of `actions.fix` that every kind of action has a field for."""
    kinds = variants(actions.schema)
    return {
        name: value for name, value in actions.spec.fix.items() if all(name in kind["properties"] for kind in kinds)
    }


def _known_actions(episodes: Sequence[Episode]) -> list[Action]:
    """The actions that the server accepted most often."""
    accepted = [turn.action for episode in episodes for turn in episode.turns if turn.action and not turn.error]
    counts = Counter(map(canonical, accepted))
    return [json.loads(action) for action, _ in counts.most_common(MAX_KNOWN_ACTIONS)]
