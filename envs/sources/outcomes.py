"""What a server did with one action, in a form that can be compared with what it did with another."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from envs.core.complaints import is_complaint
from envs.core.observation import leaves
from envs.core.records import Reply, canonical
from envs.sources.replies import SIDE_KEYS

REFUSAL = "(refusal)"
COMPLAINS = "(complains)"
# A refusal's reason is clipped at this length, and a list that is clipped must not look whole.
CLIPPED_CHARS = 300


@dataclass(frozen=True)
class Outcome:
    """`changes` holds each part of the reply that is not as it was before the action."""

    changes: dict[str, Any]

    @classmethod
    def of_reply(cls, before: Reply, after: Reply) -> "Outcome":
        old = dict(_parts(before))
        changes = {path: _new(value, old.get(path)) for path, value in _parts(after) if value != old.get(path)}
        return cls({**changes, "(reward)": after.reward, "(done)": after.done})

    @classmethod
    def of_refusal(cls, reason: str) -> "Outcome":
        return cls({REFUSAL: f"{reason}..." if len(reason) >= CLIPPED_CHARS else reason})

    @property
    def complaint(self) -> str:
        texts = {path: value for path, value in self.changes.items() if isinstance(value, str)}
        return "\n\n".join(text for path, text in texts.items() if path == REFUSAL or is_complaint(text))

    def features(self, sent: Collection[str]) -> dict[str, str]:
        """The changes as text, with every echo of a value in `sent` blanked."""
        longest_first = sorted(sent, key=len, reverse=True)
        echo = re.compile(f"(?:{'|'.join(map(re.escape, longest_first))})+", re.IGNORECASE)
        features = {path: echo.sub("_", value) for path, value in self.changes.items() if isinstance(value, str)}
        features |= {path: canonical(value) for path, value in self.changes.items() if path not in features}
        return features | ({COMPLAINS: "yes"} if self.complaint else {})


def differs(outcome: Outcome, junk: list[Outcome], sent: Collection[str]) -> bool:
    """Whether the outcome departs from junk's. What varies among the junk, such as ids and clocks, is noise."""
    own = outcome.features(sent)
    first, *others = (each.features(sent) for each in junk)
    steady = (path for path in own.keys() | first.keys() if all(o.get(path) == first.get(path) for o in others))
    return any(own.get(path) != first.get(path) for path in steady)


def _parts(reply: Reply) -> Iterator[tuple[str, Any]]:
    sides = {f"({key})": reply.raw[key] for key in SIDE_KEYS if key in reply.raw}
    for path, value in leaves(reply.observation | sides):
        yield path, "\n".join(map(_line, value)) if isinstance(value, list) else value


def _line(item: Any) -> str:
    return item if isinstance(item, str) else canonical(item)


def _new(value: Any, old: Any) -> Any:
    """Of a text, only its new lines: rules that are repeated each turn can read like a complaint."""
    if not (isinstance(value, str) and isinstance(old, str)):
        return value
    seen = set(old.splitlines())
    return "\n".join(line for line in value.splitlines() if line not in seen)
