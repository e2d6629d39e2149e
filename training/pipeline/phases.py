"""The phases of a run after the check, in order. Any of them may be interrupted and run again.

Modules that import torch are imported where they are needed, so that a run without a model never loads it.
"""

import logging
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from envs.core.errors import EnvlabError
from envs.core.policy import Policy
from envs.core.records import Phase, mean_score
from envs.health.exploits.replay import exploit_policy
from training.evaluation import sameness
from training.evaluation.held_out import baseline_policies, evaluate
from training.evaluation.records import EXPLOIT
from training.evaluation.stored import best_exploit
from training.models import memory
from training.pipeline.check_phase import convert_epochs_to_steps
from training.pipeline.child_training import in_child_process, needs_child_processes, train_in_child_processes
from training.pipeline.policies import PolicyName, local_policy, make_policy
from training.pipeline.run_context import RunContext
from training.pipeline.screening import screen_tasks
from training.pipeline.teacher import successes, teacher_episodes
from training.reports import words
from training.sampling.endpoint import EndpointPolicy
from training.store.database import EpisodeFilter

if TYPE_CHECKING:
    from training.sampling.local_policy import LocalPolicy

logger = logging.getLogger(__name__)

MIN_STEPS_TO_ESTIMATE = 5  # In a shorter run, the trial would be a large part of the time.
LAST_STEPS = 5


def on_eval_backend(evaluation: Callable[[RunContext], None]) -> Callable[[RunContext], None]:
    """The same evaluation, made in a child process if it starts vLLM."""
    return lambda run: in_child_process(run, evaluation) if run.evaluates_with_vllm else evaluation(run)


def evaluate_baselines(run: RunContext) -> None:
    """Evaluates the policies that need no model, for the model's score to be read against."""
    run.monitor.note("Looking for the best policy that ignores the observation.")
    for name, policy in baseline_policies(run.environment, run.spec, run.monitor.poll).items():
        _evaluate(run, policy, "baseline", name)
    if exploit := best_exploit(run.store):
        policy = exploit_policy(exploit, run.environment, _evaluation_size(run), run.monitor.poll)
        _evaluate(run, policy, "baseline", EXPLOIT)


def evaluate_before_training(run: RunContext) -> None:
    spec = run.spec
    run.monitor.note(f"Loading {spec.model.name}. The first time, it is downloaded.")
    logger.info(str(memory.estimate(spec) or "The memory that this model needs cannot be estimated."))
    if spec.train.options:
        from training.learning.config import grpo_config

        grpo_config(spec, str(run.store.checkpoints))  # Raises for a bad value now, and not after the evaluation.
    from training.pipeline.before import recalling

    policy = _load_policy(run, run.store.start if spec.model.adapter else None)
    _estimate_time(run, policy)
    with recalling(policy, run.store):
        _evaluate(run, policy, "before", "first adapter" if spec.model.adapter else "base")


def _estimate_time(run: RunContext, greedy: "LocalPolicy") -> None:
    """Adds the expected time to auto's plan. Groups that search share much, so then the whole first step is tried."""
    from training.pipeline.expected_time import try_groups
    from training.sampling.local_policy import LocalPolicy

    state = run.store.state()
    train = run.spec.train
    if state.plan is None or state.plan.seconds is not None or train.steps < MIN_STEPS_TO_ESTIMATE:
        return
    sampler = greedy.sampler if run.evaluates_with_vllm else None
    policy = LocalPolicy(greedy.model, run.environment, run.spec, train.temperature, sampler)
    groups = train.tasks_per_step if train.search else 1
    trial = try_groups(
        run.environment,
        policy,
        run.spec,
        groups,
        state.noise,
        state.horizon or 1,
        run.monitor.poll,
        state.plan.step_tokens,
    )
    run.store.update(plan=state.plan.model_copy(update={"seconds": trial.run_seconds}))
    logger.info(words.expected_time(trial.run_seconds))
    if needed := memory.estimate(run.spec, step=trial.step):
        logger.info(f"{needed} That is for steps like the first, of about {trial.step.tokens:,.0f} distinct tokens.")


def collect_teacher_episodes(run: RunContext) -> None:
    episodes = teacher_episodes(run.environment, run.spec, run.monitor.counter(run.spec.sft.episodes))
    run.log(episodes, "teacher", "teacher")
    logger.info(f"{len(successes(episodes, run.spec))} of the teacher's {len(episodes)} episodes are kept.")


def train_with_sft(run: RunContext) -> None:
    """Fine-tunes on the teacher's successes, and evaluates the result, so that its gain is not credited to GRPO."""
    if not run.store.sft.exists():
        from training.pipeline.warm_start import imitate

        episodes = list(run.store.episodes(EpisodeFilter(phase="teacher")))
        imitate(run, successes(episodes, run.spec))
    run.monitor.show(phase="sft_evaluation")
    on_eval_backend(evaluate_after_sft)(run)


def evaluate_after_sft(run: RunContext) -> None:
    _evaluate(run, _load_policy(run, run.store.sft), "during", "sft")


def screen_training_tasks(run: RunContext) -> None:
    """Finds the tasks of `train.leave_out`, with the policy that GRPO starts from, sampling as it will there."""
    run.monitor.note("Loading the policy.")
    memory.release()
    policy = local_policy(run.environment, run.spec, run.store.first_adapter(), run.spec.train.temperature)
    screen_tasks(run, policy)
    if run.spec.train.epochs:
        convert_epochs_to_steps(run, run.spec.train.epochs)


def train_with_grpo(run: RunContext) -> None:
    """Runs the training loop, and keeps its last checkpoint's adapter as the run's."""
    run.monitor.note("Preparing the trainer.")
    memory.release()
    if run.final_step not in run.store.checkpoint_steps():
        if needs_child_processes(run.spec):
            train_in_child_processes(run)
        else:
            from training.pipeline.loop import train

            train(run.environment, run.store, run.monitor)
    run.store.copy_adapter(run.store.checkpoint(run.final_step), run.store.adapter)


def evaluate_after_training(run: RunContext) -> None:
    """Evaluates the saved adapter on a freshly loaded base model, so that what is measured is what the user gets."""
    run.monitor.note("Loading the policy.")
    sameness.require_same_environment(run.environment, run.store, run.monitor.poll)
    policy = _load_policy(run, run.store.adapter)
    _evaluate(run, policy, "after", "trained", run.final_step)
    if _sampling_may_do_better(run):
        policy.temperature = run.spec.train.temperature
        _evaluate(run, policy, "sampled", "trained, sampled", run.final_step)


def _sampling_may_do_better(run: RunContext) -> bool:
    """Whether training, which samples, ended above the greedy score. Greedy play may loop where sampling escapes."""
    greedy = run.store.state().held_out.get(run.final_step)
    rewards = [step.reward for step in run.store.steps()[-LAST_STEPS:] if step.reward is not None]
    if run.spec.eval.temperature or greedy is None or not rewards:
        return False
    return statistics.fmean(rewards) > greedy


def evaluate_named_policy(run: RunContext) -> None:
    """Evaluates the POLICY of `envlab eval`."""
    assert run.policy is not None
    run.monitor.note("Loading the policy.")
    policy: Policy
    if run.evaluates_with_vllm:
        policy = _load_policy(run, PolicyName(run.policy).adapter(run.spec))
    else:
        policy = make_policy(run.policy, run.environment, run.spec, run.spec.eval.temperature, run.monitor.poll)
    _evaluate(run, policy, "after", run.policy)
    if isinstance(policy, EndpointPolicy):
        run.store.update(cautions=list(dict.fromkeys([*run.store.state().cautions, *policy.cautions])))


def _load_policy(run: RunContext, adapter: Path | None) -> "LocalPolicy":
    memory.release()
    if not run.evaluates_with_vllm:
        return local_policy(run.environment, run.spec, adapter, run.spec.eval.temperature)
    from training.pipeline.vllm_replica import load_checked_replica
    from training.sampling.local_policy import LocalPolicy
    from training.sampling.vllm_client import VllmError

    try:
        replica = load_checked_replica(run.spec, adapter)
    except VllmError as error:
        raise EnvlabError(f"{error} See worker.log. Or start a new run with `eval.backend` transformers.") from error
    return LocalPolicy(replica.model, run.environment, run.spec, run.spec.eval.temperature, replica.sampler)


def _evaluation_size(run: RunContext) -> int:
    return run.spec.eval.episodes * run.spec.eval.tries


def _evaluate(run: RunContext, policy: Policy, phase: Phase, name: str, step: int = 0) -> None:
    """Plays the held-out tasks, and logs the episodes under the phase and the policy's name."""
    episodes = evaluate(run.environment, policy, run.spec, run.monitor.counter(_evaluation_size(run)))
    run.log(episodes, phase, name, step)
    if name == "blind":
        run.store.update(blind=str(policy))
    mean = mean_score(episodes)
    if phase in ("before", "after"):
        run.store.log_held_out(step, mean)
    shown = "none" if mean is None else f"{mean:.3f}"
    logger.info(f"Held-out mean score of {name}: {shown}")
