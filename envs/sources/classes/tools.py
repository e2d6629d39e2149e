"""A class that was written for TRL's `environment_factory`, as an environment.

In TRL an episode ends when the model stops calling tools. Here every turn is a call, so a class without a `done`
attribute gets one more tool, `finish`.
"""

import itertools
import weakref
from dataclasses import dataclass, field
from typing import Any

import docstring_parser

from envs.core.assumptions import Assumption
from envs.core.errors import Failed, SchemaError
from envs.core.records import Action, EndedInstance, Observation, Reply
from envs.core.session import Conclusion
from envs.core.spec import ActionSpec, PlaySpec
from envs.core.tasks import Catalogue, Tasks
from envs.play.environment import Environment
from envs.schema.space import ActionSpace
from envs.sources.classes.first_task import first_reply, task_assumption
from envs.sources.classes.instance import InstanceSession, batching_pool
from envs.sources.errors import StepRefused
from envs.sources.replies import read_reply
from envs.sources.tools import Tool, tools_schema
from envs.tables.chats import as_chat, content_text
from envs.user_code.process import Raised, UserProcess

SEEDED_GENERATORS = Assumption(
    kind="tasks",
    subject="seed",
    detail="Each episode has Python's and NumPy's global generators to itself, seeded by its task.",
    undo="To draw otherwise, keep a generator on the instance.",
)


@dataclass
class Rules:
    """What the sessions of one connection share."""

    pays: bool  # whether `get_reward()` or `reward` is the episode's reward
    keeps_instances: bool  # whether reward functions may ask for `environments`
    finish: str | None = None  # the name of the added tool
    actions: ActionSpace | None = None  # every call that the signatures allow
    keys: "itertools.count[int]" = field(default_factory=itertools.count)
    unneeded_keys: list[int] = field(default_factory=list)


class ToolSession(InstanceSession):
    def __init__(self, process: UserProcess, rules: Rules) -> None:
        super().__init__(process)
        self.rules = rules

    def reset(self, arguments: dict[str, Any]) -> Reply:
        answer = self.instance.reset(arguments)
        return Reply(_opening(arguments.get("prompt"), answer["result"]), done=bool(answer["done"]), raw=answer)

    def step(self, action: Action) -> Reply:
        if self.rules.actions and (problem := self.rules.actions.problem(action)):
            raise StepRefused(problem)
        if action["tool_name"] == self.rules.finish:
            return Reply({}, done=True)
        answer = self.instance.step(action)
        return Reply({"result": _without_blocks(answer["result"])}, done=bool(answer["done"]), raw=answer)

    def conclude(self) -> Conclusion:
        rules = self.rules
        key = next(rules.keys) if rules.keeps_instances else None
        unneeded = [rules.unneeded_keys.pop() for _ in range(len(rules.unneeded_keys))]
        try:
            reward = self.instance.call("conclude", pays=rules.pays, keep_as=key, forget=unneeded)
        except Raised as error:
            raise Failed(f"`get_reward` failed: {error}") from error
        ended = None
        if key is not None:
            ended = EndedInstance(key, self.instance.process.generation)
            weakref.finalize(ended, rules.unneeded_keys.append, key)
        return Conclusion(read_reply({"observation": {}, "reward": reward}), ended)


def open_tools(described: dict[str, Any], spec: PlaySpec, process: UserProcess) -> Environment:
    tools = list(map(_tool, described["tools"]))
    if not tools:
        raise SchemaError(f"{described['name']} has no public method to offer as a tool.", "python")
    functions = spec.reward.functions
    # TRL pays `reward` only through a function that reads it, so with functions it would count twice.
    rules = Rules(
        pays=described["has_get_reward"] or not functions, keeps_instances=bool(functions or spec.reward.shaping)
    )
    tasks = Tasks(Catalogue(), spec.env)
    opening = first_reply(ToolSession(process, rules), tasks, spec.env)

    assumptions = [task_assumption(tasks, spec.env), SEEDED_GENERATORS]
    if opening.raw["done"] is None:
        taken = {tool["name"] for tool in tools}
        rules.finish = next(name for count in itertools.count() if (name := "finish" + "_" * count) not in taken)
        tools.append(_finish_tool(rules.finish, with_message=bool(functions)))
        detail = f"The class has no `done`, so the model ends an episode with an added tool, `{rules.finish}`."
        assumptions.append(Assumption(kind="limit", subject="done", detail=detail, undo="Set `self.done` in `reset`."))
    if not rules.pays:
        detail = "Only `reward.functions` pay. As in TRL, an attribute `reward` counts if one of them reads it."
        assumptions.append(Assumption(kind="reward", subject="reward", detail=detail, undo="Add `get_reward()`."))
    rules.actions = ActionSpace(tools_schema(tools), ActionSpec())
    return Environment(
        spec=spec,
        name=described["name"],
        goal=described["goal"],
        dialect="python",
        actions=ActionSpace(spec.env.action_schema or rules.actions.original, spec.actions, opening.observation),
        schema_origin="`env.action_schema`" if spec.env.action_schema else "its methods",
        tasks=tasks,
        pool=batching_pool(lambda: ToolSession(process, rules), process, spec.env),
        assumptions=assumptions,
        shown_field="prompt",
    )


def _tool(method: dict[str, Any]) -> Tool:
    docstring = docstring_parser.parse(method["docstring"])
    descriptions = {each.arg_name: {"description": each.description} for each in docstring.params if each.description}
    properties = {name: schema | descriptions.get(name, {}) for name, schema in method["properties"].items()}
    schema = {"properties": properties, "required": method["required"], "additionalProperties": False}
    return {"name": method["name"], "description": (docstring.description or "").strip(), "input_schema": schema}


def _finish_tool(name: str, with_message: bool) -> Tool:
    """A reward function may read the model's last words, and nothing else would."""
    properties = {"message": {"type": "string", "description": "Your final answer."}} if with_message else {}
    return {"name": name, "description": "End the episode.", "input_schema": {"properties": properties}}


def _opening(prompt: Any, result: Any) -> Observation:
    """As in TRL, what `reset` returns is appended to the last message of the task's `prompt`."""
    result = _without_blocks(result)
    if not isinstance(result, str | None):
        return {"result": result} if prompt is None else {"task": prompt, "result": result}
    chat = as_chat(prompt)
    if chat is None:
        return {"prompt": f"{prompt or ''}{result or ''}"}
    return {"prompt": [*chat[:-1], chat[-1] | {"content": chat[-1]["content"] + (result or "")}]}


def _without_blocks(result: Any) -> Any:
    """The text of a list of content blocks. Any other result stays as it is."""
    is_blocks = (
        isinstance(result, list) and result and all(isinstance(each, dict) and "type" in each for each in result)
    )
    return content_text(result) if is_blocks and any(each["type"] == "text" for each in result) else result
