"""Builds the conversation from the environment's description, schema and observations."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envs.connect.environment import Environment
from envs.observation import lookup, readable
from envs.records import Observation, Turn
from envs.schema.normalise import Schema, variants
from envs.schema.space import variant_name
from training.spec import PromptSpec

MOST_LISTED_CHOICES = 24
MOST_DESCRIPTION_CHARS = 160


@dataclass(frozen=True)
class Conversation:
    """`users` has one entry more than `turns`: the message that awaits an answer."""

    system: str
    users: list[str]
    turns: list[Turn]

    def messages(self) -> list[dict[str, str]]:
        messages = [{"role": "system", "content": self.system}]
        for user, turn in zip(self.users, self.turns, strict=False):
            messages += [{"role": "user", "content": user}, {"role": "assistant", "content": turn.completion}]
        return [*messages, {"role": "user", "content": self.users[-1]}]


class Prompter:
    def __init__(self, environment: Environment, spec: PromptSpec) -> None:
        self.spec = spec
        self.system = f"{spec.goal or environment.goal}\n{describe_actions(environment.actions.schema)}".strip()

    def conversation(self, history: Sequence[Turn], observation: Observation) -> Conversation:
        first = 0 if self.spec.history is None else max(0, len(history) - self.spec.history)
        seen = [*(turn.observation for turn in history), observation]
        users = []
        for place in range(first, len(seen)):
            error = history[place - 1].error if place else None
            # After an invalid action the observation has not changed, so it is repeated only if out of view.
            lines = [f"Invalid action: {error}"] if error else []
            users.append("\n".join(lines if error and place > first else [*lines, self.render(seen[place])]))
        return Conversation(self.system, users, list(history[first:]))

    def render(self, observation: Observation) -> str:
        """One line a field. Empty fields are left out, since every token costs time."""
        shown = readable({path: lookup(observation, path) for path in self.spec.fields} or observation)
        lines = [f"{name}: {self._clip(value)}" for name, value in shown.items() if value not in (None, "", [], {})]
        return "\n".join(lines) or "(no observation)"

    def _clip(self, value: Any) -> str:
        text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        extra, half = len(text) - self.spec.field_chars, self.spec.field_chars // 2
        return text if extra <= 0 else f"{text[:half]} [{extra} characters clipped] {text[-half:]}"


def describe_actions(schema: Schema) -> str:
    """The schema in few tokens. The grammar enforces the exact form, so the model needs only the sense."""
    kinds = variants(schema)
    if len(kinds) > 1 and all(map(variant_name, kinds)):
        separator = "\n" if any("description" in kind for kind in kinds) else ", "
        return f"Reply with one action in JSON:{separator.lstrip(',')}{separator.join(map(_signature, kinds))}"
    if len(kinds) > 1:
        return "Reply with one action in JSON:\n" + "\n".join(map(_shape, kinds))
    fields = schema["properties"]
    return "Reply in JSON with:\n" + "\n".join(_field(schema, name) + _about(fields[name]) for name in fields)


def _signature(kind: Schema) -> str:
    free = [name for name, field in kind["properties"].items() if len(field.get("enum", ())) != 1]
    arguments = ", ".join(_field(kind, name) for name in free)
    return f"{variant_name(kind)}({arguments}){_about(kind)}" if free else f"{variant_name(kind)}{_about(kind)}"


def _field(node: Schema, name: str) -> str:
    return f"{name}{'' if name in node['required'] else '?'}: {_shape(node['properties'][name])}"


def _about(node: Schema) -> str:
    text = " ".join(str(node.get("description", "")).split("\n\n")[0].split())
    return f" - {text[:MOST_DESCRIPTION_CHARS]}" if text else ""


def _shape(node: Schema) -> str:
    if "enum" in node:
        more = ["..."] if len(node["enum"]) > MOST_LISTED_CHOICES else []
        return "|".join([*map(str, node["enum"][:MOST_LISTED_CHOICES]), *more])
    if "anyOf" in node:
        return " or ".join(map(_shape, node["anyOf"]))
    if node["type"] == "object":
        return "{" + ", ".join(_field(node, name) for name in node["properties"]) + "}"
    if node["type"] == "array":
        return "[" + ", ".join(map(_shape, node.get("prefixItems") or [node["items"]])) + "]"
    if "minimum" in node and "maximum" in node:
        return f"{node['minimum']:g} to {node['maximum']:g}"
    return "text" if node["type"] == "string" else node["type"]
