"""Turns a file's bytes into text."""

from dataclasses import dataclass

import chardet
from ftfy.badness import is_bad

from envs.tables.records import DataError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Excel means by CSV around the world. Other Latin pages are left out: a few accents do not tell them from cp1252.
CODE_PAGES = ("cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5")


@dataclass(frozen=True)
class Text:
    content: str  # with \n for every line end
    guessed: str | None  # the code page, where one was guessed


def decode(name: str, data: bytes, encoding: str | None = None, remedy: str = "Save it as UTF-8.") -> Text:
    """Decodes with `encoding`, or else with the one that chardet names. `remedy` ends the message of a failure."""
    chosen = encoding or _detect(data)
    try:
        content = data.decode(chosen)
    except LookupError:
        raise DataError(f"`env.encoding` is {encoding!r}, which is no encoding. Give one such as cp1251.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: the byte {data[error.start]:#x} is not {chosen} text. {remedy}"
        ) from None
    guessed = None if encoding or chosen in UNICODE else chosen
    if guessed and is_bad(content):
        raise DataError(f"{name} is garbled when read as {guessed}. It may be UTF-8 with a stray byte. {remedy}")
    content = content.removeprefix("\ufeff").rstrip("\x1a")
    return Text(content.replace("\r\n", "\n").replace("\r", "\n"), guessed)


def _detect(data: bytes) -> str:
    found = chardet.detect(data, include_encodings=UNICODE + CODE_PAGES, max_bytes=len(data) + 1, compat_names=False)
    return found["encoding"] or "utf-8"  # chardet takes text with terminal colour codes for binary.
