"""Checks of an episode's state: that it lasts, is its own, and follows its seed."""

import contextlib
import re
from typing import Any

from envs.core.errors import Lost, Rejected, Unreachable
from envs.core.identity import TaskIdentity
from envs.core.observation import leaves, lookup
from envs.core.records import Episode, Reply
from envs.health.context import SOLO_TURNS, CheckContext
from envs.health.report import Finding, counted, failed, passed, skipped, warned
from envs.play.baselines import Script
from envs.play.episode import Start

COUNTER = re.compile(r"(.*[._])?(step|turn|round|move)s?(_?(count|number|num|index|taken|left|remaining))?")
KEEP_STATE = "Keep one environment for the whole episode: serve OpenEnv's /ws, or return a `session_id` from /reset."


def state_persists(exam: CheckContext) -> Finding:
    """Blocks only on proof. A counter that stands still is none, since it may count only the moves that were legal."""
    long = [replies for replies in exam.replies if len(replies) > 2]
    counters = [_counters(replies) for replies in long]
    if name := next((n for each in counters for n, values in each.items() if len(set(values[1:])) > 1), None):
        return passed(f"`{name}` advances from step to step.")
    if any(replies[-1].done for replies in long) and not any(replies[-1].done for replies in _single_steps(exam)):
        return passed("Episodes last several turns and then end.")
    stepped = next((e for e, _ in exam.solos if e.turns and not e.turns[0].error), None)
    before, again, after = _states_around_a_step(exam, stepped) if stepped else ({}, {}, {})
    counts = [(value, lookup(after, path)) for path, value in leaves(before) if COUNTER.fullmatch(path)]
    if any(first != second for first, second in counts):
        return passed("The server's state counts the steps of an episode.")
    # Over a socket, or with a session id, the protocol itself holds on to one environment.
    if exam.environment.dialect == "http_global":
        if _episode_id(before) != _episode_id(again):
            return failed("Each request meets a new episode: /state never gives one id twice.", KEEP_STATE, stepped)
        if finding := _restarts_at_each_step(exam, long, counters):
            return finding
    return passed("Nothing in the replies shows a step meeting a new episode.")


def _single_steps(exam: CheckContext) -> list[list[Reply]]:
    return [replies for replies in exam.replies if len(replies) == 2]


def _restarts_at_each_step(
    exam: CheckContext, long: list[list[Reply]], counters: list[dict[str, list[Any]]]
) -> Finding | None:
    for replies in exam.replies:
        ids = [_episode_id(reply.raw) for reply in replies if not reply.done or len(replies) == 2]
        if len(set(filter(None, ids))) > 1:
            return failed("Each step answers with a new `episode_id`.", KEEP_STATE, exam.episode_with(replies))
    # A new environment for each request counts its first step every time, whatever the action.
    for name in counters[0] if counters else ():
        if all(None not in (values := each.get(name, [None])) and values[0] != values[1] for each in counters):
            detail = f"`{name}` goes from {counters[0][name][0]} to {counters[0][name][1]}, and no step moves it on."
            return failed(f"Each step meets a new episode: {detail}", KEEP_STATE, exam.episode_with(long[0]))
    pair = exam.irreproducible
    if pair and all(TaskIdentity(exam.noise).divergence(*solo) != 0 for solo in exam.solos):
        detail = "A reset repeats itself but the step after it does not, as when each request gets a new episode."
        return warned(detail, KEEP_STATE, pair[0])
    return None


def _episode_id(payload: Any) -> str | None:
    return next((str(value) for path, value in leaves(payload) if path.endswith("episode_id") and value), None)


def _counters(replies: list[Reply]) -> dict[str, list[Any]]:
    """The value of each step counter in each reply. A reset may be bare where a step is wrapped."""
    flat = [{path.removeprefix("observation."): value for path, value in leaves(reply.raw)} for reply in replies]
    names = [name for name, value in flat[1].items() if COUNTER.fullmatch(name) and type(value) is int]
    return {name: [values.get(name) for values in flat] for name in names}


def _states_around_a_step(
    exam: CheckContext, episode: Episode
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The server's state twice after a reset, and once after a step."""
    pool = exam.environment.pool
    with contextlib.suppress(Lost, Rejected, Unreachable):
        session, _ = pool.reset(episode.reset)
        try:
            before, again = session.state(), session.state()
            session.step(episode.actions[0])
            return before or {}, again or {}, session.state() or {}
        finally:
            pool.release(session, broken=exam.environment.pool.capacity > 1)
    return {}, {}, {}


def episode_isolation(exam: CheckContext) -> Finding:
    pool = exam.environment.pool
    if exam.environment.dialect == "http_global":
        return warned(
            "The server has one global episode, so any other client would disturb a run.",
            "envlab plays one episode at a time, and queues its own clients. Keep others off the server.",
        )
    if pool.capacity == 1:
        return skipped("The server holds one session at a time.")
    disturbed = _disturbed_episode(exam)
    if disturbed or _reset_moves_another_state(exam):
        pool.drain()
        pool.capacity = 1
        del exam.sample
        return failed(
            "An episode goes differently while another session is open than when it is played alone.",
            "Keep state on the environment instance, not in a class or a module. Until then a run uses one session.",
            disturbed,
        )
    if not exam.seeded:
        return passed("No session moved another's state or step count. Without seeds, episodes cannot be compared.")
    return passed("Episodes played side by side went as they do alone.")


def _disturbed_episode(exam: CheckContext) -> Episode | None:
    alone = [_counters(replies) for replies in exam.replies[: 2 * len(exam.solos)] if len(replies) > 2]
    together = sorted((e for e in exam.sample if e.turns and e.score is not None), key=lambda e: -(e.score or 0))
    if not exam.seeded:
        # Only the step counters can be compared, and only those that every lone episode agrees on.
        for replies in (replies for replies in exam.replies[2 * len(exam.solos) :] if len(replies) > 2):
            for name, values in _counters(replies).items():
                usual = {tuple(each.get(name, [])[:3]) for each in alone}
                if len(alone) > 3 and len(usual) == 1 and len(set(*usual)) == 3 and tuple(values[:3]) not in usual:
                    return exam.episode_with(replies)
        return None
    identity = TaskIdentity(exam.noise)
    for episode in together[: 8 if exam.mean_turns < 3 else 3]:
        start = Start(exam.task_of(episode), max_turns=min(SOLO_TURNS, len(episode.turns)))
        replays = (exam.play(Script(tuple(episode.actions)), [start])[0] for _ in range(2))
        first = next(replays)
        differs = first.score is not None and identity.divergence(first, episode) is not None
        if differs and identity.divergence(first, next(replays)) is None:
            return episode
    return None


def _reset_moves_another_state(exam: CheckContext) -> bool:
    pool = exam.environment.pool
    with contextlib.suppress(Lost, Rejected, Unreachable), contextlib.ExitStack() as sessions:
        first, _ = pool.reset(exam.tasks[0].reset)
        sessions.callback(pool.release, first)
        before, again = first.state() or {}, first.state() or {}
        sessions.callback(pool.release, pool.reset(exam.tasks[1].reset)[0])
        after = first.state() or {}
        # Over HTTP, /state may ignore the session and speak of the latest episode.
        own = exam.environment.dialect != "http_session" and before == again
        prints = [(_episode_id(state), exam.noise.fingerprint(state, without_ids=True)) for state in (before, after)]
        return own and prints[0] != prints[1]
    return False


def seed_control(exam: CheckContext) -> Finding:
    if not (pair := exam.irreproducible):
        note = "" if exam.environment.tasks.takes_seed else " The server refuses a `seed`, so none is sent."
        if exam.noise.spots or exam.noise.reward:
            note = f" Only noise differed.{note}"
        return passed(f"{counted(len(exam.solos), 'episode')} went the same way when played again.{note}")
    turn = TaskIdentity(exam.noise).divergence(*pair)
    cause = (
        "The same seed and actions" if exam.environment.tasks.takes_seed else "`seed` is refused, and the same actions"
    )
    return warned(
        f"{cause} gave a different episode, from {f'turn {turn}' if turn else 'the first observation'}. "
        "So a group mixes tasks, comparisons are unpaired, and step credit is refused.",
        "Take `seed` in reset, and draw everything from `random.Random(seed)`.",
        pair[0],
    )
