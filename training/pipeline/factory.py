"""Any environment as a class for stock TRL's `environment_factory`."""

import inspect
import keyword
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from envs.core.errors import Lost, Outage, Unreachable
from envs.core.records import Decision
from envs.core.scoring import Rank
from envs.play.baselines import RandomPolicy
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, Start, play, scored
from envs.schema.normalise import Schema, variants
from envs.sources.connect import connect
from training.prompts.describe import describe_field
from training.prompts.prompt import Prompter
from training.prompts.tools import Tool, Toolbox, flat
from training.spec.run_spec import RunSpec
from training.spec.settings import make_spec

TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
RANDOM_EPISODES = 16
OVER = "The episode is over. Call no more tools."


class _Rollout:
    """One episode at a time. TRL offers every public method to the model, so the rest are private.

    TRL holds a whole batch of episodes open. Where the server has fewer sessions, the longest idle episode
    gives its own up, and is replayed when it is next needed.
    """

    _environment: Environment
    _spec: RunSpec
    _prompter: Prompter
    _holders: "list[_Rollout]"

    def __init__(self) -> None:
        self._live: LiveEpisode | None = None

    def reset(self, task: int = 0, **columns: Any) -> str:
        """Starts the run's `task`-th training task. Rollouts with the same number share it."""
        self._give_up_session()
        self._live = LiveEpisode(self._environment, Start(self._environment.tasks.training(self._spec.seed, task)))
        return self._play(None)

    def get_reward(self) -> float | None:
        """The episode's score, or None if the environment lost it. Stopping early scores no more than finishing."""
        self._give_up_session()
        environment = self._environment
        if self._live is None:
            return None
        if not (self._live.turns or self._live.end_reason):
            return min(0.0, environment.floors.cap(Rank.ABANDONED))  # The model called no tool.
        [episode] = scored([self._live.record()], environment)
        environment.floors = environment.floors.including([episode], self._spec.reward)
        return episode.score

    def _give_up_session(self) -> None:
        if self._live and self in self._holders:
            self._holders.remove(self)
            self._live.release()

    def _play(self, decision: Decision | None) -> str:
        live, deadline = self._live, time.monotonic() + self._spec.env.patience
        if live is None or live.end_reason:
            return OVER
        played = [Decision(completion=turn.completion, action=turn.action, error=turn.error) for turn in live.turns]
        while live.end_reason is None:
            try:
                if live.session is None:
                    self._take_session(live, played)
                if decision and live.end_reason is None:
                    live.apply(decision)
                break
            except Lost as error:
                live.lose(error)
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise Outage(str(error)) from error
                time.sleep(0.1)
        error_text = live.turns[-1].error if decision and live.turns else None
        seen = f"Invalid action: {error_text}" if error_text else self._prompter.render(live.observation)
        return f"{seen}\n{OVER}" if live.end_reason else seen

    def _take_session(self, live: LiveEpisode, played: list[Decision]) -> None:
        self._holders[:] = [each for each in self._holders if each._live and each._live.session]
        while len(self._holders) >= self._environment.pool.capacity:
            self._holders[0]._give_up_session()
        live.begin()
        self._holders.append(self)
        for earlier in played:
            if live.end_reason is None:
                live.apply(earlier)


def environment_factory(env: str | RunSpec, settings: Mapping[str, Any] | None = None) -> type:
    """A class with a typed method for each action type. Give each row of TRL's dataset a number in `task`.

    The class's `goal` is the environment's description, and `environment.close()` frees its sessions.
    """
    spec = env if isinstance(env, RunSpec) else make_spec({"env.source": env}, settings or {})
    environment = connect(spec, "a TRL trainer", copies=True)
    # TRL scores one episode at a time, so the worst that a finished one pays must be known beforehand.
    starts = [Start(environment.tasks.training("floors", n), seed=n) for n in range(RANDOM_EPISODES)]
    environment.floors = environment.floors.including(play(environment, RandomPolicy(), starts), spec.reward)
    toolbox = Toolbox(environment.actions.schema, one=spec.actions.tools == "one")
    prompter = Prompter(environment.goal, "Call one tool at a time.", spec.prompt)
    members: dict[str, Any] = {"_environment": environment, "_spec": spec, "_prompter": prompter, "_holders": []}
    members |= {"goal": prompter.system, "environment": environment}
    for name, tool in toolbox.tools.items():
        own = _identifier(name, taken=[*members, "reset", "get_reward"])
        members[own] = _method(own, tool, toolbox.descriptions[name])
    return type("EnvlabEnvironment", (_Rollout,), members)


def _identifier(name: str, taken: list[str]) -> str:
    plain = re.sub(r"\W", "_", name).lstrip("_0123456789") or "value"
    return _identifier(f"{plain}_", taken) if keyword.iskeyword(plain) or plain in taken else plain


def _annotation(node: Schema) -> Any:
    kinds = variants(node)
    values = [value for kind in kinds for value in kind.get("enum", [])]
    if all("enum" in kind for kind in kinds) and all(isinstance(value, str | int) for value in values):
        return Literal[tuple(values)]
    first = kinds[0]
    return list[_annotation(first["items"])] if "items" in first else TYPES.get(first.get("type", ""), str)  # type: ignore[misc]


def _method(name: str, tool: Tool, description: str) -> Callable[..., str]:
    """With the signature and the docstring from which transformers makes a tool's schema."""
    schema, fields = flat(tool.parameters), dict[str, str]()
    for field in schema["properties"]:
        fields[_identifier(field, taken=[*fields, "self"])] = field

    def method(self: _Rollout, **arguments: Any) -> str:
        given = {fields.get(key, key): value for key, value in arguments.items() if value is not None}
        decision = Decision.of(self._environment.actions.with_fixed(tool.action(given)))
        decision.error = self._environment.actions.problem(decision.action)
        return self._play(decision)

    hints = {own: _annotation(schema["properties"][field]) for own, field in fields.items()}
    parameters = [
        inspect.Parameter(own, inspect.Parameter.KEYWORD_ONLY, annotation=hints[own], default=default)
        for own, field in fields.items()
        for default in [inspect.Parameter.empty if field in schema["required"] else None]
    ]
    about = (f"    {own}: {describe_field(schema['properties'][field])}" for own, field in fields.items())
    method.__name__, method.__annotations__ = name, hints | {"return": str}
    method.__doc__ = "\n".join([" ".join(description.split()), *["\nArgs:"] * bool(fields), *about])
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    method.__signature__ = inspect.Signature([first, *parameters], return_annotation=str)  # type: ignore[attr-defined]
    return method
