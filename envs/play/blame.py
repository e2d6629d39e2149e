"""Tells the policy's invalid action from the environment's failure, by trying other actions from the same state."""

import contextlib
import random

from envs.core.errors import Fatal, Lost, Rejected, Unreachable
from envs.core.records import Action, Task, Turn, canonical
from envs.core.session import Session
from envs.play.environment import Environment

MAX_REMEMBERED = 4
RANDOM_TRIES = 8


def other_actions(environment: Environment, refused: Turn) -> list[Action]:
    """Actions to try in place of the refused one: those that got through lately, then random ones."""
    rng = random.Random(0)
    remembered = {canonical(action): action for action in reversed(environment.accepted.copy())}
    drawn = [environment.actions.random(refused.observation, rng) for _ in range(RANDOM_TRIES)]
    others = {canonical(action): action for action in [*list(remembered.values())[:MAX_REMEMBERED], *drawn]}
    return [action for action in others.values() if action != refused.action]


def another_gets_through(
    environment: Environment, session: Session, task: Task, accepted: list[Action], refused: Turn
) -> bool:
    """Whether the refusal was the action's own doing. `session` is where it happened, and is given back to the pool.

    The refused action may have spoilt that session, so a new one replays the `accepted` actions if need be.
    """
    others = other_actions(environment, refused)
    # If the refused action itself gets through now, the server had only failed for a moment.
    taken = _first_accepted(environment, session, [], [refused.action or {}, *others])
    if taken is None:
        with contextlib.suppress(Lost, Rejected, Unreachable):
            fresh, _ = environment.pool.reset(task.reset)
            taken = _first_accepted(environment, fresh, accepted, others)
    return taken is not None and taken != refused.action


def _first_accepted(
    environment: Environment, session: Session, lead_in: list[Action], candidates: list[Action]
) -> Action | None:
    is_broken = False
    try:
        for action in lead_in:
            if session.step(action).done:
                return None
        for action in candidates:
            try:
                session.step(action)
            except Fatal:
                raise
            except Rejected:
                continue
            return action
    except (Lost, Rejected, Unreachable):
        is_broken = True
    finally:
        environment.pool.release(session, is_broken)
    return None
