"""Tries an environment before a run: with the checks, and with a few groups that the untrained model samples."""

import statistics
import time
from collections.abc import Iterator

from pydantic import BaseModel

from envs.core.records import Episode, mean_score
from envs.health import checks
from envs.health.context import CheckContext, PromptView, Workload
from envs.health.report import Health
from envs.play.environment import Environment
from envs.sources.connect import Notify, connect
from training.evaluation.held_out import require_some
from training.evaluation.steps import summarise
from training.learning.credit import add_shaping
from training.models.files import find_model
from training.pipeline.policies import make_policy
from training.pipeline.rollouts import play_groups
from training.spec.run_spec import RunSpec
from training.store.records import Step

PROBED_GROUPS = 4
# Both measured on a CPU, relative to the time in which one group is sampled.
UPDATE_COST = 1.2  # the update on that group
EVALUATION_COST = 0.5  # one held-out episode, or with step credit one turn of it


class ProbedTask(BaseModel):
    """The scores of one group."""

    task: str
    scores: list[float | None]
    mean: float | None


class Probe(BaseModel):
    """What the untrained model did on a few tasks, and how long a whole run would take."""

    sentence: str
    valid_rate: float | None
    tied_share: float | None
    tasks: list[ProbedTask]
    run_seconds: float
    best: Episode


def check(spec: RunSpec) -> Health:
    """Checks whether the spec's environment is sound. Takes real actions in it, and loads no model."""
    *_, health = check_stream(spec)
    return health


def check_stream(
    spec: RunSpec, example: Episode | None = None, notify: Notify = lambda message: None
) -> Iterator[Health]:
    """Yields the health report again after each check."""
    return checks.check(spec, workload(spec), example, notify)


def workload(spec: RunSpec) -> Workload:
    """What the checks need to know of a run. They are in `envs`, which knows no `RunSpec`."""
    train = spec.train
    prompt = spec.prompt
    view = PromptView(
        has_own_goal=bool(prompt.goal or prompt.system),
        setting="prompt.fields" if prompt.template is None else "prompt.template",
        paths=tuple(prompt.paths),
        added=(spec.advisors.field,) if spec.advisors.model else (),
        field_chars=prompt.field_chars,
    )
    return Workload(train.group_size, train.tasks_per_step, train.steps, train.credit == "step", view)


def probe(spec: RunSpec) -> Probe:
    """Samples a few groups with the untrained model, exactly as a run's first step would."""
    train = spec.train.model_copy(update={"tasks_per_step": PROBED_GROUPS})
    small = spec.model_copy(update={"train": train, "model": find_model(spec.model)})
    with connect(small, "a probe with a model") as environment:
        turns = _mean_turns(environment, small)
        horizon = max(1, round(turns))
        policy = make_policy(small.model.name, environment, small, train.temperature)
        began = time.perf_counter()
        episodes = require_some(play_groups(environment, policy, small, 1, horizon, lambda ended: None))
        group_seconds = (time.perf_counter() - began) / PROBED_GROUPS
        add_shaping(episodes, small.reward)
        step = summarise(1, episodes, environment.actions)

    tasks = []
    for start in range(0, len(episodes), train.group_size):
        group = episodes[start : start + train.group_size]
        tasks.append(ProbedTask(task=group[0].task, scores=[each.score for each in group], mean=mean_score(group)))
    run_seconds = _estimate_run_seconds(spec, group_seconds, turns)
    return Probe(
        sentence=_sentence(step, spec.train.steps, run_seconds),
        valid_rate=step.valid_rate,
        tied_share=step.tied_share,
        tasks=tasks,
        run_seconds=run_seconds,
        best=max(episodes, key=lambda episode: (episode.score is not None, episode.score or 0)),
    )


def _mean_turns(environment: Environment, spec: RunSpec) -> float:
    """The mean length of the episodes that the checks would play."""
    context = CheckContext(environment, workload(spec), None, lambda: None)
    return statistics.mean(len(episode.turns) for episode, _ in context.solos)


def _estimate_run_seconds(spec: RunSpec, group_seconds: float, turns: float) -> float:
    training = spec.train.steps * spec.train.tasks_per_step * (1 + UPDATE_COST)
    evaluation = spec.eval.episodes * EVALUATION_COST
    if spec.train.credit == "step":
        evaluation *= turns  # A sampled group was then one turn long, but an evaluation plays whole episodes.
    return group_seconds * (training + 2 * evaluation)  # One evaluation before training, and one after.


def _sentence(step: Step, steps: int, run_seconds: float) -> str:
    tied = PROBED_GROUPS if step.tied_share is None else round(step.tied_share * PROBED_GROUPS)
    outlook = "so there is a gradient" if tied < PROBED_GROUPS else "so a run would start without a gradient"
    minutes = max(1, round(run_seconds / 60))
    return (
        f"{step.valid_rate or 0:.0%} of the model's actions were valid, and {tied} of {PROBED_GROUPS} groups tied, "
        f"{outlook}. A run of {steps} steps would take about {minutes} min."
    )
