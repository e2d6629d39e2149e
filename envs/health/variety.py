"""The check that tasks differ, and that some are really held out."""

import contextlib

from envs.core.errors import Lost, Rejected, Unreachable
from envs.core.identity import arguments_of
from envs.core.records import Episode
from envs.health.context import CheckContext
from envs.health.report import Finding, counted, passed, warned
from envs.play.baselines import Script
from envs.play.episode import Start

MIN_TASKS = 5
FIX = "Generate tasks from the seed, or list separate ones in `env.tasks` and `env.eval_tasks`."


def task_variety(exam: CheckContext) -> Finding:
    identity, (train, test) = exam.identity, exam.across_tasks
    seen = set(map(identity.key, train))
    repeats = sum(identity.key(episode) in seen for episode in test)
    openings = len(set(map(identity.opening, train)))
    detail = f"{len(train)} resets for training gave {counted(len(seen), 'distinct task')}."
    if ignored := _ignored_arguments(exam):
        return warned(
            f"The tasks {ignored} start alike on one seed, so the server may be ignoring the argument. {detail}",
            "Name the argument that reset reads in `env.task_argument`.",
            train[0],
        )
    alike = f"{len(train)} resets for training had {counted(openings, 'distinct first observation')}"
    if identity.hidden_by_seed:
        hidden = f"{alike}. After equal ones the same actions went differently, so tasks have hidden state."
        if fixed := sorted(identity.fixed_arguments):
            hidden += f" But every seed gave one and the same task for {', '.join(fixed[:3])}."
        return passed(hidden)
    if repeats < 0.9 * len(test) and len(seen) >= MIN_TASKS:
        unseen = counted(len(set(map(identity.key, test)) - seen), "task")
        return passed(f"{detail} {len(test)} held-out resets gave {unseen} that training did not.")
    if _state_differs_by_seed(exam, train):
        return passed(f"{alike}. Behind equal ones the server's state differs by seed, so tasks have hidden state.")
    if repeats >= 0.9 * len(test):
        return warned(
            f"Nothing is really held out: {repeats} of {len(test)} held-out resets gave a training task, as far as "
            f"random play and the server's state show. {detail}",
            FIX,
            test[0],
        )
    return warned(f"{detail} A model can learn so few by heart.", FIX, train[0])


def _ignored_arguments(exam: CheckContext) -> str | None:
    tasks, identity = exam.environment.tasks, exam.identity
    rows = tasks.train_rows[:4]
    if len(rows) < 2 or not exam.seeded or identity.hidden_by_arguments:
        return None
    script = Script(tuple(exam.across_tasks[0][0].actions or exam.sample[0].actions))
    for seed in (1, 2, 3):
        first, *others = exam.play(script, [Start(tasks.task(row, seed), max_turns=2) for row in rows])
        if any(identity.divergence(first, other) is not None for other in others):
            return None
    return f"{arguments_of(first)} and {arguments_of(others[0])}"


def _state_differs_by_seed(exam: CheckContext, episodes: list[Episode]) -> bool:
    """Whether `state` is the same for two resets of one seed, and not for two seeds of what looks like one task."""
    pool, first = exam.environment.pool, episodes[0]
    key = exam.identity.key(first), arguments_of(first)
    alike = [episode for episode in episodes if (exam.identity.key(episode), arguments_of(episode)) == key]

    def state_of(episode: Episode) -> int:
        session, _ = pool.reset(episode.reset)
        try:
            return exam.noise.fingerprint(session.state() or {}, episode.reset.get("seed"), without_ids=True)
        finally:
            pool.release(session, broken=session.closed)

    with contextlib.suppress(Lost, Rejected, Unreachable):
        states, again = ([state_of(episode) for episode in alike[:4]] for _ in range(2))
        return states == again and len(set(states)) > 1
    return False
