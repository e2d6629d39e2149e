"""A Gymnasium `Env`'s own picture of its state, for a person to look at."""

from __future__ import annotations

import base64
import contextlib
import importlib
import os
import random
import struct
import zlib
from collections.abc import Iterator
from typing import Any

MODES = ("rgb_array", "ansi")
MAX_SIDE = 800  # in pixels


def render(instance: Any) -> str | None:
    """A PNG as a `data:` URL, or text for a terminal. None if it offers neither, or both fail, as without pygame."""
    core = getattr(instance, "unwrapped", instance)
    chosen = getattr(core, "render_mode", None)
    offered = getattr(core, "metadata", {}).get("render_modes", ())
    for mode in MODES:
        if mode == chosen or (chosen is None and mode in offered):
            with contextlib.suppress(Exception), _rendering_as(core, mode):
                picture = core.render()
                if picture is not None:
                    return picture if isinstance(picture, str) else _png(picture)
    return None


@contextlib.contextmanager
def _rendering_as(core: Any, mode: str) -> Iterator[None]:
    """Sets the mode for a moment. Drawing may use random numbers, which must not change how the episode goes on."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame needs no screen or sound card to fill an array
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    numpy = importlib.import_module("numpy")
    generator = getattr(getattr(core, "np_random", None), "bit_generator", None)
    own_state = generator.state if generator else None
    python_state = random.getstate()
    numpy_state = numpy.random.get_state()
    chosen = getattr(core, "render_mode", None)
    if mode != chosen:
        core.render_mode = mode
    try:
        yield
    finally:
        if mode != chosen:
            core.render_mode = chosen
        if generator:
            generator.state = own_state
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)


def _png(frame: Any) -> str:
    """Encoded here, since the user's Python may have no imaging library."""
    stride = -(-max(frame.shape[:2]) // MAX_SIDE)
    pixels = frame[::stride, ::stride, [0, 1, 2]].astype("uint8")
    height, width, _ = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # RGB, 8 bits a channel
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    data = b"\x89PNG\r\n\x1a\n"
    for name, content in ((b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")):
        data += struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))
    return "data:image/png;base64," + base64.b64encode(data).decode()
