"""A run's first phase: connects to the environment, checks it, and on a resume makes sure that it is the same one."""

import logging
import math
from dataclasses import replace

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from envs.core.scoring import Floors
from envs.health.checks import examine
from envs.health.exploits.hunt import CHECK_ID
from envs.health.report import Health
from training.evaluation import sameness
from training.pipeline.planning.plan import as_planned, make_plan, with_plan
from training.pipeline.policies import PolicyName
from training.pipeline.probe import workload
from training.pipeline.prompt_drift import prompt_change
from training.pipeline.run_context import RunContext
from training.pipeline.screening import require_list_of_tasks, with_kept_tasks
from training.prompts.formats import make_format
from training.reports import words
from training.spec.settings import changed
from training.store.database import EpisodeFilter

logger = logging.getLogger(__name__)

# The phases whose evaluations the final one is compared with.
REFERENCE_PHASES = ("baseline", "before", "sft")


def check_environment(run: RunContext) -> None:
    """Raises `EnvlabError` if the run should not go on."""
    is_resumed = run.is_finished("check")
    run.connect()
    if is_resumed:
        sameness.require_same_environment(run.environment, run.store, run.monitor.poll)

    run.monitor.note("Checking the environment.")
    planned = replace(workload(run.spec), is_starting=run.policy is None and not is_resumed)
    for health in examine(run.environment, planned, cheap=True, watch=run.monitor.poll):
        if health.progress:
            run.monitor.show(note=health.progress)
    if not is_resumed:
        _record_health(run, health)
    if not is_resumed or not run.store.probes():  # A run from an older envlab has no probes.
        _record_probes(run, health)
    _log_findings(health)

    if run.policy is None:
        _require_trainable(run, health)
        if run.spec.train.credit == "auto":
            _plan(run, health)
        if run.spec.train.epochs:
            convert_epochs_to_steps(run, run.spec.train.epochs)
    elif health.blocker and health.blocker.id == "envlab.prompt":  # The only fault that rules out an evaluation too.
        raise EnvlabError(health.blocker.detail)
    _account_for_prompt_changes(run, health.probes)  # Only now, since the plan may have changed the prompt.


def _record_health(run: RunContext, health: Health) -> None:
    run.store.update(
        health=health,
        action_schema=run.environment.actions.original,
        goal=run.environment.goal,
        reward_meanings=run.environment.reward_meanings,
        shown_field=run.environment.shown_field,
        guesses=run.environment.actions.guesses,
        seeded=bool(health.seeded),
        horizon=health.longest_episode,
    )
    # A resume replays these. An exploit's episode may live on what an earlier one left, and so stays out.
    run.log([check.episode for check in health.checks if check.episode and check.id != CHECK_ID], "check", "random")


def _record_probes(run: RunContext, health: Health) -> None:
    """Stores what a resume needs to recognise the environment, and to score unfinished episodes alike."""
    run.store.log_probes(health.probes, health.noise)
    run.store.update(tasks_digest=sameness.tasks_digest(run.environment))
    run.environment.floors = Floors().including(health.probes, run.spec.reward)


def _log_findings(health: Health) -> None:
    for assumption in health.assumptions:
        logger.info(f"assumed: {assumption.detail}")
    for check in health.checks:
        if check.status in ("warn", "fail"):
            logger.warning(f"{check.status}: {check.detail}")


def _account_for_prompt_changes(run: RunContext, probes: list[Episode]) -> None:
    """Adds a caution if the prompt is not the one that an adapter was trained with, or that this run began with."""
    state = run.store.state()
    cautions = state.cautions
    finished = state.finished

    adapter = run.policy or run.spec.model.adapter
    adapters_run = PolicyName(adapter).run if adapter else None
    if adapters_run:
        change = prompt_change(adapters_run, run.environment, run.spec, probes)
        if change:
            cautions.append(f"The prompt has changed since the run {adapters_run.id} trained this adapter: {change}.")

    change = prompt_change(run.store, run.environment, run.spec, probes)
    if change:
        cautions.append(f"The prompt has changed since this run began: {change}. Both evaluations use the new one.")
    if change or _held_out_tasks_have_changed(run):
        # The evaluations so far cannot be compared with those to come, so they are made again.
        finished = [phase for phase in finished if phase not in REFERENCE_PHASES]
    run.store.update(finished=finished, cautions=list(dict.fromkeys(cautions)))


def _held_out_tasks_have_changed(run: RunContext) -> bool:
    tasks = run.environment.tasks.held_out(run.spec.eval.episodes, run.spec.eval.skip)
    now = [task.name for task in tasks for _ in range(run.spec.eval.tries)]
    earlier = [episode.task for episode in run.store.episodes(EpisodeFilter(phase="baseline", policy="random"))]
    return bool(earlier) and earlier != now


def _require_trainable(run: RunContext, health: Health) -> None:
    if health.blocker and not run.spec.train.force:
        raise EnvlabError(f"{health.blocker.detail} {health.blocker.fix} To train anyway, set `train.force`.")
    if run.spec.train.credit == "step" and not health.seeded:
        raise EnvlabError(
            "Step credit replays actions to restore a state, and this environment does not reproduce an "
            "episode from its seed. Make it honour `seed`, or set `train.credit` to episode."
        )
    if run.spec.train.leave_out != "none":
        require_list_of_tasks(run.environment)
    make_format(run.environment.actions)  # Raises if `actions.format` cannot express the action schema.


def _plan(run: RunContext, health: Health) -> None:
    """Makes auto's choices the run's settings, so that a resume has them too."""
    run.monitor.note("Measuring the environment, to choose how to train.")
    plan = make_plan(run.environment, run.spec, health, run.monitor.poll)
    for chosen in plan.chosen:
        logger.info(f"chose: {words.chosen(chosen)}")
    run.spec = with_plan(run.spec, plan)
    run.environment = as_planned(run.environment, run.spec)
    run.store.update(plan=plan)
    run.store.save_spec(run.spec, run.store.provenance())


def convert_epochs_to_steps(run: RunContext, epochs: float) -> None:
    """Sets `train.steps`, now that the number of tasks is known."""
    tasks = len(with_kept_tasks(run.environment, run.store).tasks.train_rows)
    tasks_per_step = run.spec.train.tasks_per_step
    if tasks < tasks_per_step:
        raise EnvlabError(f"`train.epochs` needs a list of tasks, and {tasks} do not fill a step. Use `train.steps`.")
    run.spec = changed(run.spec, {"train.steps": math.ceil(epochs * tasks / tasks_per_step)})
    run.store.save_spec(run.spec, run.store.provenance())
