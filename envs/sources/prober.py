"""Plays the first moves of training tasks, within a budget, to see what a server does with them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from envs.core.errors import Dropped, EnvlabError, Fatal, Full, Rejected
from envs.core.records import Action, Observation, Reply
from envs.core.session import Session
from envs.play.environment import Environment
from envs.sources.outcomes import Outcome

MAX_STEPS = 80
LATE_SLOT_SECONDS = 3.0


class _Refusal(Exception):
    """The server refused a step, or closed the session over it."""


class Prober:
    """Sends actions at the start of training tasks, up to `MAX_STEPS` in all."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.steps = 0
        self._openings: dict[int, Observation] = {}

    def opening(self, task: int = 0) -> Observation:
        """The task's first observation. A reset can be slow, so an earlier one's is used."""
        if task not in self._openings:
            session, _ = self._reset(task)
            self.environment.pool.release(session)
        return self._openings[task]

    def play(self, moves: Sequence[Callable[[Observation], Action]], task: int = 0) -> list[Outcome]:
        """The outcome of each move, for as long as the episode lasts."""
        outcomes = []
        try:
            with self._episode(task) as (session, before):
                for move in moves:
                    self._count_step()
                    after = session.step(move(before.observation))
                    outcomes.append(Outcome.of_reply(before, after))
                    if after.done:
                        break
                    before = after
        except _Refusal as refusal:
            outcomes.append(Outcome.of_refusal(str(refusal)))
        return outcomes

    def _count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise EnvlabError(f"Other candidates used up the {MAX_STEPS} steps that are spent on that.")

    @contextmanager
    def _episode(self, task: int) -> Iterator[tuple[Session, Reply]]:
        session, reply = self._reset(task)
        is_broken = True
        try:
            yield session, reply
            is_broken = False
        except (Rejected, Dropped) as error:
            is_broken = isinstance(error, Fatal | Dropped)
            raise _Refusal(str(error)) from error
        finally:
            self.environment.pool.release(session, broken=is_broken)

    def _reset(self, task: int) -> tuple[Session, Reply]:
        """A session that junk has closed may free its slot late."""
        arguments = self.environment.tasks.training("probe", task).reset
        deadline = time.monotonic() + LATE_SLOT_SECONDS
        while True:
            try:
                session, reply = self.environment.pool.reset(arguments)
            except Full:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
            else:
                self._openings.setdefault(task, reply.observation)
                return session, reply
