"""The train phase, in the process that owns it: wires the environment, the learner and the run's folder together."""

import functools
import statistics
import time
from collections import deque
from typing import Any

from transformers import TrainerCallback

from envs.play.environment import Environment
from envs.core.errors import EnvlabError
from envs.core.records import Episode, mean_score
from training.evaluation.held_out import evaluate, require_some
from training.evaluation.steps import Step, summarise
from training.models.memory import is_out_of_memory
from training.models.loading import load_tokenizer
from training.sampling.local_policy import LocalPolicy
from training.store.database import EpisodeFilter
from training.store.monitor import Monitor, Stopped, keep_safe, say
from training.store.run_store import RunStore
from training.store.trackers import Trackers
from training.spec.run_spec import RunSpec
from training.learning.grpo import Batch
from training.learning.learner import Learner, load_learner
from training.pipeline.rollouts import play_groups, replace_tied, training_rewards
from training.learning.scoring import Row


class Session(TrainerCallback):
    def __init__(
        self, environment: Environment, spec: RunSpec, store: RunStore, monitor: Monitor, processes: int = 1
    ) -> None:
        self.environment, self.spec, self.store, self.monitor = environment, spec, store, monitor
        self.state = store.state()
        tokenizer, model = load_tokenizer(spec.model), load_learner(spec, store.first_adapter())
        self.policy = LocalPolicy(model, tokenizer, environment, spec, spec.train.temperature)
        self.policy.writer = self.learner = Learner(
            spec, self.policy.own, tokenizer, store.checkpoints, processes, self._play
        )
        self.trainer = self.learner.trainer
        self.trainer.add_callback(self)
        self.episodes: list[Episode] = []
        self.replaced: list[Episode] = []
        self.step = Step(step=0)
        self.began, self.is_stepping = 0.0, False
        self.recent_seconds: deque[float] = deque(maxlen=20)

    def train(self) -> None:
        """From the last whole checkpoint to the last step."""
        store, done = self.store, max(self.store.checkpoint_steps(), default=0)
        store.rewind(done)
        self.monitor.show(done=done, total=self.spec.train.steps, note="")
        with Trackers(self.spec, store, done) as self.trackers:
            try:
                self.trainer.train(resume_from_checkpoint=str(store.checkpoint(done)) if done else None)
            except (MemoryError, RuntimeError) as error:
                # Unless the optimiser was at work, the weights are still those of the last whole step.
                if is_out_of_memory(error) and not self.is_stepping and self.learner.processes == 1:
                    self._checkpoint(self.trainer.state.global_step)
                raise
        if self.learner.processes > 1:
            self.learner.require_same_weights()

    def _play(self, step: int) -> Batch:
        try:
            return self._batch(step)
        except (Stopped, EnvlabError):
            self._checkpoint(step - 1)
            self.learner.dismiss()
            raise

    def _batch(self, step: int) -> Batch:
        self.monitor.poll(now=True)
        every = self.spec.eval.every
        if every and step > 1 and (step - 1) % every == 0 and step - 1 not in self.store.state().held_out:
            self._evaluate(step - 1)
        self.began = time.perf_counter()
        environment, spec, horizon = self.environment, self.spec, self.state.horizon or 1
        play = functools.partial(play_groups, environment, self.policy, spec, step, horizon, self.monitor.poll)
        self.episodes = require_some(play())
        rewards = training_rewards(self.episodes, spec)
        # Replacing favours tasks of middling difficulty, so the step's figures are those from before it.
        self.step = summarise(step, self.episodes, rewards, environment.actions)
        self.replaced = replace_tied(self.episodes, rewards, spec, play)
        return Batch([Row.of(episode, self.policy.template.end_of_turn) for episode in self.episodes], rewards)

    def _evaluate(self, step: int) -> None:
        """With the model's own writer, as before and after training."""
        self.monitor.note(f"Evaluating after step {step}.")
        self.policy.temperature, self.policy.writer = self.spec.eval.temperature, self.policy.own
        episodes = evaluate(self.environment, self.policy, self.spec, self.monitor.poll)
        self.policy.temperature, self.policy.writer = self.spec.train.temperature, self.learner
        self.policy.own.cache.clear()
        labelled = [e.model_copy(update={"phase": "during", "step": step, "policy": f"step {step}"}) for e in episodes]
        self.store.log(labelled, replacing=EpisodeFilter(phase="during", step=step))
        self.store.log_held_out(step, mean_score(episodes))
        self.trackers.log(step, {"held_out": mean_score(episodes)})

    def on_pre_optimizer_step(self, *arguments: Any, **kwargs: Any) -> None:
        self.is_stepping = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" not in logs:
            return
        batch, number, train = self.trainer.batch, state.global_step, self.spec.train
        self.is_stepping = False
        played, step = self.episodes + self.replaced, self.step
        for episode, advantage in zip(played, batch.advantages + [0.0] * len(self.replaced), strict=True):
            episode.phase, episode.step, episode.policy = "train", number, "training"
            episode.advantage = None if episode.score is None else advantage
        step.entropy, step.logprob_gap, step.loss = batch.entropy, batch.logprob_gap, logs["loss"]
        self.store.log(played)
        step.seconds = time.perf_counter() - self.began
        self.store.log([], step)
        self.trackers.log_step(step)
        if number % train.checkpoint_every == 0 or number == train.steps:
            self._checkpoint(number)
        self.recent_seconds.append(step.seconds)
        left = statistics.fmean(self.recent_seconds) * (train.steps - number) + self.state.seconds.get("before", 0)
        self.monitor.show(done=number, note="", seconds_left=left)
        reward = "none" if step.reward is None else f"{step.reward:.3f}"
        say(f"Step {number}/{train.steps}: reward {reward}, tied {step.tied_share or 0:.0%}, {step.seconds:.1f} s")

    def _checkpoint(self, step: int) -> None:
        if step and step not in self.store.checkpoint_steps():
            self.trainer.save_checkpoint()
            self.store.seal_checkpoint(step, self.spec.train.keep_checkpoints)
            keep_safe(self.store)
