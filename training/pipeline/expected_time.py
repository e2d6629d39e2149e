"""How long a run will take, from a trial of its first step with the untrained model."""

import time
from dataclasses import dataclass

from envs.core.noise import Noise
from envs.core.records import Episode
from envs.play.environment import Environment
from envs.play.lockstep import Watch
from training.evaluation.held_out import require_some
from training.learning.credit import add_shaping
from training.models.footprint import StepSize
from training.models.prefix_tree import PrefixTree
from training.pipeline.crediting import Crediting
from training.pipeline.rollouts import play_groups
from training.sampling.local_policy import LocalPolicy
from training.spec.run_spec import RunSpec

# Both measured on a CPU, relative to the time in which one group is sampled.
UPDATE_COST = 1.2  # the update on that group
EVALUATION_COST = 0.5  # one held-out episode, or with step credit one turn of it


@dataclass(frozen=True)
class Trial:
    episodes: list[Episode]  # with their shaping
    with_targets: set[int]  # the groups in which search found something to learn
    run_seconds: float  # of training and both evaluations
    step: StepSize  # what a whole step is expected to hold


def try_groups(
    environment: Environment,
    policy: LocalPolicy,
    spec: RunSpec,
    groups: int,
    noise: Noise,
    turns: int,
    watch: Watch,
    step_tokens: int = 0,
) -> Trial:
    """Plays the first `groups` groups of the run's first step. `turns` is how long an episode usually is.

    An untrained model may repeat one action, and so visit few states. `step_tokens` is what a step has once it varies.
    """
    train = spec.train
    began = time.perf_counter()
    episodes = require_some(play_groups(environment, policy, spec, 1, turns, watch, range(groups)))
    sampled = time.perf_counter()
    add_shaping(episodes, spec.reward)
    credit = Crediting(environment, policy, spec, noise)(episodes, 1, watch)
    search_seconds = time.perf_counter() - sampled

    evaluation = spec.eval.episodes * spec.eval.tries * EVALUATION_COST
    if train.credit == "step":
        evaluation *= turns  # A sampled group was then one turn long, but an evaluation plays whole episodes.
    in_groups = train.steps * train.tasks_per_step * (1 + UPDATE_COST) + 2 * evaluation
    if train.leave_out != "none":
        screening = len(environment.tasks.train_rows) * train.screen_tries / train.group_size
        in_groups += screening * turns if train.credit == "step" else screening
    tokens_per_group = max(1, len(PrefixTree.of([row.inputs for row in credit.rows]))) / groups
    growth = max(1.0, step_tokens / train.tasks_per_step / tokens_per_group)
    run_seconds = in_groups * growth * (sampled - began) / groups + train.steps * search_seconds
    step = StepSize(
        episodes=train.tasks_per_step * train.group_size,
        context=max((len(row.ids) for row in credit.rows), default=1),
        tokens=train.tasks_per_step * tokens_per_group * growth,
    )
    return Trial(episodes, {target.group for target in credit.targets}, run_seconds, step)
