"""The train phase: wires the environment, the sampler, the trainer and the run's folder together."""

import gc
import shutil
import statistics
import time
from collections import deque
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import GRPOConfig

from envs.connect.environment import Environment
from envs.errors import Outage
from envs.records import Episode, mean_score
from training.evaluation.held_out import evaluate, require_some
from training.evaluation.steps import summarise
from training.policies.loading import load_model, load_tokenizer
from training.policies.local import LocalPolicy
from training.runs.database import EpisodeFilter
from training.runs.monitor import Monitor, Stopped, say
from training.runs.store import RunStore
from training.spec import RunSpec
from training.trainers.grpo import Batch, TreeGRPOTrainer
from training.trainers.rollouts import play_groups, training_rewards
from training.trainers.scoring import Row


def with_adapter(model: Any, spec: RunSpec) -> Any:
    set_seed(spec.seed)
    rank = spec.model.lora_rank
    return get_peft_model(
        model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    )


def grpo_config(spec: RunSpec, output_dir: str) -> GRPOConfig:
    train = spec.train
    return GRPOConfig(
        output_dir=output_dir,
        seed=spec.seed,
        max_steps=train.steps,
        per_device_train_batch_size=train.tasks_per_step * train.group_size,
        num_generations=train.group_size,
        temperature=train.temperature,
        learning_rate=train.learning_rate,
        lr_scheduler_type="linear",
        # The first step of a warm-up has a rate of 0, which a very short run cannot spare.
        warmup_steps=min(3, train.steps // 10),
        loss_type="dapo",
        disable_dropout=True,
        router_aux_loss_coef=0.0,
        bf16=False,  # The weights are loaded in their final type, so sampler and trainer round alike.
        use_cpu=not torch.cuda.is_available(),
        activation_checkpointing=False,
        pad_to_multiple_of=None,
        ignore_data_skip=True,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )


def train(environment: Environment, spec: RunSpec, store: RunStore, monitor: Monitor) -> None:
    """Trains from the last whole checkpoint, and leaves the adapter in the run's folder."""
    _Session(environment, spec, store, monitor).train()
    gc.collect()  # The trainer's cycles hold a model, and the evaluation is about to load another.


class _Session(TrainerCallback):
    def __init__(self, environment: Environment, spec: RunSpec, store: RunStore, monitor: Monitor) -> None:
        self.environment, self.spec, self.store, self.monitor = environment, spec, store, monitor
        self.state = store.state()
        tokenizer, self.model = load_tokenizer(spec.model), with_adapter(load_model(spec.model), spec)
        self.policy = LocalPolicy(self.model, tokenizer, environment, spec, spec.train.temperature)
        self.trainer = TreeGRPOTrainer(
            self.policy.network,
            self._collect,
            grpo_config(spec, str(store.checkpoints)),
            spec.train.exploration,
            spec.train.batch_tokens,
            processing_class=tokenizer,
            callbacks=[self],
        )
        self.trainer.remove_callback(PrinterCallback)
        self.episodes: list[Episode] = []
        self.began = 0.0
        self.recent_seconds: deque[float] = deque(maxlen=20)

    def train(self) -> None:
        store, steps = self.store, self.spec.train.steps
        done = max(store.checkpoint_steps(), default=0)
        store.rewind(done)
        self.monitor.show(done=done, total=steps, note="")
        if done < steps:
            try:
                self.trainer.train(resume_from_checkpoint=str(store.checkpoint(done)) if done else None)
            except (Stopped, Outage):
                # Both arise while episodes are played, when the weights are those of the last whole step.
                self._checkpoint(self.trainer.state.global_step)
                raise
        draft = store.adapter.with_name(".adapter")
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(store.adapter, ignore_errors=True)
        draft.mkdir()
        for file in store.checkpoint(steps).glob("adapter_*"):
            shutil.copy(file, draft)
        draft.rename(store.adapter)

    def _collect(self, step: int) -> Batch:
        self.monitor.poll(now=True)
        every = self.spec.eval.every
        if every and step > 1 and (step - 1) % every == 0 and step - 1 not in self.store.state().held_out:
            self._evaluate(step - 1)
        self.began = time.perf_counter()
        played = play_groups(self.environment, self.policy, self.spec, step, self.state.horizon or 1, self.monitor.poll)
        self.policy.cache.clear()
        self.episodes = require_some(played)
        rows = [Row.of(episode, self.policy.template.end_of_turn) for episode in played]
        return Batch(rows, training_rewards(played, self.spec))

    def _evaluate(self, step: int) -> None:
        self.monitor.note(f"Evaluating after step {step}.")
        self.policy.temperature = self.spec.eval.temperature
        episodes = evaluate(self.environment, self.policy, self.spec, self.monitor.poll)
        self.policy.temperature = self.spec.train.temperature
        self.policy.cache.clear()
        labelled = [e.model_copy(update={"phase": "during", "step": step, "policy": f"step {step}"}) for e in episodes]
        self.store.log(labelled, replacing=EpisodeFilter(phase="during", step=step))
        self.store.log_held_out(step, mean_score(episodes))

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" not in logs:
            return
        batch, number, train = self.trainer.batch, state.global_step, self.spec.train
        for episode, advantage in zip(self.episodes, batch.advantages, strict=True):
            episode.phase, episode.step, episode.policy = "train", number, "training"
            episode.advantage = None if episode.score is None else advantage
        step = summarise(number, self.episodes, batch.rewards, self.environment.actions)
        step.entropy = batch.entropy_sum / max(1, sum(len(row.choices) for row in batch.rows))
        step.logprob_gap, step.loss = batch.logprob_gap, logs["loss"]
        self.store.log(self.episodes)
        step.seconds = time.perf_counter() - self.began
        self.store.log([], step)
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
