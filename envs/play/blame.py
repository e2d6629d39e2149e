"""Tells the policy's invalid action from the environment's failure, by trying other actions from the same state.

A server answers both with an error or a closed session. The first must be penalised and the second must not be scored,
so an action is blamed only if it fails again and another action does not.
"""

import contextlib
import random

from envs.core.errors import EnvlabError, Fatal, Lost, Rejected, Unreachable
from envs.core.records import Action, Task, Turn, canonical
from envs.core.session import Session
from envs.play.environment import Environment

MAX_RECENT_ACTIONS = 4
RANDOM_ACTIONS = 8
MAX_TRIES_AFTER_A_CLOSE = 4  # each needs a new session and a replay


def another_gets_through(
    environment: Environment, session: Session, task: Task, accepted: list[Action], refused: Turn
) -> bool:
    """Whether the server refuses the turn's action again, but accepts another.

    `session` is where the refusal happened, and is given back to the pool. The refused action may have spoilt it,
    so if nothing gets through there, a new session replays the `accepted` actions and tries again.
    """
    others = _other_actions(environment, refused)
    # If the refused action itself gets through now, the server had only failed for a moment.
    taken = _first_accepted(environment, session, [], [refused.action or {}, *others])
    if taken is None:
        with contextlib.suppress(Lost, Rejected, Unreachable):
            fresh, _ = environment.pool.reset(task.reset)
            taken = _first_accepted(environment, fresh, accepted, others)
    return taken is not None and taken != refused.action


def closes_the_session(environment: Environment, task: Task, history: list[Turn], suspect: int) -> bool:
    """Whether replaying `history` closes a session again, and another action in place of turn `suspect` does not."""
    sent = [turn.action or {} for turn in history]
    if _survives(environment, task, sent):
        return False
    # As many actions are sent as before, since a close may show only on the turn after its cause.
    repeats = len(history) - suspect
    others = _other_actions(environment, history[suspect])[:MAX_TRIES_AFTER_A_CLOSE]
    return any(_survives(environment, task, sent[:suspect] + [other] * repeats) for other in others)


def _other_actions(environment: Environment, refused: Turn) -> list[Action]:
    """Distinct actions to try in place of the refused one: those that were accepted lately, then random ones."""
    # Other threads append to it meanwhile, hence the copy.
    recent = _distinct(list(reversed(environment.accepted.copy())))[:MAX_RECENT_ACTIONS]
    rng = random.Random(0)
    drawn = [environment.actions.random(refused.observation, rng) for _ in range(RANDOM_ACTIONS)]
    return [action for action in _distinct(recent + drawn) if action != refused.action]


def _distinct(actions: list[Action]) -> list[Action]:
    return list({canonical(action): action for action in actions}.values())


def _first_accepted(
    environment: Environment, session: Session, lead_in: list[Action], candidates: list[Action]
) -> Action | None:
    """The first candidate that the session accepts after the lead-in. The session is given back to the pool."""
    is_broken = False
    try:
        for action in lead_in:
            if session.step(action).done:
                return None
        for action in candidates:
            if _accepts(session, action):
                return action
    except (Lost, Rejected, Unreachable):
        is_broken = True
    finally:
        environment.pool.release(session, is_broken)
    return None


def _survives(environment: Environment, task: Task, actions: list[Action]) -> bool:
    """Whether a new session stays open through these actions, refused or not."""
    try:
        session, _ = environment.pool.reset(task.reset)
    except EnvlabError:
        return False
    try:
        for action in actions:
            _accepts(session, action)
    except EnvlabError:
        environment.pool.release(session, broken=True)
        return False
    environment.pool.release(session)
    return True


def _accepts(session: Session, action: Action) -> bool:
    """Sends the action. False is a refusal that leaves the session open; any other error is raised."""
    try:
        session.step(action)
    except Fatal:
        raise
    except Rejected:
        return False
    return True
