"""Parses what a server sends, within limits of size and depth."""

import json
from typing import Any

from envs.core.errors import Garbled
from envs.core.payloads import MAX_LEVELS, clean
from envs.sources.errors import NotJson, ReplyTooLarge

MEGABYTE = 2**20
MAX_REPLY_BYTES = 16 * MEGABYTE
MAX_QUOTED_CHARS = 80


def parse_json(url: str, text: str | bytes) -> Any:
    """The JSON that the server at `url` sent. Raises `Garbled` if it is anything else."""
    try:
        return clean(json.loads(text))
    except RecursionError:
        raise Garbled(f"{url} answered with JSON that is nested over {MAX_LEVELS} levels deep.") from None
    except ValueError:
        start = text[:MAX_QUOTED_CHARS]
        reason = start.decode(errors="replace") if isinstance(start, bytes) else start
        raise NotJson(f"{url} answered with something that is not JSON: {start!r}.", reason) from None


def too_large(url: str) -> ReplyTooLarge:
    return ReplyTooLarge(f"{url} sent a reply of over {MAX_REPLY_BYTES // MEGABYTE} MB.")
