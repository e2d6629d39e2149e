"""Who may do what. On loopback the user may do everything; anywhere else there are owners and visitors.

Gradio's API reaches handlers without the page, so the handlers ask here, whatever the page has disabled.
"""

import hashlib
import hmac
import os
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from gradio.context import LocalContext

from envs import bundled
from envs.core.errors import EnvlabError

LOOPBACK = ("127.0.0.1", "localhost", "::1")
PASS_SECONDS = 7 * 86400
MAX_SIGNED_IN = 1000
VISITORS_CHECKS = 2

_key = secrets.token_bytes(32)
_signed_in: OrderedDict[str, int] = OrderedDict()
_one_guess = threading.Lock()
_checks = threading.BoundedSemaphore(VISITORS_CHECKS)


class Forbidden(EnvlabError):
    def __init__(self, what: str) -> None:
        super().__init__(f"Only the owner can {what} here.")


def on_space() -> bool:
    return os.environ.get("SYSTEM") == "spaces"


def has_sign_in() -> bool:
    """Off a Space, Gradio would mock the sign-in, and let anyone in as the host's account."""
    return on_space() and bool(os.environ.get("SPACE_ID") and os.environ.get("OAUTH_CLIENT_ID"))


def has_password() -> bool:
    return bool(os.environ.get("ENVLAB_PASSWORD"))


def is_shared() -> bool:
    exposed = os.environ.get("GRADIO_SERVER_NAME", LOOPBACK[0]).strip("[]") not in LOOPBACK
    tunnelled = os.environ.get("GRADIO_SHARE", "").lower() == "true"
    return exposed or tunnelled or on_space() or bool(os.environ.get("SPACE_ID")) or has_password()


def _names(variable: str) -> list[str]:
    return [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]


def listed_environments() -> list[str]:
    """What visitors may check and play. The first is the one that the page opens on."""
    return list(dict.fromkeys([*(_names("ENVLAB_ENVS") or ["triage"]), *bundled.NAMES]))


def featured_run() -> str | None:
    return os.environ.get("ENVLAB_RUN") or None


def demo_is_allowed() -> bool:
    return os.environ.get("ENVLAB_DEMO") == "1"


def owns(headers: Mapping[str, str], cookie_session: Mapping[str, Any], session_hash: str | None) -> bool:
    if not is_shared():
        # A proxy, or a page whose own name points at this machine, is not the user at the keyboard.
        proxied = any(name in headers for name in ("x-forwarded-for", "x-forwarded-host", "x-real-ip", "forwarded"))
        return not proxied and urlsplit(f"//{headers.get('host', '')}").hostname in LOOPBACK
    signed = cookie_session.get("oauth_info") if has_sign_in() else None
    if signed and (signed.get("expires_at") or 0) > time.time():
        owners = [name.lower() for name in _names("SPACE_AUTHOR_NAME") + _names("ENVLAB_OWNERS")]
        if str(signed.get("userinfo", {}).get("preferred_username")).lower() in owners:
            return True
    return _signed_in.get(session_hash or "", 0) > time.time()


def is_owner() -> bool:
    """Of the request that is being handled."""
    request = LocalContext.request.get(None)
    raw = request and request.request
    return raw is not None and owns(raw.headers, raw.scope.get("session", {}), request.session_hash)


def require_owner(what: str) -> None:
    if not is_owner():
        raise Forbidden(what)


@contextmanager
def turn_to_check() -> Iterator[None]:
    """A check is many requests, so visitors take turns."""
    if not _checks.acquire(blocking=False):
        raise EnvlabError("Other visitors are running checks. Try again in a few seconds.")
    try:
        yield
    finally:
        _checks.release()


def _signature(expiry: str) -> str:
    return hmac.new(_key, expiry.encode(errors="replace"), hashlib.sha256).hexdigest()


def ticket(name: str) -> str:
    """Lets whoever has it download one file. A link must never carry the session, which is all of an owner's rights."""
    return _signature(f"download {name}")


def sign_in(password: str, session_hash: str) -> str:
    """Returns a pass, with which the browser stays signed in through a reload."""
    if not _one_guess.acquire(timeout=2):
        raise EnvlabError("Too many attempts at once. Try again shortly.")
    try:
        given, wanted = (text.encode(errors="replace") for text in (password, os.environ.get("ENVLAB_PASSWORD", "")))
        if not (wanted and hmac.compare_digest(given, wanted)):
            time.sleep(1)
            raise EnvlabError("That is not the password.")
    finally:
        _one_guess.release()
    expiry = str(int(time.time()) + PASS_SECONDS)
    show_pass(issued := f"{expiry}.{_signature(expiry)}", session_hash)
    return issued


def show_pass(issued: str, session_hash: str) -> None:
    expiry, _, signature = issued.partition(".")
    if (
        hmac.compare_digest(signature.encode(errors="replace"), _signature(expiry).encode())
        and int(expiry) > time.time()
    ):
        _signed_in[session_hash] = int(expiry)
        while len(_signed_in) > MAX_SIGNED_IN:
            _signed_in.popitem(last=False)
