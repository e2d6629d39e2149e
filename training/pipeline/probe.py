"""Judges an environment for a run: by the checks, and by a few groups that a model samples."""

import statistics
import time
from collections.abc import Iterator

from pydantic import BaseModel

from envs.core.records import Episode, mean_score
from envs.health import checks
from envs.health.context import CheckContext, PromptView, Workload
from envs.health.report import Health
from envs.sources.connect import Notify, connect
from training.evaluation.held_out import require_some
from training.evaluation.steps import summarise
from training.learning.credit import add_shaping
from training.models.files import find_model
from training.pipeline.policies import make_policy
from training.pipeline.rollouts import play_groups
from training.spec.run_spec import RunSpec

PROBED_GROUPS = 4
# Measured on a CPU: an update costs about 1.2 times its sampling, and an evaluation's turn half a group's.
UPDATE_COST = 1.2
EVALUATION_TURN_COST = 0.5


class ProbedTask(BaseModel):
    task: str
    scores: list[float | None]
    mean: float | None


class Probe(BaseModel):
    sentence: str
    valid_rate: float | None
    tied_share: float | None
    tasks: list[ProbedTask]
    run_seconds: float
    best: Episode


def workload(spec: RunSpec) -> Workload:
    train, prompt = spec.train, spec.prompt
    view = PromptView(
        has_own_goal=bool(prompt.goal or prompt.system),
        setting="prompt.fields" if prompt.template is None else "prompt.template",
        paths=tuple(prompt.paths),
        added=(spec.advisors.field,) if spec.advisors.model else (),
        field_chars=prompt.field_chars,
    )
    return Workload(train.group_size, train.tasks_per_step, train.steps, train.credit == "step", view)


def check_stream(
    spec: RunSpec, example: Episode | None = None, notify: Notify = lambda message: None
) -> Iterator[Health]:
    """The health report, as it grows by one check at a time."""
    return checks.check(spec, workload(spec), example, notify)


def check(spec: RunSpec) -> Health:
    """Whether the spec's environment is sound. Takes real actions in it, and loads no model."""
    *_, health = check_stream(spec)
    return health


def probe(spec: RunSpec) -> Probe:
    """Samples a few groups with the untrained model, exactly as a run's first step would."""
    few = spec.train.model_copy(update={"tasks_per_step": PROBED_GROUPS})
    small = spec.model_copy(update={"train": few, "model": find_model(spec.model)})
    with connect(small, "a probe with a model") as environment:
        solos = [episode for episode, _ in CheckContext(environment, workload(small), None, lambda: None).solos]
        turns = statistics.mean(len(episode.turns) for episode in solos)
        policy = make_policy(small.model.name, environment, small, spec.train.temperature)
        began = time.perf_counter()
        episodes = require_some(play_groups(environment, policy, small, 1, max(1, round(turns)), lambda ended: None))
        group_seconds = (time.perf_counter() - began) / PROBED_GROUPS
        add_shaping(episodes, small.reward)
        step = summarise(1, episodes, environment.actions)
    groups = [episodes[start : start + few.group_size] for start in range(0, len(episodes), few.group_size)]
    evaluated = 2 * spec.eval.episodes * EVALUATION_TURN_COST * (turns if few.credit == "step" else 1)
    seconds = group_seconds * (spec.train.steps * spec.train.tasks_per_step * (1 + UPDATE_COST) + evaluated)
    untied = round((1 - (1 if step.tied_share is None else step.tied_share)) * PROBED_GROUPS)
    outlook = "so there is a gradient" if untied else "so a run would start without a gradient"
    return Probe(
        sentence=f"{step.valid_rate or 0:.0%} of the model's actions were valid, and {PROBED_GROUPS - untied} of "
        f"{PROBED_GROUPS} groups tied, {outlook}. A run of {spec.train.steps} steps would take about "
        f"{max(1, round(seconds / 60))} min.",
        valid_rate=step.valid_rate,
        tied_share=step.tied_share,
        tasks=[ProbedTask(task=g[0].task, scores=[e.score for e in g], mean=mean_score(g)) for g in groups],
        run_seconds=seconds,
        best=max(episodes, key=lambda episode: (episode.score is not None, episode.score or 0)),
    )
