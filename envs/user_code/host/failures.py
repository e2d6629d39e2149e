"""Describes an exception by the user's own lines."""

from __future__ import annotations

import sysconfig
import traceback
from pathlib import Path

HOST_FOLDER = str(Path(__file__).parent)
LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def describe(error: BaseException) -> dict[str, str]:
    """`reason` is one line, which names the user's last line that ran. `traceback` leaves out envlab's frames."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith((HOST_FOLDER, "<frozen"))]
    own_frames = [frame for frame in frames if not frame.filename.startswith(LIBRARY_FOLDERS)] or frames
    if frames:
        del frames[: frames.index(own_frames[0])]  # those of the library that called the user's code
    report.stack[:] = frames

    reason = f"{type(error).__name__}: {error}"
    if own_frames and not isinstance(error, SyntaxError):
        reason += f" ({Path(own_frames[-1].filename).name}, line {own_frames[-1].lineno})"
    has_lines = frames or isinstance(error, SyntaxError)
    return {"reason": reason, "traceback": "".join(report.format()).strip() if has_lines else ""}
