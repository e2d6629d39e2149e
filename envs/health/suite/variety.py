"""Checks that tasks differ, and that the held-out ones are not training tasks."""

import contextlib

from envs.core.errors import Lost, Rejected, Unreachable
from envs.core.identity import arguments_of
from envs.core.policy import Start
from envs.core.records import Episode
from envs.health.context import SURVEY_TURNS, CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, counted, passed, warned
from envs.play.baselines import Script

MIN_TASKS = 5
MAX_REPEATED_SHARE = 0.9  # Of held-out resets that give a training task.
MAX_COMPARED_TASKS = 4
MAX_NAMED_TASKS = 3
TRIAL_SEEDS = (1, 2, 3)
FIX = "Generate tasks from the seed, or list separate ones in `env.tasks` and `env.eval_tasks`."


def task_variety(context: CheckContext) -> Finding:
    identity = context.identity
    training, held_out = context.survey
    training_tasks = set(map(identity.key, training))
    detail = f"{len(training)} resets for training gave {counted(len(training_tasks), 'distinct task')}."
    if ignored := _ignored_arguments(context):
        return warned(
            "The task argument may be ignored",
            f"The tasks {ignored} start alike on one seed, so the server may be ignoring the argument. {detail}",
            "Name the argument that reset reads in `env.task_argument`.",
            training[0],
        )

    opening_count = len(set(map(identity.opening, training)))
    openings = f"{len(training)} resets for training had {counted(opening_count, 'distinct first observation')}."
    if identity.hidden_by_seed:
        detail = f"{openings} After equal ones the same actions went differently, so tasks have hidden state."
        if fixed := sorted(identity.fixed_arguments):
            detail += f" But every seed gave one and the same task for {', '.join(fixed[:MAX_NAMED_TASKS])}."
        return passed(detail)

    repeated = sum(identity.key(episode) in training_tasks for episode in held_out)
    some_are_held_out = repeated < MAX_REPEATED_SHARE * len(held_out)
    if some_are_held_out and len(training_tasks) >= MIN_TASKS:
        unseen = counted(len(set(map(identity.key, held_out)) - training_tasks), "task")
        return passed(f"{detail} {len(held_out)} held-out resets gave {unseen} that training did not.")
    if _state_differs_by_seed(context, training):
        return passed(f"{openings} Behind equal ones the server's state differs by seed, so tasks have hidden state.")
    if not some_are_held_out:
        return warned(
            "No task is really held out",
            f"Nothing is really held out: {repeated} of {len(held_out)} held-out resets gave a training task, as far "
            f"as random play and the server's state show. {detail}",
            FIX,
            held_out[0],
        )
    return warned("Too few tasks", f"{detail} A model can learn so few by heart.", FIX, training[0])


def _ignored_arguments(context: CheckContext) -> str | None:
    """Names two listed tasks, if the first few all go alike whenever their seeds are equal."""
    tasks = context.environment.tasks
    identity = context.identity
    rows = tasks.train_rows[:MAX_COMPARED_TASKS]
    if len(rows) < 2 or not context.seeded or identity.hidden_by_arguments:
        return None
    script = Script(tuple(context.survey.training[0].actions or context.sample[0].actions))
    for seed in TRIAL_SEEDS:
        first, *others = context.play(script, [Start(tasks.task(row, seed), max_turns=SURVEY_TURNS) for row in rows])
        if any(identity.divergence(first, other) is not None for other in others):
            return None
    return f"{arguments_of(first)} and {arguments_of(others[0])}"


def _state_differs_by_seed(context: CheckContext, episodes: list[Episode]) -> bool:
    """Whether `state` is the same for two resets of one seed, and not for two seeds of what looks like one task."""
    identity = context.identity
    first = episodes[0]
    lookalikes = [
        episode
        for episode in episodes
        if identity.key(episode) == identity.key(first) and arguments_of(episode) == arguments_of(first)
    ][:MAX_COMPARED_TASKS]
    with contextlib.suppress(Lost, Rejected, Unreachable):
        states = [_state_after_reset(context, episode) for episode in lookalikes]
        states_again = [_state_after_reset(context, episode) for episode in lookalikes]
        return states == states_again and len(set(states)) > 1
    return False


def _state_after_reset(context: CheckContext, episode: Episode) -> int:
    """A fingerprint of the server's `state` on the episode's task, without noise or ids."""
    pool = context.environment.pool
    session, _ = pool.reset(episode.reset)
    try:
        return context.noise.fingerprint(session.state() or {}, episode.reset.get("seed"), without_ids=True)
    finally:
        pool.release(session, broken=session.closed)


CHECK = CheckDefinition(id="envlab.task_variety", title="Task variety", run=task_variety)
