"""Conversations: lists of chat messages, and dialogues whose lines begin with "Speaker:" or "[Speaker]"."""

import re
from typing import Any, NamedTuple

from training.reports.drawing.scalars import as_text, is_empty, is_scalar, label

SPEAKER_KEYS = ("role", "speaker", "sender", "from", "author", "sender_id")
CONTENT_KEYS = ("content", "text", "message", "value", "body")
SPEAKER = re.compile(r"^(?:\[([^\W\d][\w .]{0,23})\]:?|([^\W\d][\w .]{0,23}):)[ \n]", re.MULTILINE)
REPLYING_ROLES = {"assistant", "agent", "ai", "bot", "gpt", "model", "you", "player", "support", "doctor", "seller"}
ROLES = REPLYING_ROLES | {"user", "human", "system", "customer", "client", "game", "patient", "buyer", "tool"}
MAX_SPEAKERS = 4
MIN_MEAN_WORDS = 3  # Fewer, and it is a form: "Name: Ada".


class Utterance(NamedTuple):
    speaker: str
    content: Any
    about: str = ""


def utterances(value: Any) -> list[Utterance] | None:
    if isinstance(value, str):
        return _dialogue(value)
    if not isinstance(value, list) or not value:
        return None
    if all(isinstance(item, str) and SPEAKER.match(item) for item in value):
        return _dialogue("\n".join(value))
    messages = [_message(item) for item in value]
    return [message for message in messages if message] if all(messages) else None


def repliers(said: list[Utterance]) -> set[str]:
    """The speakers who stand on the right: those with the model's kind of role, or else the second of two."""
    speakers = list(dict.fromkeys(utterance.speaker for utterance in said))
    by_role = {speaker for speaker in speakers if _role(speaker) in REPLYING_ROLES}
    return by_role or set(speakers[1:] if len(speakers) == 2 else [])


def _role(speaker: str) -> str:
    return speaker.lower().rstrip("0123456789 ")


def _message(item: Any) -> Utterance | None:
    if not isinstance(item, dict):
        return None
    speaker_key = next((key for key in SPEAKER_KEYS if key in item and is_scalar(item[key])), None)
    content_key = next((key for key in CONTENT_KEYS if key in item), None)
    if speaker_key is None or content_key is None:
        return None
    if content_key != "content" and not isinstance(item[content_key], str):
        return None
    speaker = item[speaker_key]
    rest = {key: value for key, value in item.items() if key not in (speaker_key, content_key) and not is_empty(value)}
    about = " · ".join(f"{label(key)} {as_text(value).text}" for key, value in rest.items())
    name = speaker if isinstance(speaker, str) else f"{label(speaker_key)} {as_text(speaker).text}"
    return Utterance(name, item[content_key], about)


def _dialogue(text: str) -> list[Utterance] | None:
    text = text.strip("\n")
    starts = list(SPEAKER.finditer(text))
    by_role = [start for start in starts if _role(_speaker(start)) in ROLES]
    in_brackets = all(start[1] for start in by_role)
    if len(by_role) >= 2 and (in_brackets or len(set(map(_speaker, by_role))) >= 2):
        return _split(text, by_role)
    speakers = set(map(_speaker, starts))
    someone_speaks_twice = len(starts) > len(speakers)
    if not (2 <= len(speakers) <= MAX_SPEAKERS and someone_speaks_twice and starts[0].start() == 0):
        return None
    said = _split(text, starts)
    return said if sum(len(each.content.split()) for each in said) >= MIN_MEAN_WORDS * len(said) else None


def _speaker(start: re.Match[str]) -> str:
    return start[1] or start[2]


def _split(text: str, starts: list[re.Match[str]]) -> list[Utterance]:
    """What each speaker says. Text before the first is said by no one."""
    opening = text[: starts[0].start()].strip()
    said = [Utterance("", opening)] if opening else []
    ends = [*(start.start() for start in starts[1:]), len(text)]
    for start, end in zip(starts, ends, strict=True):
        said.append(Utterance(_speaker(start), text[start.end() : end].rstrip()))
    return said
