"""One episode, played a turn at a time: reset, act, recover by replay, end and score.

`play` runs many to their ends. Play and `environment_factory` call `LiveEpisode.play_turn` as each action arrives.
Both go through the loop in lockstep.py, so every caller recovers and scores alike.
"""

from collections.abc import Sequence

from envs.core.errors import Dropped, Failed, Fatal, Outage, Rejected, Unjudged, Unreachable
from envs.core.policy import Policy, Start
from envs.core.records import Action, Decision, EndedInstance, EndReason, Episode, Observation, Reply, Turn, canonical
from envs.core.reward_weights import weighted
from envs.core.scoring import Floors, set_scores
from envs.core.session import Session
from envs.core.visibility import observed, reward_parts, success_flag
from envs.play import blame
from envs.play.environment import Environment
from envs.play.lockstep import Lockstep, Snapshots, Watch

MAX_REPLAYS = 3
MAX_REPLAYS_IF_ALL_REFUSED = 1  # each attempt costs a search for an action that the server accepts
MAX_INVALID_IN_A_ROW = 3
ENDS_THE_SESSION = "This action makes the server close the session."
REFUSES_EVERYTHING = "The server refused every action that was tried, saying:"


class LiveEpisode:
    """An episode in progress. A policy reads its `history` and `observation`.

    It holds a session from `begin` until it ends or is released. An action is never sent twice on one session: after
    an error, the episode begins again on another. `decisions` are those to play first, as after an undo.
    """

    def __init__(self, environment: Environment, start: Start, decisions: Sequence[Decision] = ()) -> None:
        self.environment = environment
        self.start = start
        self.session: Session | None = None
        self.last_session: Session | None = None  # the same, but kept after the end, to read the final state
        self.observation: Observation = {}
        self.turns: list[Turn] = []
        self.decisions = list(decisions)  # the turns as the policy gave them, without the server's answers
        self.replies: list[Reply] = []  # to the reset, and then to each accepted action
        self.end_reason: EndReason | None = None
        self.detail: str | None = None
        self.replays = 0
        self._instance: EndedInstance | None = None
        self._to_replay: list[Decision] = []
        self._reset_reply = Reply({})
        self._refused: Turn | None = None  # the server refused this turn, and has accepted none since
        self._dropped_on: list[str] = []  # the last action before each time that the server closed the session

    @property
    def history(self) -> list[Turn]:
        return [*self.start.lead_in, *self.turns]

    @property
    def is_over(self) -> bool:
        return self.end_reason is not None

    def play_turn(self, policy: Policy["LiveEpisode"] | None, patience: float) -> None:
        """Gets a session if there is none, and plays one turn unless `policy` is None.

        The caller has seen the earlier turns and cannot be asked for them again, so a new session replays their
        decisions. After an `Outage` the episode reads as it did before, and the call can be repeated.
        """
        self._to_replay = list(self.decisions)
        turns = list(self.turns)
        observation = self.observation
        lockstep = Lockstep(self.environment.pool, [self], patience)
        try:
            lockstep.play_round(policy)
            while lockstep.waiting:
                lockstep.play_round(policy)
        except Outage:
            self.decisions = self._to_replay
            self.turns = turns
            self.observation = observation
            raise

    def begin(self, snapshots: Snapshots) -> None:
        """Resets a session, restores the state after the lead-in, and replays what `play_turn` has played."""
        self.turns = []
        self.decisions = []
        self._refused = None
        self.session, self._reset_reply = self.environment.pool.reset(self.start.task.reset)
        self.last_session = self.session
        reply = self._restore_lead_in(self.session, snapshots)
        self.observation = observed(reply, self._reset_reply, self.environment.spec.named_fields)
        self.replies = [reply]
        if reply.done:
            self._end("done_at_reset")
        for decision in self._to_replay:
            if not self.is_over:
                self.apply(decision)

    def _restore_lead_in(self, session: Session, snapshots: Snapshots) -> Reply:
        """Brings the session to the end of the lead-in, by snapshot or else by replay. Returns the reply there."""
        actions = _accepted_actions(self.start.lead_in)
        if not actions:
            return self._reset_reply
        key = canonical([self.start.task.reset, actions])
        if key in snapshots:
            state, reply = snapshots[key]
            session.restore(state)
            return reply
        for action in actions:
            reply = session.step(action)
        state = session.snapshot()
        if state is not None:
            snapshots[key] = (state, reply)
        return reply

    def apply(self, decision: Decision | None) -> None:
        """Records one turn, sends its action, and ends the episode if that is due. None means the context is full."""
        if self.session is None:
            raise Rejected("This episode is over. Reset to play another.")
        if decision is None:
            self._end_unfinished("context_full")
            return
        turn = Turn(**dict(decision), observation=self.observation)
        self.decisions.append(decision)
        self.turns.append(turn)
        if turn.action is not None and not turn.error:
            self._send(self.session, turn, turn.action)
        if self.is_over:
            return

        recent = self.turns[-MAX_INVALID_IN_A_ROW:]
        if len(recent) == MAX_INVALID_IN_A_ROW and all(each.error for each in recent):
            self._end_unfinished("invalid_action", turn.error)
        elif len(self.turns) >= (self.start.max_turns or self.environment.spec.env.max_turns):
            self._end_unfinished("max_turns")

    def _send(self, session: Session, turn: Turn, action: Action) -> None:
        try:
            reply = session.step(action)
        except Fatal as refusal:
            turn.error = str(refusal)
            self.release(broken=True)
            self._end("invalid_action", ENDS_THE_SESSION)
            return
        except Rejected as refusal:
            turn.error = str(refusal)
            # An action that breaks the schema is plainly the policy's mistake. Any other may be the server's.
            if self.environment.actions.problem(action) is None:
                self._refused = turn
            return

        spec = self.environment.spec
        parts = reward_parts(reply, self._reset_reply)
        turn.reward, turn.parts = weighted(reply.reward, parts, spec.reward.weights)
        self.observation = observed(reply, self._reset_reply, spec.named_fields)
        self.replies.append(reply)
        self._refused = None
        self.environment.accepted.append(action)
        if reply.reward_fault:
            self._end("bad_reward", reply.reward_fault)
        elif reply.done:
            fault = self._conclude(session)
            self._end("bad_reward" if fault else "done", fault)

    def recover(self, error: Exception) -> None:
        """Gives up the session after the environment's `error`. Unless this ends the episode, it can begin again.

        An unreachable server costs no replay. An action that is shown to close the session is an invalid action.
        Any other error costs one replay, and with none left the episode is `lost`, which has no score.
        """
        self.release(broken=True)
        if isinstance(error, Unreachable):
            return
        if isinstance(error, Unjudged):
            self._end("bad_reward", str(error))
            return
        culprit = self._turn_that_closed_the_session() if isinstance(error, Dropped) else None
        max_replays = MAX_REPLAYS_IF_ALL_REFUSED if isinstance(error, Failed) else MAX_REPLAYS
        if culprit is not None:
            del self.turns[culprit + 1 :]
            del self.decisions[culprit + 1 :]
            self.turns[culprit].error = self.turns[culprit].error or ENDS_THE_SESSION
            self._end("invalid_action", ENDS_THE_SESSION)
        elif self.replays < max_replays:
            self.replays += 1
        else:
            self._end("lost", str(error))

    def _turn_that_closed_the_session(self) -> int | None:
        if not self.turns:
            return None
        last = len(self.turns) - 1
        self._dropped_on.append(canonical(self.turns[last].action))
        if last > 0 and self.turns[last - 1].error is not None:
            suspect = last - 1  # A server may refuse an action and then hang up, which only the next turn notices.
        elif len(self._dropped_on) == MAX_REPLAYS + 1 and len(set(self._dropped_on)) == 1:
            suspect = last
        else:
            return None
        position = len(self.start.lead_in) + suspect
        return suspect if blame.closes_the_session(self.environment, self.start.task, self.history, position) else None

    def _end_unfinished(self, reason: EndReason, detail: str | None = None) -> None:
        """Ends the episode before `done`. Raises `Failed` if it was stuck on a refusal that is the server's fault."""
        session = self.session
        assert session is not None
        fault = self._conclude(session)  # Now, since the trials below change the session's state.
        if self._refused is not None:
            self.session = None
            accepted = _accepted_actions(self.history)
            if not blame.another_gets_through(self.environment, session, self.start.task, accepted, self._refused):
                raise Failed(f"{REFUSES_EVERYTHING} {self._refused.error}")
        self._end("bad_reward" if fault else reason, fault or detail)

    def _conclude(self, session: Session) -> str | None:
        """Collects what the environment gives only at the end. Returns why its reward cannot be used, if so."""
        conclusion = session.conclude()
        if conclusion is None:
            return None
        payment, self._instance = conclusion
        last_accepted = next((turn for turn in reversed(self.turns) if not turn.error), None)
        if last_accepted and payment.reward is not None:
            reward, last_accepted.parts = weighted(payment.reward, payment.parts, self.environment.spec.reward.weights)
            last_accepted.reward = (last_accepted.reward or 0.0) + (reward or 0.0)
            last_accepted.paid_at_cut = not self.replies[-1].done
        return payment.reward_fault

    def _end(self, reason: EndReason, detail: str | None = None) -> None:
        self.end_reason = reason
        self.detail = detail
        self.release()

    def release(self, broken: bool = False) -> None:
        """Gives the session back to the pool, which closes it if it is `broken`."""
        if self.session is not None:
            self.environment.pool.release(self.session, broken)
            self.session = None

    def record(self) -> Episode:
        """The episode so far, scored by its own rewards alone. `final_records` gives the score that counts."""
        task = self.start.task
        episode = Episode(
            group=self.start.group,
            task=task.name,
            family=task.family,
            reset=task.reset,
            end_reason=self.end_reason or "max_turns",
            detail=self.detail,
            replays=self.replays,
            succeeded=success_flag(self.replies[-1]) if self.replies else None,
            lead_in=list(self.start.lead_in),
            turns=list(self.turns),
            final_observation=self.observation,
            instance=self._instance,
        )
        set_scores([episode], self.environment.spec.reward, Floors())
        return episode


def play(
    environment: Environment, policy: Policy[LiveEpisode], starts: Sequence[Start], watch: Watch = lambda ended: None
) -> list[Episode]:
    """Plays an episode from each start to its end, as many at once as the environment allows, and scores them.

    `watch` is called between turns with the number that have ended, and may raise to interrupt. After a lost session
    the policy decides every turn anew, since a server that ignores its seed shows other observations.
    """
    episodes = [LiveEpisode(environment, start) for start in starts]
    lockstep = Lockstep(environment.pool, episodes, environment.spec.env.patience, watch)
    try:
        while lockstep.waiting or lockstep.live:
            lockstep.play_round(policy)
    finally:
        for episode in episodes:
            episode.release()
    return final_records(environment, episodes)


def final_records(environment: Environment, episodes: Sequence[LiveEpisode]) -> list[Episode]:
    """Records of ended episodes, with the user's reward functions added and the scoring rule applied."""
    records = [episode.record() for episode in episodes]
    environment.reward_functions.add_task_rewards(records, environment.spec.reward)
    set_scores(records, environment.spec.reward, environment.floors)
    return records


def _accepted_actions(turns: Sequence[Turn]) -> list[Action]:
    return [turn.action for turn in turns if turn.action is not None and not turn.error]
