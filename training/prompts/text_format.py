"""The text format, in which a reply fits one of `actions.patterns`.

A pattern is text with fields in braces, and comes with the fields that it fixes. Given

    "SUBMIT_ANSWER: {answer}": {"action_type": "submit_answer"}

the line `SUBMIT_ANSWER: 42` is the action `{"action_type": "submit_answer", "answer": "42"}`. A field at the end of a
pattern runs to the end of the line. A pattern that is one field and nothing else takes the whole reply, if no other
pattern is found in it.
"""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from envs.core.errors import EnvlabError
from envs.core.observation import lookup
from envs.core.payloads import clean
from envs.core.records import Action
from envs.schema.guess import nodes_by_path
from envs.schema.normalise import Schema, accepts
from envs.schema.rules import ActionRules
from training.prompts.action_format import Format
from training.prompts.json_text import json_value
from training.spec.run_spec import PLACEHOLDER

# The bounds keep a search of a long reply from taking quadratic time.
MULTILINE_FIELD = r"([\s\S]{1,20000}?)"
INLINE_FIELD = r"([^\n]{1,2000}?)"
LAST_FIELD = r"([^\n]+)"
MAX_QUOTED_CHARS = 200


class _Occurrence(NamedTuple):
    pattern: str
    match: re.Match[str]


class TextFormat(Format):
    def __init__(self, actions: ActionRules) -> None:
        super().__init__(actions)
        self.patterns = actions.spec.patterns
        self.nodes = nodes_by_path(actions.schema)
        for pattern in self.patterns:
            for path in PLACEHOLDER.findall(pattern):
                if path not in self.nodes:
                    raise EnvlabError(f"`actions.patterns` names {path}, but an action has: {', '.join(self.nodes)}.")
        self.lone_fields = [pattern for pattern in self.patterns if PLACEHOLDER.fullmatch(pattern.strip())]
        self.regexes = {pattern: _regex(pattern) for pattern in self.patterns if pattern not in self.lone_fields}
        self.no_action_reason = f"The reply fits no pattern. {self.instructions}"

    @property
    def instructions(self) -> str:
        def last_name(placeholder: re.Match[str]) -> str:
            return f"<{placeholder[1].rpartition('.')[2]}>"

        return "Reply with one of:\n" + "\n".join(PLACEHOLDER.sub(last_name, pattern) for pattern in self.patterns)

    def schema(self, action_schema: Schema) -> None:
        """Text has no grammar."""

    def find_actions(self, text: str) -> list[Action]:
        occurrences = [
            _Occurrence(pattern, match) for pattern, regex in self.regexes.items() for match in regex.finditer(text)
        ]
        occurrences.sort(key=lambda each: (each.match.start(), -each.match.end()))
        actions = []
        end = 0
        for pattern, match in occurrences:
            if match.start() >= end:  # A pattern inside another's field, such as fenced code, is only text.
                actions.append(self._action(pattern, match.groups()))
                end = match.end()
        if not actions and self.lone_fields and text.strip():
            return [self._action(self.lone_fields[0], [text.rstrip().lstrip("\n")])]
        return actions

    def serialise(self, action: Action) -> str:
        def field_text(placeholder: re.Match[str]) -> str:
            value = lookup(action, placeholder[1])
            return value if isinstance(value, str) else json.dumps(value)

        for pattern, fixed in self.patterns.items():
            has_fields = all(lookup(action, path) is not None for path in PLACEHOLDER.findall(pattern))
            has_fixed_values = all(action.get(name) == value for name, value in fixed.items())
            if has_fields and has_fixed_values:
                return PLACEHOLDER.sub(field_text, pattern)
        quoted = json.dumps(action)[:MAX_QUOTED_CHARS]
        raise EnvlabError(f"No pattern in `actions.patterns` can spell the action {quoted}.")

    def _action(self, pattern: str, field_texts: Sequence[str]) -> Action:
        action = copy.deepcopy(self.patterns[pattern])
        for path, text in zip(PLACEHOLDER.findall(pattern), field_texts, strict=True):
            *parents, name = path.split(".")
            inner = action
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = self._value(path, text)
        return action

    def _value(self, path: str, text: str) -> Any:
        """Returns the text itself if the field accepts that, and otherwise reads it as JSON where it can."""
        text = clean(text.strip("\n") if "\n" in text else text.strip())  # Several lines keep their indentation.
        try:
            if any(accepts(node, text) for node in self.nodes[path]):
                return text
            return json_value(text)
        except (ValueError, RecursionError):
            return text


def _regex(pattern: str) -> re.Pattern[str]:
    """Returns an expression with one group for each of the pattern's fields."""
    pieces = PLACEHOLDER.split(pattern.strip())  # literal text, a field's path, literal text, and so on
    opening = pieces[0]
    texts_after_fields = pieces[2::2]

    if not opening:
        regex = "^"
    elif opening[0].isalnum():
        regex = r"\b" + _literal(opening)
    else:
        regex = _literal(opening)
    for text in texts_after_fields:
        # Only a field that ends before a new line of the pattern may span lines, as fenced code does.
        if text.startswith("\n"):
            field = MULTILINE_FIELD
        elif text:
            field = INLINE_FIELD
        else:
            field = LAST_FIELD
        regex += f"(?>{field}{_literal(text)})"  # Atomic, so that a later mismatch does not backtrack into it.
    if not texts_after_fields and opening[-1:].isalnum():
        regex += r"\b"
    return re.compile(regex, re.MULTILINE)


def _literal(text: str) -> str:
    """Escapes text, but lets its spaces vary: any number before a line break or after a colon, else one or more."""
    regex = re.escape(text)
    regex = regex.replace("\\\n", r"[ \t]*+\r?\n")
    regex = regex.replace(":\\ ", r":[ \t]*+")
    return regex.replace("\\ ", r"[ \t]++")
