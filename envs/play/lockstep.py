"""The one episode loop. Checks, training, evaluation, Play and `environment_factory` all go through it.

Episodes advance in rounds, so that a model decides a turn for all of them in one batch. A round does this:

1. Begins waiting episodes, as far as the server has sessions for them.
2. Asks the policy for a decision for each live episode, and sends the actions.
3. Lets each episode that met an error recover. Unless that ends it, it waits to begin again.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from envs.core.errors import Dropped, Full, Outage, Unreachable
from envs.core.policy import EpisodeView, Policy
from envs.core.records import Decision
from envs.core.retry import retry
from envs.core.session import Session
from envs.play.pool import Pool

MAX_PAUSE_SECONDS = 2.0
# A closed session frees its slot late, so a full server gets this long even if the patience is shorter.
MIN_SECONDS_FOR_A_SLOT = 3.0
PAUSE_AFTER_FAILURE_SECONDS = 0.05

Snapshots = dict[str, Any]  # states of the environment after a lead-in, which the members of a group share
Watch = Callable[[int], None]  # is given the number of episodes that have ended, and may raise to interrupt


class Playable(EpisodeView, Protocol):
    """What the loop needs of an episode. `LiveEpisode` implements and explains it."""

    session: Session | None

    @property
    def is_over(self) -> bool: ...

    def begin(self, snapshots: Snapshots) -> None: ...

    def apply(self, decision: Decision | None) -> None: ...

    def recover(self, error: Exception) -> None: ...


Live = TypeVar("Live", bound=Playable)


class _Stalled(Exception):
    """No request of a round got through, because the server is unreachable."""

    def __init__(self, cause: Unreachable) -> None:
        self.cause = cause


class Lockstep(Generic[Live]):
    """Episodes that advance together. `patience` is the seconds to wait for an unreachable server."""

    def __init__(
        self, pool: Pool, episodes: Sequence[Live], patience: float, watch: Watch = lambda ended: None
    ) -> None:
        self.waiting = deque(episode for episode in episodes if episode.session is None)
        self.live = [episode for episode in episodes if episode.session is not None]
        self._pool = pool
        self._count = len(episodes)
        self._patience = patience
        self._watch = watch
        self._snapshots: Snapshots = {}

    def play_round(self, policy: Policy[Live] | None) -> None:
        """Plays one round. With no policy, it only begins episodes. Raises `Outage` if the server stays away."""
        try:
            self._try_round(policy)
        except _Stalled as stall:
            self._wait_out(stall.cause, policy)

    def _wait_out(self, cause: Unreachable, policy: Policy[Live] | None) -> None:
        seconds = self._patience
        if isinstance(cause, Full):
            seconds = max(seconds, MIN_SECONDS_FOR_A_SLOT)
        since = time.monotonic()
        try:
            retry(lambda: self._try_round(policy), on=_Stalled, seconds=seconds, max_pause=MAX_PAUSE_SECONDS)
        except _Stalled as stall:
            away = time.monotonic() - since
            raise Outage(f"The environment has been away for {away:.0f} seconds. {stall.cause}") from stall.cause

    def _try_round(self, policy: Policy[Live] | None) -> None:
        self._watch(self._count - len(self.waiting) - len(self.live))
        errors = self._begin_waiting()
        if self.live and policy is not None:
            errors = self._play_turn(policy)

        if not errors or None in errors:
            return
        if isinstance(errors[0], Unreachable):
            raise _Stalled(errors[0])
        # An episode has few replays. They should not all be spent in the same instant on a server that is struggling.
        if not all(isinstance(error, Dropped) for error in errors):
            time.sleep(PAUSE_AFTER_FAILURE_SECONDS)

    def _begin_waiting(self) -> list[Exception | None]:
        if not self.waiting:
            return []
        room = min(len(self.waiting), self._pool.width - len(self.live))
        admitted = [self.waiting.popleft() for _ in range(room)]
        errors = self._pool.each(lambda episode: episode.begin(self._snapshots), admitted)
        self.live += self._recover(admitted, errors)
        return errors

    def _play_turn(self, policy: Policy[Live]) -> list[Exception | None]:
        def apply(pair: tuple[Live, Decision | None]) -> None:
            episode, decision = pair
            episode.apply(decision)

        decisions = policy.act(self.live)
        errors = self._pool.each(apply, list(zip(self.live, decisions, strict=True)))
        self.live = self._recover(self.live, errors)
        return errors

    def _recover(self, episodes: list[Live], errors: list[Exception | None]) -> list[Live]:
        """Sends the episodes that an error interrupted back to the queue, and returns those that are still live."""
        for episode, error in zip(episodes, errors, strict=True):
            if error is None:
                continue
            episode.recover(error)
            if not episode.is_over:
                self.waiting.append(episode)
        return [episode for episode in episodes if episode.session is not None]
