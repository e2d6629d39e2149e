"""Seeds derived from names and counters, so that any draw can be made again without saved state."""

import hashlib

# Training draws seeds below this, and evaluation counts up from it.
FIRST_HELD_OUT_SEED = 1_000_000


def derive(*parts: object) -> int:
    """A 56-bit hash of the parts' `repr`. Unlike `hash`, it is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())
