"""Screening: the policy that GRPO starts from tries each training task, and `train.leave_out` drops some of them.

What is screened is a row of the list of tasks. Training draws a new seed for a row each time, and so does each try
here. No held-out task is played, and their list stays as it is.
"""

import logging
from collections import Counter
from dataclasses import replace

from envs.core.errors import EnvlabError
from envs.core.policy import Policy, Start
from envs.core.records import canonical
from envs.core.scoring import is_success
from envs.core.seeds import FIRST_HELD_OUT_SEED, derive
from envs.core.tasks import Arguments
from envs.play.environment import Environment
from envs.play.episode import play
from training.evaluation.held_out import require_some
from training.evaluation.stored import threshold_before_training
from training.pipeline.run_context import RunContext, labelled
from training.store.database import EpisodeFilter
from training.store.records import Screening
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

PHASE = EpisodeFilter(phase="screen")
BATCH_EPISODES = 256  # They are logged together, so a resume plays at most so many again.


def require_list_of_tasks(environment: Environment) -> None:
    if len(_distinct_rows(environment)) == 1:
        raise EnvlabError(
            "`train.leave_out` needs a list of tasks. Here training tasks differ only by their seed, and no seed is "
            'drawn twice. List ten or more in `env.tasks`, each as in {"seed": 1}, or set `train.replace_tied`, '
            "which replaces a tied group during training."
        )


def screen_tasks(run: RunContext, policy: Policy) -> None:
    """Plays the tries, and records which tasks training leaves out. Raises if that would be all of them."""
    threshold = threshold_before_training(run.store)
    if threshold is None:
        raise EnvlabError(
            "`train.leave_out` needs to know when a task is solved, and the scores do not show what a success earns. "
            "Start a new run with `eval.success` set."
        )
    rows = _distinct_rows(run.environment)
    _play_remaining_tries(run, policy, rows)

    train = run.spec.train
    solved: Counter[int] = Counter()
    failed: Counter[int] = Counter()
    for episode in run.store.episodes(PHASE):
        if episode.score is not None:  # An unscored try is neither, and so its task stays.
            outcomes = solved if is_success(episode, threshold) else failed
            outcomes[episode.group] += 1
    always = {number for number, count in solved.items() if count == train.screen_tries}
    never = {number for number, count in failed.items() if count == train.screen_tries}
    left_out = {"always_solved": always, "never_solved": never, "both": always | never}[train.leave_out]

    found = (
        f"Of {len(rows):,} training tasks, {len(always):,} were solved in all {train.screen_tries} tries "
        f"and {len(never):,} in none (solved: a score of {threshold:g} or more)."
    )
    if len(left_out) == len(rows):
        raise EnvlabError(
            f"{found} `train.leave_out` would leave none to train on. "
            "Start a new run without it, or with another `eval.success` or more `train.screen_tries`."
        )
    screening = Screening(
        sentence=f"{found} Training leaves out {len(left_out):,}, and keeps {len(rows) - len(left_out):,}.",
        tasks=len(rows),
        tries=train.screen_tries,
        always_solved=len(always),
        never_solved=len(never),
        left_out=sorted(left_out),
    )
    run.store.update(screening=screening)
    logger.info(screening.sentence)


def with_kept_tasks(environment: Environment, store: RunStore) -> Environment:
    """The environment as GRPO sees it: without the training tasks that screening has left out."""
    screening = store.state().screening
    if screening is None:
        return environment
    rows = _distinct_rows(environment)
    return replace(environment, tasks=environment.tasks.without([rows[number] for number in screening.left_out]))


def _distinct_rows(environment: Environment) -> list[Arguments]:
    """A row's place in this list is its number, and the group of its tries."""
    return list({canonical(row): row for row in environment.tasks.train_rows}.values())


def _play_remaining_tries(run: RunContext, policy: Policy, rows: list[Arguments]) -> None:
    """Plays and logs whole batches, beginning after the last that was logged."""
    tries = run.spec.train.screen_tries
    rows_per_batch = max(1, BATCH_EPISODES // tries)
    logged = run.store.page(PHASE, size=0).total
    progress = run.monitor.counter(len(rows) * tries - logged)
    played = 0

    def watch(ended: int) -> None:
        progress(played + ended)

    for first in range(logged // tries, len(rows), rows_per_batch):
        starts = []
        for number, row in enumerate(rows[first : first + rows_per_batch], first):
            for attempt in range(tries):
                seed = derive("screening", run.spec.seed, number, attempt)
                task = run.environment.tasks.task(row, seed % FIRST_HELD_OUT_SEED)
                starts.append(Start(task, seed=seed, group=number))
        episodes = play(run.environment, policy, starts, watch)
        if any(episode.end_reason == "lost" for episode in episodes):
            require_some(episodes)  # An outage stops the run, so that a resume plays this batch again.
        run.store.log(labelled(episodes, "screen", "starting policy", 0))
        played += len(starts)
