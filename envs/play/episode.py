"""The one episode loop. Checks, training, evaluation and Play all go through it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from envs.core.errors import Dropped, Failed, Fatal, Full, Outage, Rejected, Unreachable
from envs.core.records import Action, Decision, EndReason, Episode, Observation, Reply, Task, Turn, canonical
from envs.core.reward_functions import add_task_rewards, weighted
from envs.core.scoring import Floors, set_scores
from envs.core.session import Session
from envs.core.visibility import observed, reward_parts
from envs.play.blame import another_gets_through, other_actions
from envs.play.environment import Environment

MAX_REPLAYS = 3
MAX_INVALID_IN_A_ROW = 3
ENDS_THE_SESSION = "This action makes the server close the session."
REFUSES_EVERYTHING = "The server refused every action that was tried, saying:"


@dataclass(frozen=True)
class Start:
    """Where an episode begins, and the seed that its policy samples with."""

    task: Task
    seed: int = 0
    group: int = 0
    member: int = 0
    group_size: int = 1
    lead_in: tuple[Turn, ...] = ()
    max_turns: int | None = None


class LiveEpisode:
    """An episode in progress. A policy reads `history` and `observation`."""

    def __init__(self, environment: Environment, start: Start) -> None:
        self.environment, self.start = environment, start
        self.session: Session | None = None
        self.turns: list[Turn] = []
        self.observation: Observation = {}
        self.replies: list[Reply] = []
        self._reset = Reply({})
        self.end_reason: EndReason | None = None
        self.detail: str | None = None
        self.replays = 0
        self._last_actions: list[str] = []
        self._refused: Turn | None = None  # the server refused this turn, and has accepted none since

    @property
    def history(self) -> list[Turn]:
        return [*self.start.lead_in, *self.turns]

    def begin(self, snapshots: dict[str, Any] | None = None) -> None:
        """Resets, and restores the state after the lead-in by snapshot, or else by replay."""
        self.turns, self.end_reason, self._refused = [], None, None
        self.session, self._reset = self.environment.pool.reset(self.start.task.reset)
        reply = self._reset
        actions = [turn.action for turn in self.start.lead_in if turn.action is not None and not turn.error]
        if actions:
            reply = self._restore(self.session, actions, {} if snapshots is None else snapshots)
        self.observation = observed(reply, self._reset, self.environment.spec.named_fields)
        self.replies = [reply]
        if reply.done:
            self.end("done_at_reset")

    def _restore(self, session: Session, actions: list[Action], snapshots: dict[str, Any]) -> Reply:
        key = canonical([self.start.task.reset, actions])
        if key in snapshots:
            state, reply = snapshots[key]
            session.restore(state)
            return reply
        for action in actions:
            reply = session.step(action)
        if (state := session.snapshot()) is not None:
            snapshots[key] = state, reply
        return reply

    def apply(self, decision: Decision | None) -> None:
        """Plays one turn. None means that the policy's context is full."""
        if self.session is None:
            raise Rejected("This episode is over. Reset to play another.")
        if decision is None:
            return self._end_unfinished("context_full")
        turn = Turn(**dict(decision), observation=self.observation)
        self.turns.append(turn)
        if turn.action is not None and not turn.error:
            try:
                reply = self.session.step(turn.action)
            except Rejected as rejection:
                turn.error = str(rejection)
                if isinstance(rejection, Fatal):
                    self.release(broken=True)
                    self.end("invalid_action", ENDS_THE_SESSION)
                elif self.environment.actions.problem(turn.action) is None:
                    self._refused = turn
            else:
                self._accept(turn, reply)
        recent = self.turns[-MAX_INVALID_IN_A_ROW:]
        last = len(self.turns) >= (self.start.max_turns or self.environment.spec.env.max_turns)
        if self.end_reason is None and len(recent) == MAX_INVALID_IN_A_ROW and all(t.error for t in recent):
            self._end_unfinished("invalid_action", turn.error)
        elif self.end_reason is None and last:
            self._end_unfinished("max_turns")
        return None

    def _accept(self, turn: Turn, reply: Reply) -> None:
        spec = self.environment.spec
        turn.reward, turn.parts = weighted(reply.reward, reward_parts(reply, self._reset), spec.reward.weights)
        self.observation = observed(reply, self._reset, spec.named_fields)
        self.replies.append(reply)
        self._refused = None
        self.environment.accepted.append(turn.action or {})
        if reply.reward_fault:
            self.end("bad_reward", reply.reward_fault)
        elif reply.done:
            self.end("done")

    def _end_unfinished(self, reason: EndReason, detail: str | None = None) -> None:
        """A refusal is the policy's mistake only if another action gets through from the same state."""
        if self._refused is not None and self.session is not None:
            session, self.session = self.session, None
            accepted = [turn.action for turn in self.history if turn.action is not None and not turn.error]
            if not another_gets_through(self.environment, session, self.start.task, accepted, self._refused):
                raise Failed(f"{REFUSES_EVERYTHING} {self._refused.error}")
        self.end(reason, detail)

    def end(self, reason: EndReason, detail: str | None = None) -> None:
        self.end_reason, self.detail = reason, detail
        self.release()

    def release(self, broken: bool = False) -> None:
        if self.session is not None:
            self.environment.pool.release(self.session, broken)
            self.session = None

    def lose(self, error: Exception) -> None:
        """Gives up the session. The episode is played again from its reset, unless it now has an end."""
        self.release(broken=True)
        if isinstance(error, Dropped) and (culprit := self._culprit()) is not None:
            del self.turns[culprit + 1 :]
            self.turns[-1].error = self.turns[-1].error or ENDS_THE_SESSION
            self.end("invalid_action", ENDS_THE_SESSION)
        elif self.replays < (1 if isinstance(error, Failed) else MAX_REPLAYS):
            self.replays += 1
        else:
            self.end("lost", str(error))

    def _culprit(self) -> int | None:
        """The turn whose action closed the session, if that can be shown.

        It must do so again, and another action from the same state must not. Else it is an outage.
        """
        if not self.turns:
            return None
        self._last_actions.append(canonical(self.turns[-1].action))
        refused_before = len(self.turns) > 1 and self.turns[-2].error is not None
        every_time = self._last_actions == self._last_actions[:1] * (MAX_REPLAYS + 1)
        if not (refused_before or every_time):
            return None
        environment, task = self.environment, self.start.task
        sent = [turn.action or {} for turn in self.history]
        if environment.survives(task, sent):
            return None
        culprit = len(self.turns) - 1 - refused_before
        before = sent[: len(self.start.lead_in) + culprit]
        others = other_actions(environment, self.turns[culprit])[:4]
        tries = ([*before, *[other] * (1 + refused_before)] for other in others)
        return culprit if any(environment.survives(task, actions) for actions in tries) else None

    def record(self) -> Episode:
        """The episode so far, scored by its own rewards alone."""
        task = self.start.task
        episode = Episode(
            group=self.start.group,
            task=task.name,
            family=task.family,
            reset=task.reset,
            end_reason=self.end_reason or "max_turns",
            detail=self.detail,
            replays=self.replays,
            lead_in=list(self.start.lead_in),
            turns=list(self.turns),
            final_observation=self.observation,
        )
        set_scores([episode], self.environment.spec.reward, Floors())
        return episode


class Policy(Protocol):
    def act(self, episodes: Sequence[LiveEpisode]) -> Sequence[Decision | None]:
        """One decision for each episode, or None where the episode no longer fits the policy's context."""


def play(
    environment: Environment, policy: Policy, starts: Sequence[Start], watch: Callable[[int], None] = lambda ended: None
) -> list[Episode]:
    """Plays the episodes in lockstep, as many at once as the environment allows.

    `watch` is called between turns with the number that have ended, and may raise to interrupt.
    """
    episodes = [LiveEpisode(environment, start) for start in starts]
    waiting, live = deque(episodes), list[LiveEpisode]()
    snapshots: dict[str, Any] = {}
    patience = _Patience(environment)
    try:
        while waiting or live:
            watch(len(episodes) - len(waiting) - len(live))
            room = min(len(waiting), max(0, environment.pool.width - len(live)))
            admitted = [waiting.popleft() for _ in range(room)]
            errors = environment.pool.each(lambda episode: episode.begin(snapshots), admitted)
            live += _settle(admitted, errors, waiting)
            if live:
                moves = list(zip(live, policy.act(live), strict=True))
                errors = environment.pool.each(lambda move: move[0].apply(move[1]), moves)
                live = _settle(live, errors, waiting)
            patience.note(errors)
    finally:
        for episode in episodes:
            episode.release()
    return scored([episode.record() for episode in episodes], environment)


def scored(episodes: list[Episode], environment: Environment) -> list[Episode]:
    """Ended episodes, with the user's task rewards added and their final scores set."""
    add_task_rewards(episodes, environment.spec.reward)
    set_scores(episodes, environment.spec.reward, environment.floors)
    return episodes


def _settle(
    episodes: list[LiveEpisode], errors: list[Exception | None], waiting: deque[LiveEpisode]
) -> list[LiveEpisode]:
    """Sends interrupted episodes back to the queue, and returns those that go on."""
    for episode, error in zip(episodes, errors, strict=True):
        if isinstance(error, Unreachable):
            episode.release(broken=True)
        elif error is not None:
            episode.lose(error)
        if error is not None and episode.end_reason is None:
            waiting.append(episode)
    return [episode for episode in episodes if episode.session is not None]


class _Patience:
    """Backs off while nothing gets through, and gives up once the server has been away too long."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.since: float | None = None
        self.pause = 0.0

    def note(self, errors: list[Exception | None]) -> None:
        if not errors or None in errors:
            self.since, self.pause = None, 0.0
            return
        if all(isinstance(error, Dropped) for error in errors):
            return
        self.since = self.since or time.monotonic()
        away, limit = time.monotonic() - self.since, self.environment.spec.env.patience
        # A closed session frees its slot late, so a full server always gets a moment.
        if isinstance(errors[0], Unreachable) and away > max(limit, 3 * isinstance(errors[0], Full)):
            raise Outage(f"The environment has been away for {away:.0f} seconds. {errors[0]}")
        self.pause = min(2.0, self.pause * 2 or 0.02) if isinstance(errors[0], Unreachable) else 0.05
        time.sleep(self.pause)
