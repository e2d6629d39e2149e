"""Parsed JSON that came from a server or a file."""

from typing import Any

MAX_LEVELS = 100


def clean(value: Any, depth: int = 0) -> Any:
    """Parsed JSON without lone surrogates, which no tokenizer, database or page would take."""
    if depth > MAX_LEVELS:
        raise RecursionError(f"it is nested over {MAX_LEVELS} levels deep")
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {clean(key): clean(item, depth + 1) for key, item in value.items()}
    return [clean(item, depth + 1) for item in value] if isinstance(value, list) else value


def error_text(body: Any) -> str:
    """The reason in an error's body, whether it is OpenEnv's, FastAPI's or hand-written."""
    if isinstance(body, list):
        return "; ".join(map(error_text, body[:2]))
    if isinstance(body, dict):
        if "msg" in body:
            return f"{'.'.join(map(str, body.get('loc', [])))}: {body['msg']}".lstrip(": ")[:300]
        key = next((key for key in ("errors", "detail", "message", "error") if body.get(key)), None)
        return error_text(body[key]) if key else str(body)[:300]
    return str(body)[:300]
