"""Plays the first turns of training tasks, within a budget, to see what a server does with an action."""

from collections.abc import Callable, Sequence

from envs.core.errors import Dropped, EnvlabError, Fatal, Rejected
from envs.core.records import Action, Observation, Reply
from envs.core.session import Session
from envs.play.environment import Environment
from envs.sources.discovery.choices.outcomes import Outcome
from envs.sources.transports.retries import retry_full

MakeAction = Callable[[Observation], Action]
MAX_TURNS = 80


class StepProbe:
    """Sends up to `MAX_TURNS` actions in all, and then raises. A task is given by its index among training's."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self._turns = 0
        self._first_observations: dict[int, Observation] = {}

    def first_observation(self, task: int = 0) -> Observation:
        """The task's first observation. A reset can be slow, so an earlier one's is used."""
        if task not in self._first_observations:
            session, _ = self._reset(task)
            self.environment.pool.release(session)
        return self._first_observations[task]

    def play(self, turns: Sequence[MakeAction], task: int = 0) -> list[Outcome]:
        """The outcome of each turn, until the episode ends or an action is refused."""
        outcomes = []
        session, before = self._reset(task)
        is_broken = True
        try:
            for make_action in turns:
                self._count_turn()
                after = session.step(make_action(before.observation))
                outcomes.append(Outcome.of_reply(before, after))
                if after.done:
                    break
                before = after
            is_broken = False
        except (Rejected, Dropped) as error:
            is_broken = isinstance(error, Fatal | Dropped)
            outcomes.append(Outcome.of_refusal(error))
        finally:
            self.environment.pool.release(session, broken=is_broken)
        return outcomes

    def _count_turn(self) -> None:
        self._turns += 1
        if self._turns > MAX_TURNS:
            raise EnvlabError(f"Other candidates used up the {MAX_TURNS} turns that are spent on that.")

    def _reset(self, task: int) -> tuple[Session, Reply]:
        arguments = self.environment.tasks.training("probe", task).reset
        # A session that the server closed over junk may free its slot late.
        session, reply = retry_full(lambda: self.environment.pool.reset(arguments))
        self._first_observations.setdefault(task, reply.observation)
        return session, reply
