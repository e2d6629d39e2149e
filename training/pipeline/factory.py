"""Any environment as a class for stock TRL's `environment_factory`.

TRL makes one instance for each episode of a batch. It calls `reset`, offers every other public method to the model as
a tool, and reads the score from `get_reward`.
"""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from envs.core.policy import Decided, Start
from envs.core.records import Decision
from envs.core.scoring import Rank
from envs.play.baselines import RandomPolicy
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, final_records, play
from envs.schema.normalise import Schema, variants
from envs.sources.connect import connect
from training.prompts.describe import describe_field
from training.prompts.prompt import Prompter
from training.prompts.tools import Tool, Toolbox, flat
from training.spec.run_spec import RunSpec
from training.spec.settings import make_spec

PYTHON_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
RANDOM_EPISODES = 16
OVER = "The episode is over. Call no more tools."


def environment_factory(env: str | RunSpec, settings: Mapping[str, Any] | None = None) -> type:
    """Returns a class for `GRPOTrainer(environment_factory=...)`, with a typed method for each action type.

    Give each row of TRL's dataset a number in `task`. The class's `goal` is the environment's description, and its
    `environment.close()` frees the sessions.
    """
    spec = env if isinstance(env, RunSpec) else make_spec({"env.source": env}, settings or {})
    environment = connect(spec, "a TRL trainer", copies=True)
    # TRL scores one episode at a time, so the worst that a finished one pays must be known beforehand.
    starts = [Start(environment.tasks.training("floors", number), seed=number) for number in range(RANDOM_EPISODES)]
    environment.floors = environment.floors.including(play(environment, RandomPolicy(), starts), spec.reward)

    prompter = Prompter(environment.goal, "Call one tool at a time.", spec.prompt, shown_field=environment.shown_field)
    members: dict[str, Any] = {
        "environment": environment,
        "goal": prompter.system,
        "_spec": spec,
        "_prompter": prompter,
        "_holders": [],
    }
    toolbox = Toolbox(environment.actions.schema, one=spec.actions.tools == "one")
    for name, tool in toolbox.tools.items():
        method_name = _identifier(name, taken=[*members, "reset", "get_reward"])
        members[method_name] = _tool_method(method_name, tool, toolbox.descriptions[name])
    return type("EnvlabEnvironment", (_Rollout,), members)


class _Rollout:
    """The base of the class that TRL is given. It plays one episode at a time."""

    environment: Environment
    _spec: RunSpec
    _prompter: Prompter
    _holders: list[LiveEpisode]  # the episodes that hold a session, oldest first; shared by all instances

    def __init__(self) -> None:
        self._live: LiveEpisode | None = None

    def reset(self, task: int = 0, **columns: Any) -> str:
        """Starts the run's `task`-th training task. Rollouts with the same number share it."""
        if self._live is not None:
            self._live.release()
        self._live = LiveEpisode(self.environment, Start(self.environment.tasks.training(self._spec.seed, task)))
        return self._play(None)

    def get_reward(self) -> float | None:
        """The episode's score, or None if the environment lost it. Stopping early scores no more than finishing."""
        live = self._live
        if live is None:
            return None
        live.release()
        environment = self.environment
        called_no_tool = not live.turns and not live.is_over
        if called_no_tool:
            return min(0.0, environment.floors.cap(Rank.ABANDONED))
        [episode] = final_records(environment, [live])
        environment.floors = environment.floors.including([episode], self._spec.reward)
        return episode.score

    def _play(self, decision: Decision | None) -> str:
        """Plays the decision, or only resets if there is none. Returns the text that the model reads next."""
        live = self._live
        if live is None or live.is_over:
            return OVER
        if live.session is None:
            self._make_room_for(live)
        live.play_turn(Decided(decision) if decision else None, self._spec.env.patience)

        error = live.turns[-1].error if live.turns else None
        text = f"Invalid action: {error}" if error else self._prompter.render(live.observation)
        return f"{text}\n{OVER}" if live.is_over else text

    def _make_room_for(self, live: LiveEpisode) -> None:
        """Frees a session if all are taken, as they are when TRL's batch is larger than the server's capacity.

        The episode that has held its session longest gives it up, and is replayed when it is next needed.
        """
        self._holders[:] = [holder for holder in self._holders if holder.session is not None]
        while len(self._holders) >= self.environment.pool.capacity:
            self._holders.pop(0).release()
        self._holders.append(live)


def _tool_method(name: str, tool: Tool, description: str) -> Callable[..., str]:
    """A method that plays the tool's action. transformers makes the tool's schema from its signature and docstring."""
    schema = flat(tool.parameters)
    field_of: dict[str, str] = {}  # for each parameter, the action's field, whose name may be no identifier
    for field in schema["properties"]:
        field_of[_identifier(field, taken=[*field_of, "self"])] = field

    def method(self: _Rollout, **arguments: Any) -> str:
        given = {field_of.get(key, key): value for key, value in arguments.items() if value is not None}
        return self._play(self.environment.actions.decision(tool.action(given)))

    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
    annotations = {}
    doc_lines = [" ".join(description.split())]
    if field_of:
        doc_lines += ["", "Args:"]
    for parameter, field in field_of.items():
        node = schema["properties"][field]
        annotation = _annotation(node)
        default = inspect.Parameter.empty if field in schema["required"] else None
        parameters.append(
            inspect.Parameter(parameter, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        )
        annotations[parameter] = annotation
        doc_lines.append(f"    {parameter}: {describe_field(node)}")

    method.__name__ = name
    method.__annotations__ = annotations | {"return": str}
    method.__doc__ = "\n".join(doc_lines)
    method.__signature__ = inspect.Signature(parameters, return_annotation=str)  # type: ignore[attr-defined]
    return method


def _identifier(name: str, taken: list[str]) -> str:
    """The name as a public Python identifier that is not `taken`."""
    identifier = re.sub(r"\W", "_", name).lstrip("_0123456789") or "value"
    while keyword.iskeyword(identifier) or identifier in taken:
        identifier += "_"
    return identifier


def _annotation(node: Schema) -> Any:
    """The Python type for a JSON Schema. Of a union, that of its first variant."""
    kinds = variants(node)
    values = [value for kind in kinds for value in kind.get("enum", [])]
    if all("enum" in kind for kind in kinds) and all(isinstance(value, str | int) for value in values):
        return Literal[tuple(values)]
    first = kinds[0]
    if "items" in first:
        return list[_annotation(first["items"])]  # type: ignore[misc]
    return PYTHON_TYPES.get(first.get("type", ""), str)
