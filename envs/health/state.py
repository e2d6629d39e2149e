"""Checks of an episode's state: that it lasts, is its own, follows its seed, and varies by task."""

import contextlib
import itertools
import re
from typing import Any

from envs.baselines import Script
from envs.episode import Start
from envs.errors import Lost, Rejected, Unreachable
from envs.health.exam import SOLO_TURNS, Exam
from envs.health.report import Finding, failed, passed, skipped, warned
from envs.observation import fingerprint, leaves, lookup
from envs.records import Episode, Reply, canonical
from envs.variety import arguments_of, has_hidden_state, opening, trace

COUNTER = re.compile(r"(.*[._])?(step|turn|round|move)s?(_?(count|number|num|index|taken|left|remaining))?")
KEEP_STATE = "Keep one environment for the whole episode: serve OpenEnv's /ws, or return a `session_id` from /reset."
FEWEST_TASKS = 5


def state_persists(exam: Exam) -> Finding:
    shown = next(first for first, _ in exam.solos if first.turns)
    for replies in exam.replies:
        ids = [_episode_id(reply.raw) for reply in replies if not reply.done or len(replies) == 2]
        if len(set(filter(None, ids))) > 1:
            return failed("Each step answers with a new `episode_id`.", KEEP_STATE, exam.episode_with(replies))
    long = [replies for replies in exam.replies if len(replies) > 3]
    counters = [_counters(replies) for replies in long]
    if name := next((n for each in counters for n, values in each.items() if len(set(values[1:])) > 1), None):
        return passed(f"`{name}` advances from step to step.")
    ends_later = any(replies[-1].done for replies in exam.replies if len(replies) > 2)
    stuck = [name for each in counters[:1] for name, values in each.items() if values[0] != values[1]]
    if stuck and not ends_later:
        detail = f"`{stuck[0]}` stays at {counters[0][stuck[0]][1]} however many steps are taken."
        return failed(f"Each step meets a new episode: {detail}", KEEP_STATE, exam.episode_with(long[0]))
    before, after = _states_around_a_step(
        exam, next((e for e, _ in exam.solos if e.turns and not e.turns[0].error), shown)
    )
    counts = [(value, lookup(after, path)) for path, value in leaves(before) if COUNTER.fullmatch(path)]
    if any(first != second for first, second in counts):
        return passed("The server's state counts the steps of an episode.")
    if exam.environment.dialect == "http_global" and not ends_later:
        if counts and all(value == 0 for value, _ in counts):
            return failed("Each step meets a new episode: /state counts 0 steps after a step.", KEEP_STATE, shown)
        if (pair := exam.irreproducible) and all(opening(a) == opening(b) for a, b in exam.solos):
            detail = "A reset repeats itself but the step after it does not, as when each request gets a new episode."
            return warned(detail, KEEP_STATE, pair[0])
    return passed("Nothing in the replies shows a step meeting a new episode.")


def _episode_id(payload: Any) -> str | None:
    return next((str(value) for path, value in leaves(payload) if path.endswith("episode_id") and value), None)


def _counters(replies: list[Reply]) -> dict[str, list[Any]]:
    paths = [path for path, value in leaves(replies[1].raw) if COUNTER.fullmatch(path) and type(value) is int]
    return {path.removeprefix("observation."): [lookup(reply.raw, path) for reply in replies] for path in paths}


def _states_around_a_step(exam: Exam, episode: Episode) -> tuple[dict[str, Any], dict[str, Any]]:
    pool = exam.environment.pool
    with contextlib.suppress(Lost, Rejected, Unreachable):
        session, _ = pool.reset(episode.reset)
        try:
            before = session.state()
            session.step(episode.actions[0])
            return before or {}, session.state() or {}
        finally:
            pool.release(session, broken=exam.environment.pool.capacity > 1)
    return {}, {}


def episode_isolation(exam: Exam) -> Finding:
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


def _disturbed_episode(exam: Exam) -> Episode | None:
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
    for episode in together[: 8 if exam.mean_turns < 3 else 3]:
        start = Start(exam.task_of(episode), max_turns=min(SOLO_TURNS, len(episode.turns)))
        replays = (exam.play(Script(tuple(episode.actions)), [start])[0] for _ in range(2))
        first = next(replays)
        differs = first.score is not None and trace(first) != trace(episode)[: len(first.turns) + 1]
        if differs and trace(next(replays)) == trace(first):
            return episode
    return None


def _reset_moves_another_state(exam: Exam) -> bool:
    pool = exam.environment.pool
    with contextlib.suppress(Lost, Rejected, Unreachable), contextlib.ExitStack() as sessions:
        first, _ = pool.reset(exam.tasks[0].reset)
        sessions.callback(pool.release, first)
        before, again = first.state() or {}, first.state() or {}
        sessions.callback(pool.release, pool.reset(exam.tasks[1].reset)[0])
        after = first.state() or {}
        # Over HTTP, /state may ignore the session and speak of the latest episode.
        own = exam.environment.dialect != "http_session" and before == again
        return own and (_episode_id(before), fingerprint(before)) != (_episode_id(after), fingerprint(after))
    return False


def seed_control(exam: Exam) -> Finding:
    if not (pair := exam.irreproducible):
        note = "" if exam.environment.tasks.takes_seed else " The server refuses a `seed`, so none is sent."
        return passed(f"{len(exam.solos)} episodes went the same way when played again.{note}")
    turn = next(n for n, (a, b) in enumerate(itertools.zip_longest(*map(trace, pair))) if a != b)
    cause = (
        "The same seed and actions" if exam.environment.tasks.takes_seed else "`seed` is refused, and the same actions"
    )
    return warned(
        f"{cause} gave a different episode, from {f'turn {turn}' if turn else 'the first observation'}. "
        "So a group mixes tasks, comparisons are unpaired, and step credit is refused.",
        "Take `seed` in reset, and draw everything from `random.Random(seed)`.",
        pair[0],
    )


def task_variety(exam: Exam) -> Finding:
    tasks = exam.environment.tasks
    script = Script(tuple(next(first.actions for first, _ in exam.solos if first.actions)))
    count = min(16, max(5, exam.affordable(0.1, turns=2) // 4))
    chosen = [*(tasks.training("check", index) for index in range(3 * count)), *tasks.held_out(count)]
    episodes = exam.play(script, [Start(task, max_turns=2) for task in chosen])
    train, test = episodes[: 3 * count], episodes[3 * count :]
    seen = {opening(episode) for episode in train}
    repeats = sum(opening(episode) in seen for episode in test)
    detail = f"{len(train)} training tasks had {len(seen)} distinct first observations."
    if ignored := _ignored_arguments(exam, script):
        return warned(
            f"The tasks {ignored} start alike on one seed, so the server may be ignoring the argument. {detail}",
            "Name the argument that reset reads in `env.task_argument`.",
            train[0],
        )
    if len(seen) == 1 and has_hidden_state([*episodes, *exam.sample]):
        return passed("Every task starts alike, but the same actions have different outcomes: the task is hidden.")
    fix = "Generate tasks from the seed, or list separate ones in `env.tasks` and `env.eval_tasks`."
    if repeats >= 0.9 * len(test):
        return warned(
            f"Nothing is really held out: {repeats} of {len(test)} held-out tasks also occur in training. {detail}",
            fix,
            test[0],
        )
    if len(seen) < FEWEST_TASKS:
        return warned(f"{detail} A model can learn so few by heart.", fix, train[0])
    return passed(f"{detail} {len(test) - repeats} of {len(test)} held-out tasks were not among them.")


def _ignored_arguments(exam: Exam, script: Script) -> str | None:
    tasks = exam.environment.tasks
    rows = tasks.train_rows[:4]
    if len(rows) < 2 or not exam.seeded:
        return None
    starts = [Start(tasks.task(row, seed), max_turns=2) for seed in (1, 2, 3) for row in rows]
    episodes = exam.play(script, starts)
    by_seed = (episodes[start : start + len(rows)] for start in range(0, len(episodes), len(rows)))
    alike = all(len({canonical(trace(episode)) for episode in same_seed}) == 1 for same_seed in by_seed)
    return " and ".join(map(arguments_of, episodes[:2])) if alike else None
