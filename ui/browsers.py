"""What the server keeps for each open page, chiefly its episode in Play.

That episode holds a session of the environment, which is released when the page closes or goes idle.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import gradio as gr

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from envs.health.report import Health
from training import RunSpec
from training.operations import Game
from ui import access

SWEEP_SECONDS = 5
RELEASE_SECONDS = 120
FORGET_SECONDS = 6 * 3600
MAX_GAMES = 200
MAX_BROWSERS = 2000


@dataclass
class Browser:
    """One open page's state. Use it through `browser_of`, which holds its lock."""

    game: Game | None = None
    best_episodes: dict[str, Episode] = field(default_factory=dict)  # by `_scoring_key`
    checked: str | None = None  # the `Visit.subject` that the Check tab is about
    played: str | None = None  # and the one that Play is about
    last_check: tuple[RunSpec, Health] | None = None  # for replaying its exploits
    last_used: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def require_game(self) -> Game:
        if self.game is None:
            raise EnvlabError("Press Reset to start an episode.")
        return self.game

    def release(self) -> None:
        """Gives the environment's session back. The transcript stays, and the next turn replays it."""
        if self.game:
            self.game.release()

    def keep_if_best(self) -> None:
        """Keeps the best finished episode of each environment, as Check's example of good play."""
        if self.game is None or not self.game.is_over:
            return
        episode = self.game.episode
        if episode.score is None:
            return
        key = _scoring_key(self.game.spec)
        best = self.best_episodes.get(key)
        if best is None or episode.score > (best.score or 0):
            self.best_episodes[key] = episode


_browsers: dict[str, Browser] = {}  # by Gradio's session hash


def _scoring_key(spec: RunSpec) -> str:
    """The same for specs under which scores can be compared."""
    return f"{spec.env.source} {spec.reward.reduce}"


@contextmanager
def browser_of(request: gr.Request) -> Iterator[Browser]:
    """The state of the page that sent the request, for one handler at a time."""
    browser = _browsers.setdefault(request.session_hash or "", Browser())
    with browser.lock:
        try:
            yield browser
        finally:
            browser.last_used = time.monotonic()
            browser.keep_if_best()


def require_room_for_game() -> None:
    connected = [browser for browser in list(_browsers.values()) if browser.game and browser.game.connected]
    if len(connected) >= MAX_GAMES:
        raise EnvlabError(f"{MAX_GAMES} episodes are open in Play, which is the most. Try again in two minutes.")


def release_game(session_hash: str | None) -> None:
    """Frees the session that this page holds in Play. A server may have only one, which a check or a run needs."""
    if browser := _browsers.get(session_hash or ""):
        with browser.lock:
            browser.release()


def best_episode(request: gr.Request, spec: RunSpec) -> Episode | None:
    """The best episode that this page has played in the spec's environment."""
    with browser_of(request) as browser:
        return browser.best_episodes.get(_scoring_key(spec))


def leave(request: gr.Request) -> None:
    """Forgets a page that has closed."""
    release_game(request.session_hash)
    access.forget(request.session_hash or "")
    _browsers.pop(request.session_hash or "", None)


def release_idle() -> None:
    """Releases the sessions of idle pages, and forgets those that have been idle for hours or are too many."""
    for session_hash, browser in list(_browsers.items()):
        idle_seconds = time.monotonic() - browser.last_used
        if idle_seconds <= RELEASE_SECONDS:
            continue
        if not browser.lock.acquire(blocking=False):
            continue  # A handler is using it.
        try:
            browser.release()
        finally:
            browser.lock.release()
        if idle_seconds > FORGET_SECONDS or len(_browsers) > MAX_BROWSERS:
            _browsers.pop(session_hash, None)


def start_idle_sweep() -> None:
    """Calls `release_idle` every few seconds, from a thread of its own."""

    def sweep() -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            release_idle()

    threading.Thread(target=sweep, daemon=True).start()
