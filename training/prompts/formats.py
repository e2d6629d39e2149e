"""The three ways in which a model writes an action. Each reads a reply, and can spell an action as one."""

import copy
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.observation import lookup
from envs.core.payloads import clean
from envs.core.records import Action, Decision, Fault
from envs.schema.guess import nodes_by_path
from envs.schema.normalise import Schema, accepts
from envs.schema.space import ActionSpace
from training.prompts.describe import describe_actions
from training.prompts.prompt import PLACEHOLDER
from training.prompts.tools import Toolbox

MAX_BRACES_TRIED = 64
THINKING = re.compile(r"\A.*</think>", re.DOTALL)
FAULTS: dict[Fault, str] = {
    "empty": "The reply is empty.",
    "cut_off": "The reply was cut off.",
    "doubled": "The reply holds more than one action. Give one.",
}


class Unusable(Exception):
    def __init__(self, fault: Fault, reason: str) -> None:
        self.fault, self.reason = fault, reason


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def json_objects(text: str) -> list[dict[str, Any]]:
    """The outermost objects in the text, so that a fence or a few words around one do no harm."""
    objects, place = [], 0
    for _ in range(MAX_BRACES_TRIED):
        if (place := text.find("{", place)) < 0:
            break
        try:
            found, place = _DECODER.raw_decode(text, place)
            objects.append(clean(found))
        except (ValueError, RecursionError):
            if re.match(r'\{\s*"', text[place : place + 40]):
                break  # An object that is broken or cut off. One inside it is not the action.
            place += 1
    return objects


class Format(ABC):
    toolbox: Toolbox | None = None
    nothing_found: str

    def __init__(self, actions: ActionSpace) -> None:
        self.actions = actions

    @property
    @abstractmethod
    def instructions(self) -> str: ...

    @abstractmethod
    def find(self, text: str) -> list[Action]: ...

    @abstractmethod
    def spell(self, action: Action) -> str: ...

    def schema(self, at_turn: Schema) -> Schema | None:
        """What the grammar lets a model write at a turn, or None if it writes freely."""
        return at_turn if self.actions.spec.grammar else None

    def parse(self, text: str, cut_off: bool = False) -> Decision:
        try:
            found = self.find(THINKING.sub("", text) if text.lstrip()[:1] != "{" else text)
            if len(found) != 1:
                fault: Fault = "doubled" if found else "cut_off" if cut_off else "unparsed" if text.strip() else "empty"
                raise Unusable(fault, FAULTS.get(fault, self.nothing_found))
        except Unusable as unusable:
            return Decision(completion=text, error=unusable.reason, fault=unusable.fault)
        action = self.actions.with_fixed(found[0])
        problem = self.actions.problem(action)
        return Decision(completion=text, action=action, error=problem, fault="invalid" if problem else None)


class JsonFormat(Format):
    nothing_found = "The reply holds no JSON object."

    @property
    def instructions(self) -> str:
        return describe_actions(self.actions.schema, narrowed=self.actions.spec.choices)

    def find(self, text: str) -> list[Action]:
        return json_objects(text)

    def spell(self, action: Action) -> str:
        return json.dumps(self.actions.as_written(action), ensure_ascii=False)


class ToolFormat(Format):
    """A call is one JSON object. What a chat template puts around it is `ChatTemplate`'s business."""

    nothing_found = "The reply holds no tool call."
    instructions = "Call one tool."
    toolbox: Toolbox

    def __init__(self, actions: ActionSpace) -> None:
        super().__init__(actions)
        self.toolbox = Toolbox(actions.schema, one=actions.spec.tools == "one")

    def schema(self, at_turn: Schema) -> Schema | None:
        return self.toolbox.call_schema(at_turn) if self.actions.spec.grammar else None

    def find(self, text: str) -> list[Action]:
        return [self._action(call) for call in json_objects(text) if "name" in call]

    def _action(self, call: dict[str, Any]) -> Action:
        arguments: Any = next((call[key] for key in ("arguments", "parameters") if call.get(key)), {})
        if isinstance(arguments, str):
            arguments = next(iter(json_objects(arguments)), arguments)
        if not isinstance(call["name"], str) or call["name"] not in self.toolbox.tools:
            raise Unusable("unknown_tool", f"There is no such tool. There are: {', '.join(self.toolbox.tools)}.")
        if not isinstance(arguments, dict):
            raise Unusable("unparsed", "A tool's arguments must be a JSON object.")
        return self.toolbox.tools[call["name"]].action(arguments)

    def spell(self, action: Action) -> str:
        return json.dumps(self.toolbox.call(self.actions.as_written(action)), ensure_ascii=False)


class TextFormat(Format):
    """A pattern is text with fields in braces. A field at its end runs to the end of the line.

    A pattern that is one field and nothing else takes the whole reply, if no other pattern is found in it.
    """

    def __init__(self, actions: ActionSpace) -> None:
        super().__init__(actions)
        self.patterns = actions.spec.patterns
        self.nodes = nodes_by_path(actions.schema)
        for pattern in self.patterns:
            if unknown := [name for name in PLACEHOLDER.findall(pattern) if name not in self.nodes]:
                raise EnvlabError(f"`actions.patterns` names {unknown[0]}, but an action has: {', '.join(self.nodes)}.")
        self.whole = [pattern for pattern in self.patterns if PLACEHOLDER.fullmatch(pattern.strip())]
        self.expressions = {pattern: _expression(pattern) for pattern in self.patterns if pattern not in self.whole}
        self.nothing_found = f"The reply fits no pattern. {self.instructions}"

    @property
    def instructions(self) -> str:
        shown = (PLACEHOLDER.sub(lambda found: f"<{found[1].rpartition('.')[2]}>", each) for each in self.patterns)
        return "Reply with one of:\n" + "\n".join(shown)

    def schema(self, at_turn: Schema) -> None:
        return None

    def find(self, text: str) -> list[Action]:
        matches = [(found, pattern) for pattern, each in self.expressions.items() for found in each.finditer(text)]
        actions, end = [], 0
        for found, pattern in sorted(matches, key=lambda pair: (pair[0].start(), -pair[0].end())):
            if found.start() >= end:  # A pattern inside fenced code is only code.
                actions.append(self._action(pattern, found.groups()))
                end = found.end()
        if not actions and self.whole and text.strip():
            return [self._action(self.whole[0], [text.rstrip().lstrip("\n")])]
        return actions

    def _action(self, pattern: str, values: Sequence[str]) -> Action:
        action = copy.deepcopy(self.patterns[pattern])
        for path, value in zip(PLACEHOLDER.findall(pattern), values, strict=True):
            *parents, name = path.split(".")
            inner = action
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = self._typed(path, value)
        return action

    def _typed(self, path: str, text: str) -> Any:
        text = clean(text.strip("\n") if "\n" in text else text.strip())
        try:
            return text if any(accepts(node, text) for node in self.nodes[path]) else clean(_DECODER.decode(text))
        except (ValueError, RecursionError):
            return text

    def spell(self, action: Action) -> str:
        def written(found: re.Match[str]) -> str:
            value = lookup(action, found[1])
            return value if isinstance(value, str) else json.dumps(value)

        for pattern, fixed in self.patterns.items():
            filled = all(lookup(action, path) is not None for path in PLACEHOLDER.findall(pattern))
            if filled and all(action.get(name) == value for name, value in fixed.items()):
                return PLACEHOLDER.sub(written, pattern)
        raise EnvlabError(f"No pattern in `actions.patterns` can spell the action {json.dumps(action)[:200]}.")


def _expression(pattern: str) -> re.Pattern[str]:
    """Only a field that ends before a new line of the pattern may span lines, as fenced code does."""
    first, *rest = PLACEHOLDER.split(pattern.strip())

    def literal(text: str) -> str:
        spaced = re.escape(text).replace("\\\n", r"[ \t]*+\r?\n")
        return spaced.replace(":\\ ", r":[ \t]*+").replace("\\ ", r"[ \t]++")

    expression = (r"\b" if first[:1].isalnum() else "" if first else "^") + literal(first)
    for text in rest[1::2]:
        field = r"([\s\S]{1,20000}?)" if text.startswith("\n") else r"([^\n]{1,2000}?)" if text else r"([^\n]+)"
        expression += f"(?>{field}{literal(text)})"
    return re.compile(expression + (r"\b" if not rest and first[-1:].isalnum() else ""), re.MULTILINE)


def make_format(actions: ActionSpace) -> Format:
    kinds: dict[str, type[Format]] = {"json": JsonFormat, "tools": ToolFormat, "text": TextFormat}
    return kinds[actions.spec.format](actions)
