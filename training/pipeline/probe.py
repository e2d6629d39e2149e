"""Tries an environment before a run: with the checks, and with a few groups that the untrained model samples."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from envs.core.records import Episode, mean_score
from envs.core.seeds import derive
from envs.health import checks
from envs.health.context import PromptView, Workload
from envs.health.report import Health
from envs.sources.connect import Notify, connect
from training.evaluation.steps import summarise
from training.models.files import find_model
from training.pipeline.planning.plan import as_planned, make_plan, with_plan
from training.pipeline.policies import PolicyName, local_policy
from training.spec.run_spec import RunSpec
from training.store.home import home
from training.store.records import Step

PROBED_GROUPS = 4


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
    return Workload(
        group_size=train.group_size,
        tasks_per_step=train.tasks_per_step,
        steps=train.steps,
        single_turns=train.credit == "step",
        prompt=view,
        success=spec.eval.success,
        exploits_file=exploits_file(spec),
    )


def exploits_file(spec: RunSpec) -> Path:
    """The user's file, or else the one that the home keeps for this environment."""
    if spec.check.exploits:
        return Path(os.path.expanduser(spec.check.exploits))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    return home() / ".exploits" / f"{derive(spec.env.source, spec.env.data):x}.json"


def probe(spec: RunSpec) -> Probe:
    """Samples a few groups with the untrained model, exactly as a run's first step would."""
    from training.pipeline.expected_time import try_groups  # It imports torch.

    spec = spec.model_copy(update={"model": find_model(spec.model)})
    with connect(spec, "a probe with a model") as connected:
        *_, health = checks.examine(connected, workload(spec), cheap=True)
        if spec.train.credit == "auto":
            spec = with_plan(spec, make_plan(connected, spec, health, lambda ended: None))
        environment = as_planned(connected, spec)
        train = spec.train
        policy = local_policy(environment, spec, PolicyName(spec.model.name).adapter(spec), train.temperature)
        trial = try_groups(
            environment, policy, spec, PROBED_GROUPS, health.noise, health.longest_episode, lambda ended: None
        )
        episodes = trial.episodes
        step = summarise(1, episodes, environment.actions, trial.with_targets)

    tasks = []
    for start in range(0, len(episodes), train.group_size):
        group = episodes[start : start + train.group_size]
        tasks.append(ProbedTask(task=group[0].task, scores=[each.score for each in group], mean=mean_score(group)))
    run_seconds = trial.run_seconds
    return Probe(
        sentence=_sentence(step, spec.train.steps, run_seconds),
        valid_rate=step.valid_rate,
        tied_share=step.tied_share,
        tasks=tasks,
        run_seconds=run_seconds,
        best=max(episodes, key=lambda episode: (episode.score is not None, episode.score or 0)),
    )


def _sentence(step: Step, steps: int, run_seconds: float) -> str:
    tied = PROBED_GROUPS if step.tied_share is None else round(step.tied_share * PROBED_GROUPS)
    outlook = "so there is a gradient" if tied < PROBED_GROUPS else "so a run would start without a gradient"
    minutes = max(1, round(run_seconds / 60))
    return (
        f"{step.valid_rate or 0:.0%} of the model's actions were valid, and {tied} of {PROBED_GROUPS} groups tied, "
        f"{outlook}. A run of {steps} steps would take about {minutes} min."
    )
