"""Who may do what. On loopback the user may do everything; anywhere else there are owners and visitors.

Gradio's API reaches handlers without the page, so the handlers ask here, whatever the page has disabled.
"""

import hashlib
import hmac
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from gradio.context import LocalContext

from envs.core.errors import EnvlabError
from ui import hosting

PROXY_HEADERS = ("x-forwarded-for", "x-forwarded-host", "x-real-ip", "forwarded")
TOKEN_SECONDS = 7 * 24 * 3600
WRONG_PASSWORD_SECONDS = 1
SIGN_IN_WAIT_SECONDS = 2
MAX_SIGNED_IN = 1000
MAX_VISITOR_CHECKS = 2

_signing_key = secrets.token_bytes(32)
_signed_in: OrderedDict[str, int] = OrderedDict()  # when each sign-in expires, by Gradio's session hash
_password_lock = threading.Lock()
_visitor_checks = threading.BoundedSemaphore(MAX_VISITOR_CHECKS)


class Forbidden(EnvlabError):
    """A visitor has asked for something that only the owner may do."""

    def __init__(self, action: str) -> None:
        super().__init__(f"Only the owner can {action} here.")


def owns(headers: Mapping[str, str], cookie_session: Mapping[str, Any], session_hash: str | None) -> bool:
    """Whether a request comes from the owner: on loopback, by Hugging Face's sign-in, or by the password."""
    if not hosting.is_shared():
        return _is_local(headers)
    if hosting.has_oauth() and _is_owners_account(cookie_session.get("oauth_info")):
        return True
    return _signed_in.get(session_hash or "", 0) > time.time()


def _is_local(headers: Mapping[str, str]) -> bool:
    # A proxy, or a site whose own name resolves to this machine, is not the user at the keyboard.
    is_proxied = any(name in headers for name in PROXY_HEADERS)
    host = urlsplit(f"//{headers.get('host', '')}").hostname
    return not is_proxied and host in hosting.LOOPBACK


def _is_owners_account(oauth_info: Mapping[str, Any] | None) -> bool:
    if not oauth_info:
        return False
    is_current = (oauth_info.get("expires_at") or 0) > time.time()
    name = str(oauth_info.get("userinfo", {}).get("preferred_username"))
    return is_current and name.lower() in hosting.owner_names()


def is_owner() -> bool:
    """Whether the Gradio event that is being handled comes from the owner."""
    event_request = LocalContext.request.get(None)
    if event_request is None or event_request.request is None:
        return False
    http_request = event_request.request
    return owns(http_request.headers, http_request.scope.get("session", {}), event_request.session_hash)


def require_owner(action: str) -> None:
    """Raises `Forbidden` for a visitor. `action` completes "Only the owner can ..."."""
    if not is_owner():
        raise Forbidden(action)


@contextmanager
def visitor_check_slot() -> Iterator[None]:
    """Limits how many checks visitors run at once, since each makes many requests."""
    if not _visitor_checks.acquire(blocking=False):
        raise EnvlabError("Other visitors are running checks. Try again in a few seconds.")
    try:
        yield
    finally:
        _visitor_checks.release()


def download_ticket(name: str) -> str:
    """A signature that lets its holder download one file.

    A link carries this and never the owner's token, which would give all of the owner's rights.
    """
    return _signature(f"download {name}")


def sign_in(password: str, session_hash: str) -> str:
    """Signs this session in as the owner. Returns a token, with which the browser stays signed in after a reload."""
    _require_password(password)
    expiry = str(int(time.time()) + TOKEN_SECONDS)
    token = f"{expiry}.{_signature(expiry)}"
    accept_token(token, session_hash)
    return token


def _require_password(given: str) -> None:
    """Takes one attempt at a time, and delays a wrong one, so that guessing is slow."""
    if not _password_lock.acquire(timeout=SIGN_IN_WAIT_SECONDS):
        raise EnvlabError("Too many attempts at once. Try again shortly.")
    try:
        wanted = hosting.password()
        if not (wanted and _equal(given, wanted)):
            time.sleep(WRONG_PASSWORD_SECONDS)
            raise EnvlabError("That is not the password.")
    finally:
        _password_lock.release()


def is_valid(token: str) -> bool:
    """Whether the token came from `sign_in`, and has not expired."""
    expiry, _, signature = token.partition(".")
    return _equal(signature, _signature(expiry)) and int(expiry) > time.time()


def forget(session_hash: str) -> None:
    _signed_in.pop(session_hash, None)


def accept_token(token: str, session_hash: str) -> None:
    """Signs this session in, if the token is valid."""
    if is_valid(token):
        _signed_in[session_hash] = int(token.partition(".")[0])
        while len(_signed_in) > MAX_SIGNED_IN:
            _signed_in.popitem(last=False)


def _signature(text: str) -> str:
    return hmac.new(_signing_key, text.encode(errors="replace"), hashlib.sha256).hexdigest()


def _equal(given: str, secret: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
