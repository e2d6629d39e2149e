"""What a server did with one action, in a form that can be compared with what it did with another."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from envs.core.complaints import is_complaint
from envs.core.errors import EnvlabError
from envs.core.observation import leaves
from envs.core.records import Reply, canonical
from envs.core.visibility import SIDE_KEYS
from envs.sources.errors import ServerSaid

# In brackets, so that they cannot clash with a field of the observation.
REFUSAL = "(refusal)"
COMPLAINS = "(complains)"
# `error_text` clips a reason at this length, and a list that is clipped must not look whole.
MAX_REASON_CHARS = 300


@dataclass(frozen=True)
class Outcome:
    """`changes` holds, by path, each part of the reply that is not as it was before the action."""

    changes: dict[str, Any]

    @classmethod
    def of_reply(cls, before: Reply, after: Reply) -> "Outcome":
        old_fields = _fields(before)
        changes = {}
        for path, value in _fields(after).items():
            if value != old_fields.get(path):
                changes[path] = _new_part(value, old_fields.get(path))
        return cls({**changes, "(reward)": after.reward, "(done)": after.done})

    @classmethod
    def of_refusal(cls, error: EnvlabError) -> "Outcome":
        """The server's reason for a refusal or a closed session. If it gave none, the kind of error stands in."""
        if not isinstance(error, ServerSaid) or not error.reason:
            return cls({REFUSAL: type(error).__name__})
        is_clipped = len(error.reason) >= MAX_REASON_CHARS
        return cls({REFUSAL: f"{error.reason}..." if is_clipped else error.reason})

    @property
    def complaint(self) -> str:
        """All that the server said against the action, which may be nothing."""
        texts = {path: value for path, value in self.changes.items() if isinstance(value, str)}
        return "\n\n".join(text for path, text in texts.items() if path == REFUSAL or is_complaint(text))

    def features(self, sent: Collection[str]) -> dict[str, str]:
        """The changes as text, with every echo of a value in `sent` blanked."""
        longest_first = sorted(sent, key=len, reverse=True)
        echo = re.compile(f"(?:{'|'.join(map(re.escape, longest_first))})+", re.IGNORECASE)
        features = {}
        for path, value in self.changes.items():
            features[path] = echo.sub("_", value) if isinstance(value, str) else canonical(value)
        if self.complaint:
            features[COMPLAINS] = "yes"
        return features


def differs_from_junk(outcome: Outcome, junk: list[Outcome], sent: Collection[str]) -> bool:
    """Whether the outcome departs from those of junk. What varies among them, such as ids and clocks, is noise."""
    features = outcome.features(sent)
    first_junk, *other_junk = [each.features(sent) for each in junk]
    for path in features.keys() | first_junk.keys():
        is_steady = all(other.get(path) == first_junk.get(path) for other in other_junk)
        if is_steady and features.get(path) != first_junk.get(path):
            return True
    return False


def _fields(reply: Reply) -> dict[str, Any]:
    """The observation, with `info` and the like, by path. A list becomes a text with one item a line."""
    side_objects = {f"({key})": reply.raw[key] for key in SIDE_KEYS if key in reply.raw}
    fields = {}
    for path, value in leaves(reply.observation | side_objects):
        if isinstance(value, list):
            value = "\n".join(item if isinstance(item, str) else canonical(item) for item in value)
        fields[path] = value
    return fields


def _new_part(value: Any, old: Any) -> Any:
    """Of a text, only its new lines: rules that are repeated each turn can read like a complaint."""
    if not (isinstance(value, str) and isinstance(old, str)):
        return value
    old_lines = set(old.splitlines())
    return "\n".join(line for line in value.splitlines() if line not in old_lines)
