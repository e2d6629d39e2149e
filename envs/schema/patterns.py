"""Random strings that match a node's `pattern` or `format`."""

import json
import random
import re
from functools import cache

from llguidance import LLMatcher, LLTokenizer

from envs.schema.nodes import Schema

FILLER = "x"  # Stands in wherever some text is needed, and it does not matter which.
MAX_EXTRA_BYTES = 400  # Beyond the node's `minLength`.
BYTE_VALUES = 256
QUOTE = ord('"')
PUNCTUATION = b"@.-:/ "  # Enough for an email address, a date or a URL.
CLOSE_PROBABILITY = 0.4
PUNCTUATION_PROBABILITY = 0.2


def random_match(node: Schema, rng: random.Random) -> str:
    """Samples from the string's grammar, a byte at a time.

    If the string is still unfinished at the limit, the result is `FILLER`. The caller validates, and draws again.
    """
    matcher = LLMatcher(_byte_tokenizer(), _grammar(node), log_level=0)
    text = bytearray()
    max_bytes = node.get("minLength", 0) + MAX_EXTRA_BYTES
    while not matcher.is_stopped() and len(text) < max_bytes:
        mask = matcher.compute_logit_bias()[:BYTE_VALUES]
        allowed = [byte for byte, is_allowed in enumerate(mask) if is_allowed]
        if not allowed:
            break
        byte = _next_byte(allowed, text, rng)
        matcher.consume_token(byte)
        text.append(byte)
    return json.loads(text) if matcher.is_accepting() else FILLER


@cache
def _byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")


def _grammar(node: Schema) -> str:
    """Anchors the pattern if it can. Unanchored, it allows any text around it, which sampling would hardly leave."""
    is_unanchored = re.fullmatch(r"[^^$]+", node.get("pattern", ""))
    if is_unanchored:
        anchored = LLMatcher.grammar_from_json_schema(node | {"pattern": f"^({node['pattern']})$"})
        if not LLMatcher.validate_grammar(anchored):
            return anchored
    return LLMatcher.grammar_from_json_schema(node)


def _next_byte(allowed: list[int], text: bytearray, rng: random.Random) -> int:
    """Prefers to close the string early, and otherwise prefers letters and digits."""
    can_close = QUOTE in allowed and not text.endswith(b"\\")
    if can_close and rng.random() < CLOSE_PROBABILITY:
        return QUOTE
    punctuation = [byte for byte in allowed if byte in PUNCTUATION]
    if punctuation and rng.random() < PUNCTUATION_PROBABILITY:
        return rng.choice(punctuation)
    alphanumeric = [byte for byte in allowed if bytes([byte]).isalnum()]
    return rng.choice(alphanumeric or allowed)
