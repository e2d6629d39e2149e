"""Checks that an episode's state lasts from one turn to the next.

A plain HTTP server may make a new environment for each request. The check blocks training only on proof of that. A
counter that stands still is no proof, since it may count only the moves that were legal.
"""

import contextlib
from dataclasses import dataclass, field
from typing import Any

from envs.core.errors import Lost, Rejected, Unreachable
from envs.core.identity import TaskIdentity
from envs.core.observation import leaves, lookup
from envs.core.records import Episode, Reply
from envs.health.context import CheckContext
from envs.health.counters import COUNTER_PATH, episode_id, has_several_turns, turn_counters
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, failed, passed, warned

KEEP_STATE = "Keep one environment for the whole episode: serve OpenEnv's /ws, or return a `session_id` from /reset."


@dataclass(frozen=True)
class _States:
    """The server's `state`: read twice after a reset, and once after an action. Empty where it gave none."""

    before: dict[str, Any] = field(default_factory=dict)
    before_again: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)

    @property
    def counts_turns(self) -> bool:
        counters = {path: value for path, value in leaves(self.before) if COUNTER_PATH.fullmatch(path)}
        return any(lookup(self.after, path) != value for path, value in counters.items())


def state_persists(context: CheckContext) -> Finding:
    longer = [replies for replies in context.replies if has_several_turns(replies)]
    if counter := _advancing_counter(longer):
        return passed(f"`{counter}` advances from step to step.")
    ends_later = any(replies[-1].done for replies in longer)
    ends_at_once = any(replies[-1].done for replies in context.replies if _has_one_turn(replies))
    if ends_later and not ends_at_once:
        return passed("Episodes last several turns and then end.")

    episode = next((pair.first for pair in context.solos if _first_action_was_accepted(pair.first)), None)
    states = _states_around_first_turn(context, episode) if episode else _States()
    if states.counts_turns:
        return passed("The server's state counts the steps of an episode.")

    # Over a socket, or with a session id, the protocol itself holds on to one environment.
    if context.environment.dialect == "http_global":
        if episode_id(states.before) != episode_id(states.before_again):
            return failed(
                "State is lost between steps",
                "Each request meets a new episode: /state never gives one id twice.",
                KEEP_STATE,
                episode,
            )
        finding = _changing_episode_id(context) or _stuck_counter(context, longer) or _only_resets_repeat(context)
        if finding:
            return finding
    return passed("Nothing in the replies shows a step meeting a new episode.")


def _has_one_turn(replies: list[Reply]) -> bool:
    return len(replies) == 2  # The first reply is the reset's.


def _first_action_was_accepted(episode: Episode) -> bool:
    return bool(episode.turns) and not episode.turns[0].error


def _advancing_counter(episodes: list[list[Reply]]) -> str | None:
    """The path of a counter that changes after the first turn too."""
    for replies in episodes:
        for path, values in turn_counters(replies).items():
            if len(set(values[1:])) > 1:
                return path
    return None


def _states_around_first_turn(context: CheckContext, episode: Episode) -> _States:
    pool = context.environment.pool
    with contextlib.suppress(Lost, Rejected, Unreachable):
        session, _ = pool.reset(episode.reset)
        try:
            before = session.state() or {}
            before_again = session.state() or {}
            session.step(episode.actions[0])
            return _States(before, before_again, after=session.state() or {})
        finally:
            # A closed session frees its slot late, so a server's only session is kept.
            pool.release(session, broken=pool.capacity > 1)
    return _States()


def _changing_episode_id(context: CheckContext) -> Finding | None:
    for replies in context.replies:
        # A server may begin the next episode as soon as one is done.
        ids = {episode_id(reply.raw) for reply in replies if not reply.done or _has_one_turn(replies)}
        if len(ids - {None}) > 1:
            return failed(
                "State is lost between steps",
                "Each step answers with a new `episode_id`.",
                KEEP_STATE,
                context.episode_with(replies),
            )
    return None


def _stuck_counter(context: CheckContext, episodes: list[list[Reply]]) -> Finding | None:
    """Finds a counter that moves on the first turn of every episode, whatever the action, and then stands still."""
    if not episodes:
        return None
    counters = [turn_counters(replies) for replies in episodes]
    for path, values in counters[0].items():
        if all(_moves_on_first_turn(each.get(path, [None])) for each in counters):
            return failed(
                "State is lost between steps",
                f"Each step meets a new episode: `{path}` goes from {values[0]} to {values[1]}, "
                "and no step moves it on.",
                KEEP_STATE,
                context.episode_with(episodes[0]),
            )
    return None


def _moves_on_first_turn(values: list[Any]) -> bool:
    return None not in values and values[0] != values[1]


def _only_resets_repeat(context: CheckContext) -> Finding | None:
    if context.irreproducible is None:
        return None
    identity = TaskIdentity(context.noise)
    if any(identity.divergence(*pair) == 0 for pair in context.solos):
        return None  # The resets differ too, so the server may only be ignoring its seed.
    detail = "A reset repeats itself but the step after it does not, as when each request gets a new episode."
    return warned("State may be lost between steps", detail, KEEP_STATE, context.irreproducible[0])


CHECK = CheckDefinition(
    id="envlab.state_persists", title="State between steps", run=state_persists, blocks_training=True
)
