"""Each browser's own episode in Play, released when its page closes or goes idle."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import gradio as gr

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from training.pipeline.play import Game
from training.spec.run_spec import RunSpec

RELEASE_SECONDS = 120
FORGET_SECONDS = 6 * 3600
MAX_GAMES = 200
MAX_SEATS = 2000


@dataclass
class Seat:
    game: Game | None = None
    best: dict[str, Episode] = field(default_factory=dict)
    started: tuple[RunSpec, str, float] | None = None  # its last run's spec, id and time
    used: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def require_game(self) -> Game:
        if self.game is None:
            raise EnvlabError("Press Reset to start an episode.")
        return self.game

    def release(self) -> None:
        if self.game:
            self.game.release()

    def note_result(self) -> None:
        """Keeps the best finished episode of each environment, as Check's example of good play."""
        if self.game and self.game.is_over and (episode := self.game.episode).score is not None:
            earlier = self.best.setdefault(_ground(self.game.spec), episode)
            if episode.score > (earlier.score or 0):
                self.best[_ground(self.game.spec)] = episode


_seats: dict[str, Seat] = {}


def _ground(spec: RunSpec) -> str:
    return f"{spec.env.source} {spec.reward.reduce}"


@contextmanager
def seat(request: gr.Request) -> Iterator[Seat]:
    own = _seats.setdefault(request.session_hash or "", Seat())
    with own.lock:
        try:
            yield own
        finally:
            own.used = time.monotonic()
            own.note_result()


def require_room() -> None:
    if sum(bool(each.game and each.game.connected) for each in list(_seats.values())) >= MAX_GAMES:
        raise EnvlabError(f"{MAX_GAMES} episodes are open in Play, which is the most. Try again in two minutes.")


def make_way(request: gr.Request, spec: RunSpec) -> Episode | None:
    """Frees the server for this browser's check or run, and returns its best episode there."""
    with seat(request) as own:
        own.release()
        return own.best.get(_ground(spec))


def leave(request: gr.Request) -> None:
    with seat(request) as own:
        own.release()
    _seats.pop(request.session_hash or "", None)


def release_idle() -> None:
    for name, own in list(_seats.items()):
        idle = time.monotonic() - own.used
        if idle > RELEASE_SECONDS and own.lock.acquire(blocking=False):
            try:
                own.release()
            finally:
                own.lock.release()
            if idle > FORGET_SECONDS or len(_seats) > MAX_SEATS:
                _seats.pop(name, None)


def watch_for_idle() -> None:
    def forever() -> None:
        while True:
            time.sleep(5)
            release_idle()

    threading.Thread(target=forever, daemon=True).start()
