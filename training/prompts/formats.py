"""The action formats: a JSON object, a tool call, a plain reply, and (in `text_format.py`) text that fits a pattern."""

import json
from typing import Any

from envs.core.records import Action, Decision
from envs.schema.normalise import Schema
from envs.schema.plain_reply import PLAIN_REPLY_FIELD
from envs.schema.rules import ActionRules
from training.prompts.action_format import Format, UnusableReply
from training.prompts.describe import describe_actions
from training.prompts.json_text import json_objects
from training.prompts.syntax.annotation import with_syntax
from training.prompts.text_format import TextFormat
from training.prompts.tools import Toolbox


class JsonFormat(Format):
    """The reply is the action itself, as in `{"verdict": "reject"}`."""

    no_action_reason = "The reply holds no JSON object."

    @property
    def instructions(self) -> str:
        return describe_actions(self.actions.schema, narrowed=self.actions.spec.choices)

    def find_actions(self, text: str) -> list[Action]:
        return json_objects(text)

    def serialise(self, action: Action) -> str:
        return json.dumps(self.actions.as_written(action), ensure_ascii=False)


class ToolFormat(Format):
    """The reply is a call, in the toolbox's syntax. `ChatTemplate` adds the markup around it."""

    no_action_reason = "The reply holds no tool call."
    instructions = "Call one tool."
    toolbox: Toolbox

    def __init__(self, actions: ActionRules) -> None:
        super().__init__(actions)
        self.toolbox = Toolbox(actions.schema, one=actions.spec.tools == "one")

    def schema(self, action_schema: Schema) -> Schema | None:
        if not self.actions.spec.grammar:
            return None
        return with_syntax(self.toolbox.call_schema(action_schema), self.toolbox.syntax)

    def find_actions(self, text: str) -> list[Action]:
        parameters = {name: tool.parameters for name, tool in self.toolbox.tools.items()}
        return [self._action(call) for call in self.toolbox.syntax.read(text, parameters) if "name" in call]

    def serialise(self, action: Action) -> str:
        return self.toolbox.syntax.write(self.toolbox.call(self.actions.as_written(action)))

    def _action(self, call: dict[str, Any]) -> Action:
        tools = self.toolbox.tools
        if not isinstance(call["name"], str) or call["name"] not in tools:
            raise UnusableReply("unknown_tool", f"There is no such tool. There are: {', '.join(tools)}.")
        arguments = call.get("arguments") or call.get("parameters") or {}
        if isinstance(arguments, str):  # OpenAI's API sends the arguments as JSON text.
            arguments = next(iter(json_objects(arguments)), None)
        if not isinstance(arguments, dict):
            raise UnusableReply("unparsed", "A tool's arguments must be a JSON object.")
        return tools[call["name"]].action(arguments)


class PlainFormat(Format):
    """The whole reply is the action, as in TRL. Any reply is valid, also one that is empty or was cut off."""

    instructions = ""

    def schema(self, action_schema: Schema) -> None:
        """Text has no grammar."""

    def find_actions(self, text: str) -> list[Action]:
        return [{PLAIN_REPLY_FIELD: text}]

    def parse(self, text: str, cut_off: bool = False) -> Decision:
        return Decision(completion=text, action=self.find_actions(text)[0])

    def serialise(self, action: Action) -> str:
        return action[PLAIN_REPLY_FIELD]


FORMATS: dict[str, type[Format]] = {"json": JsonFormat, "tools": ToolFormat, "text": TextFormat}


def make_format(actions: ActionRules) -> Format:
    """Returns the format that `actions.format` names. By default, an action that is only a reply needs no JSON."""
    if actions.is_written_plainly:
        return PlainFormat(actions)
    return FORMATS[actions.spec.format](actions)
