"""Makes parsed JSON from a server or a file safe to use, and reads the reason out of an error's body."""

from typing import Any

MAX_LEVELS = 100
MAX_ERROR_CHARS = 300
MAX_ERRORS_SHOWN = 2
REASON_KEYS = ("errors", "detail", "message", "error")


def clean(value: Any, depth: int = 0) -> Any:
    """Parsed JSON with "?" for each lone surrogate, which no tokenizer, database or page would take.

    Raises `RecursionError` if it is nested too deeply.
    """
    if depth > MAX_LEVELS:
        raise RecursionError(f"it is nested over {MAX_LEVELS} levels deep")
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {clean(key): clean(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [clean(item, depth + 1) for item in value]
    return value


def error_text(body: Any) -> str:
    """The reason in an error's body, whether it is OpenEnv's, FastAPI's or hand-written."""
    if isinstance(body, list):
        return "; ".join(error_text(item) for item in body[:MAX_ERRORS_SHOWN])
    if isinstance(body, dict):
        if "msg" in body:  # One of pydantic's validation errors.
            location = ".".join(str(part) for part in body.get("loc", []))
            return f"{location}: {body['msg']}".lstrip(": ")[:MAX_ERROR_CHARS]
        for key in REASON_KEYS:
            if body.get(key):
                return error_text(body[key])
    return str(body)[:MAX_ERROR_CHARS]
