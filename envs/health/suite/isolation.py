"""Checks that two open sessions do not disturb each other."""

import contextlib
from typing import Any

from envs.core.errors import Lost, Rejected, Unreachable
from envs.core.identity import TaskIdentity
from envs.core.policy import Start
from envs.core.records import Episode
from envs.health.context import SOLO_TURNS, CheckContext, best_first, task_of
from envs.health.counters import Counters, episode_id, has_several_turns, turn_counters
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, failed, passed, skipped, warned
from envs.play.baselines import Script

# A short episode has few turns in which to go differently, so more of them are replayed.
SHORT_EPISODE_TURNS = 3
MAX_SHORT_REPLAYS = 8
MAX_LONG_REPLAYS = 3
COMPARED_REPLIES = 3
MIN_SOLO_EPISODES = 4


def episode_isolation(context: CheckContext) -> Finding:
    if context.environment.dialect == "http_global":
        return warned(
            "All clients share one episode",
            "The server has one global episode, so any other client would disturb a run.",
            "envlab plays one episode at a time, and queues its own clients. Keep others off the server.",
        )
    if context.environment.pool.capacity == 1:
        return skipped("The server holds one session at a time.")
    disturbed = _differs_when_replayed_alone(context) if context.seeded else _counts_turns_differently(context)
    if disturbed or _reset_changes_another_state(context):
        context.use_one_session()
        return failed(
            "Sessions disturb each other",
            "An episode goes differently while another session is open than when it is played alone.",
            "Keep state on the environment instance, not in a class or a module. Until then a run uses one session.",
            disturbed,
        )
    if not context.seeded:
        return passed("No session moved another's state or step count. Without seeds, episodes cannot be compared.")
    return passed("Episodes played side by side went as they do alone.")


def _differs_when_replayed_alone(context: CheckContext) -> Episode | None:
    """An episode of the sample that differs from two solo replays of it, which agree with each other."""
    identity = TaskIdentity(context.noise)
    scored = [episode for episode in context.sample if episode.turns and episode.score is not None]
    count = MAX_SHORT_REPLAYS if context.mean_turns < SHORT_EPISODE_TURNS else MAX_LONG_REPLAYS
    for episode in best_first(scored)[:count]:
        script = Script(tuple(episode.actions))
        start = Start(task_of(episode), max_turns=min(SOLO_TURNS, len(episode.turns)))
        [replay] = context.play(script, [start])
        if replay.score is None or identity.divergence(replay, episode) is None:
            continue
        [second_replay] = context.play(script, [start])
        if identity.divergence(replay, second_replay) is None:
            return episode
    return None


def _counts_turns_differently(context: CheckContext) -> Episode | None:
    """An episode of the sample with a counter unlike that of the solo episodes. Without seeds, only those compare."""
    solo_count = len(context.solo_episodes)
    solo_counters = [turn_counters(replies) for replies in context.replies[:solo_count] if has_several_turns(replies)]
    if len(solo_counters) < MIN_SOLO_EPISODES:
        return None
    for replies in filter(has_several_turns, context.replies[solo_count:]):
        for path, values in turn_counters(replies).items():
            expected = _agreed_values(solo_counters, path)
            if expected and tuple(values[:COMPARED_REPLIES]) != expected:
                return context.episode_with(replies)
    return None


def _agreed_values(solo_counters: list[Counters], path: str) -> tuple[Any, ...] | None:
    """A counter's first values, if they are the same in every solo episode and change on each turn."""
    seen = {tuple(counters.get(path, [])[:COMPARED_REPLIES]) for counters in solo_counters}
    if len(seen) > 1:
        return None
    [values] = seen
    return values if len(set(values)) == COMPARED_REPLIES else None


def _reset_changes_another_state(context: CheckContext) -> bool:
    """Whether one session's `state` changes when a second session is reset."""
    pool = context.environment.pool
    with contextlib.suppress(Lost, Rejected, Unreachable), contextlib.ExitStack() as sessions:
        first, _ = pool.reset(context.tasks[0].reset)
        sessions.callback(pool.release, first)
        before = first.state() or {}
        before_again = first.state() or {}
        second, _ = pool.reset(context.tasks[1].reset)
        sessions.callback(pool.release, second)
        after = first.state() or {}

        # Over HTTP, /state may ignore the session and describe the latest episode.
        if context.environment.dialect == "http_session" or before != before_again:
            return False
        if episode_id(before) != episode_id(after):
            return True
        noise = context.noise
        return noise.fingerprint(before, without_ids=True) != noise.fingerprint(after, without_ids=True)
    return False


CHECK = CheckDefinition(id="runtime.episode_isolation", title="Isolation of sessions", run=episode_isolation)
