"""Turns a file's bytes into text."""

from dataclasses import dataclass

import chardet

from envs.data.records import DataError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Excel means by CSV, in each part of the world.
CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5")
# A few accents fit many code pages: on short Western files another scores up to 3.4 times as high by chance.
# chardet has no option for a preferred encoding, or for UTF-8 with a stray byte.
PRIORS = {"cp1252": 5}


@dataclass(frozen=True)
class Text:
    content: str  # with \n for every line end
    guessed: str | None  # the code page, where one was guessed


def decode(name: str, data: bytes, encoding: str | None = None, remedy: str = "Save it as UTF-8.") -> Text:
    """Decodes with `encoding`, or else with the detected one. `remedy` ends the message of a failure."""
    chosen = encoding or _detect(data)
    guessed = None if encoding or chosen in UNICODE else chosen
    if guessed and _is_damaged_utf8(data):
        chosen = "utf-8"  # Decoding then names the stray byte, where a code page would garble every accent.
    try:
        content = data.decode(chosen)
    except LookupError:
        raise DataError(f"`env.encoding` is {encoding!r}, which is no encoding. Give one such as cp1251.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: the byte {data[error.start]:#x} is not {chosen} text. {remedy}"
        ) from None
    content = content.removeprefix("\ufeff").rstrip("\x1a")
    return Text(content.replace("\r\n", "\n").replace("\r", "\n"), guessed)


def _detect(data: bytes) -> str:
    candidates = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        include_encodings=UNICODE + CODE_PAGES,
        no_match_encoding=None,
        compat_names=False,
    )
    best = max(candidates, key=lambda each: each["confidence"] * PRIORS.get(each["encoding"] or "", 1))
    return best["encoding"] or "utf-8"  # chardet takes text with terminal colour codes for binary.


def _is_damaged_utf8(data: bytes) -> bool:
    """Whether at least as many characters beyond ASCII are valid UTF-8 as there are bytes that are not."""
    valid = data.decode("utf-8", errors="ignore")
    stray_bytes = len(data) - len(valid.encode())
    beyond_ascii = len(valid) - len(valid.encode("ascii", errors="ignore"))
    return beyond_ascii >= stray_bytes
