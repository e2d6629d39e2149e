"""The training loop: play, credit, update, sync, log."""

import logging
import statistics
import time
from collections import deque

from envs.core.errors import EnvlabError
from envs.core.records import mean_score
from envs.play.environment import Environment
from training.evaluation import hacking
from training.evaluation.held_out import evaluate
from training.evaluation.steps import summarise
from training.learning.learner import Metrics
from training.learning.search.regret import Regret, has_mastered
from training.models.memory import is_out_of_memory
from training.pipeline.crediting import Credit, Crediting
from training.pipeline.replica import Replica, load_replica
from training.pipeline.rollouts import Rollouts, play_step
from training.pipeline.run_context import labelled
from training.pipeline.screening import with_kept_tasks
from training.sampling.local_policy import LocalPolicy
from training.store import storage
from training.store.database import EpisodeFilter
from training.store.monitor import Monitor, Stopped
from training.store.run_store import RunStore
from training.store.trackers import Trackers

logger = logging.getLogger(__name__)

STEPS_IN_ESTIMATE = 20


def train(environment: Environment, store: RunStore, monitor: Monitor, replica: Replica | None = None) -> None:
    """Runs the train phase, from the last whole checkpoint to the last step."""
    spec = store.spec()
    environment = with_kept_tasks(environment, store)
    replica = replica or load_replica(spec, store.first_adapter(), store.last_checkpoint(), store.checkpoints)
    sampler = replica.sampler
    learner = replica.learner
    policy = LocalPolicy(replica.model, environment, spec, spec.train.temperature, sampler)
    horizon = store.state().horizon or 1
    crediting = Crediting(environment, policy, spec, store.state().noise, store.last_checkpoint())

    with Trackers(spec, store, learner.step) as trackers:
        log = StepLog(environment, store, monitor, trackers, replica, crediting)
        try:
            for step in range(learner.step + 1, spec.train.steps + 1):
                log.begin(step)
                rollouts = play_step(environment, policy, spec, step, horizon, monitor.poll)
                credit = crediting(rollouts.episodes, step, monitor.poll)
                if log.is_time_to_end(credit.regret):
                    log.end_early()
                    return
                sampler.release()
                metrics = learner.update(credit.rows, credit.targets)
                sampler.sync()
                log.end(step, rollouts, credit, metrics)
        except Exception as error:
            # Under DDP, memory may have run out inside a collective, where a save could hang.
            ran_out_alone = is_out_of_memory(error) and not spec.train.accelerate_config
            if isinstance(error, Stopped | EnvlabError) or ran_out_alone:
                log.checkpoint()
            raise


class StepLog:
    """All that goes into the run's folder around a step: its episodes and metrics, evaluations, and checkpoints."""

    def __init__(
        self,
        environment: Environment,
        store: RunStore,
        monitor: Monitor,
        trackers: Trackers,
        replica: Replica,
        crediting: Crediting,
    ) -> None:
        self.environment = environment
        self.store = store
        self.monitor = monitor
        self.trackers = trackers
        self.replica = replica
        self.crediting = crediting
        self.spec = store.spec()
        self.health = store.health()
        self.last_step = replica.learner.step
        self.began = time.perf_counter()
        self.recent_seconds: deque[float] = deque(maxlen=STEPS_IN_ESTIMATE)
        self.evaluation_seconds = store.state().seconds.get("before", 0)
        store.rewind(self.last_step)
        self.regrets = [step.regret for step in store.steps()]
        monitor.show(done=self.last_step, total=self.spec.train.steps, note="")

    def begin(self, step: int) -> None:
        """Raises `Stopped` if the user has asked for that, and makes the evaluation that `eval.every` calls for.

        That is done here and not in `end`, so that a resume makes up for one that was interrupted.
        """
        self.monitor.poll()
        done = step - 1
        every = self.spec.eval.every
        is_due = every > 0 and done > 0 and done % every == 0
        if is_due and done not in self.store.state().held_out:
            self._evaluate(done)
        self.began = time.perf_counter()

    def end(self, step: int, rollouts: Rollouts, credit: Credit, metrics: Metrics) -> None:
        """Logs the step's episodes and metrics, and saves a checkpoint if one is due."""
        train = self.spec.train
        # Replacing tied groups favours tasks of middling difficulty, so the metrics are those of the first draw.
        summary = summarise(
            step, rollouts.first_draw, self.environment.actions, {target.group for target in credit.targets}
        )
        hacking.name_sequences(rollouts.episodes + rollouts.replaced, self.environment.actions, self.health)
        hacking.add_signs(summary, rollouts.first_draw, self.health.good_play if self.health else None)
        summary.targets = len(credit.targets)
        summary.regret = credit.regret.mean
        self.regrets.append(summary.regret)
        summary.loss = metrics.loss
        summary.entropy = metrics.entropy
        summary.logprob_gap = metrics.logprob_gap
        self.store.log(labelled(rollouts.episodes + rollouts.replaced, "train", "training", step))
        summary.seconds = time.perf_counter() - self.began
        self.store.log([], summary)
        self.last_step = step
        self.trackers.log_step(summary)
        if step % train.checkpoint_every == 0 or step == train.steps:
            self.checkpoint()

        self.recent_seconds.append(summary.seconds)
        seconds_left = statistics.fmean(self.recent_seconds) * (train.steps - step) + self.evaluation_seconds
        self.monitor.show(done=step, note="", seconds_left=seconds_left)
        reward = "none" if summary.reward is None else f"{summary.reward:.3f}"
        logger.info(
            f"Step {step}/{train.steps}: reward {reward}, tied {summary.tied_share or 0:.0%}, {summary.seconds:.1f} s"
        )

    def is_time_to_end(self, regret: Regret) -> bool:
        train = self.spec.train
        return train.stop_early and has_mastered(self.regrets, regret, train.tasks_per_step)

    def end_early(self) -> None:
        """Keeps the weights that have just played so well. One more update could only unsettle them."""
        self.checkpoint()
        self.store.update(final_step=self.last_step)
        logger.info(f"Training ends after step {self.last_step}: the model plays as well as search can.")

    def checkpoint(self) -> None:
        """Saves the weights, if they are those of the last logged step and are not saved yet."""
        step = self.last_step
        if step and step == self.replica.learner.step and step not in self.store.checkpoint_steps():
            self.replica.learner.save_checkpoint()
            self.crediting.save(self.store.checkpoint(step), step)
            self.store.complete_checkpoint(step, self.spec.train.keep_checkpoints)
            storage.back_up(self.store)

    def _evaluate(self, step: int) -> None:
        """Plays the held-out tasks with the same backend as before and after training."""
        self.monitor.note(f"Evaluating after step {step}.")
        sampler = self.replica.sampler if self.spec.eval.backend == "vllm" else None
        policy = LocalPolicy(self.replica.model, self.environment, self.spec, self.spec.eval.temperature, sampler)
        episodes = evaluate(self.environment, policy, self.spec, self.monitor.poll)
        replacing = EpisodeFilter(phase="during", step=step)
        self.store.log(labelled(episodes, "during", f"step {step}", step), replacing=replacing)
        self.store.log_held_out(step, mean_score(episodes))
        self.trackers.log(step, {"held_out": mean_score(episodes)})
