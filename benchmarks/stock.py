"""Stock `GRPOTrainer` on the tasks and prompts that envlab gets.

SmolLM2 has no tool calls, so episodes go through `rollout_func`, as in TRL's own OpenEnv examples. Sampling is the
trainer's own, and so is all of the update.
"""

import functools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from datasets import Dataset
from llguidance import LLMatcher
from transformers import LogitsProcessor, LogitsProcessorList, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from envs.core.records import Episode
from envs.play.environment import Environment
from training.learning.config import shared_options
from training.learning.credit import credit_episodes
from training.learning.learner import Row
from training.models.loading import load_model, load_tokenizer, with_new_adapter
from training.pipeline.rollouts import play_step
from training.prompts.grammar import Allowed, Grammars
from training.sampling.local_model import LocalModel
from training.sampling.local_policy import LocalPolicy
from training.sampling.sampler import Choice, Completion, Request
from training.spec.run_spec import RunSpec
from training.store.run_store import RunStore

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")


class Constrained(LogitsProcessor):
    def __init__(self, grammars: Grammars, requests: Sequence[Request]) -> None:
        self.matchers: list[LLMatcher] = [grammars.compiled(r.schema or {}).matcher.deep_copy() for r in requests]
        self.has_begun = False

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for matcher, token in zip(self.matchers, ids[:, -1].tolist(), strict=True):
            if self.has_begun and not matcher.is_stopped():
                matcher.consume_token(token)
        self.has_begun = True
        masks = [Allowed(bits=matcher.compute_bitmask()).mask(scores.shape[1]) for matcher in self.matchers]
        return scores.masked_fill(torch.from_numpy(~np.stack(masks)).to(scores.device), -torch.inf)


class Played(NamedTuple):
    """The episodes of one step, with those of a group next to each other."""

    rows: list[Row]
    prompt_lengths: list[int]
    rewards: list[float | None]


class StockTrainer(TrainerCallback, ABC):
    """A `Sampler` for `play` to use. `options` are TRL's. Those that only cost time on a CPU are off."""

    def __init__(self, spec: RunSpec, output: Path, rows_at_once: int, **options: Any) -> None:
        self.spec = spec
        tokenizer = load_tokenizer(spec.model)
        self.model = with_new_adapter(load_model(spec.model, fast=False), spec.model, spec.seed)
        self.local_model = LocalModel(self.model, tokenizer, spec, fast=False)
        self.generate = self.model.generate
        self.seconds: list[float] = []
        config = GRPOConfig(
            output_dir=str(output),
            max_steps=spec.train.steps,
            num_generations=spec.train.group_size,
            per_device_train_batch_size=rows_at_once,
            gradient_accumulation_steps=spec.train.tasks_per_step * spec.train.group_size // rows_at_once,
            max_completion_length=spec.actions.max_tokens,
            learning_rate=spec.train.learning_rate,
            **shared_options(spec) | {"pad_to_multiple_of": None, "disable_dropout": True} | options,
        )
        self.trainer = GRPOTrainer(
            self.model,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": [""] * spec.train.steps * spec.train.tasks_per_step}),
            processing_class=tokenizer,
            rollout_func=self.rollout,
            reward_funcs=self.reward,
            callbacks=[self],
        )

    @abstractmethod
    def play(self, step: int) -> Played:
        """Plays the groups of a step, of which the first is 1."""

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """Stock TRL shares nothing between sampling and the update."""

    def release(self) -> None:
        """Stock TRL keeps no cache between calls."""

    def sync(self) -> None:
        """It samples with the weights that it trains."""

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        self.model.generate = self.generate
        if constrained := requests[0].schema is not None:
            processors = LogitsProcessorList([Constrained(self.local_model.grammars, requests)])
            self.model.generate = functools.partial(self.generate, logits_processor=processors)
        replies, *_ = self.trainer._generate_single_turn([request.context for request in requests], None, {}, 1)
        written = []
        for request, ids in zip(requests, replies, strict=True):
            has_ended = ids[-1] in request.end_tokens
            choices = [Choice(len(request.context) + place, Allowed(), 0.0) for place in range(len(ids))]
            written.append(Completion(ids[:-1] if constrained and has_ended else ids, choices, not has_ended))
        return written

    def rollout(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        self.began = time.perf_counter()
        self.played = self.play(trainer.state.global_step + 1)
        batch: dict[str, Any] = {"prompt_ids": [], "completion_ids": [], "env_mask": [], "logprobs": None}
        for row, start in zip(self.played.rows, self.played.prompt_lengths, strict=True):
            chosen = {choice.position for choice in row.choices}
            batch["prompt_ids"].append(row.ids[:start])
            batch["completion_ids"].append(row.ids[start:])
            batch["env_mask"].append([int(position in chosen) for position in range(start, len(row.ids))])
        return batch

    def reward(self, **columns: Any) -> list[float | None]:
        return self.played.rewards

    def on_step_end(self, *arguments: Any, **kwargs: Any) -> None:
        self.seconds.append(time.perf_counter() - self.began)


class Stock(StockTrainer):
    """Trains on an environment."""

    def __init__(self, environment: Environment, store: RunStore, rows_at_once: int, **options: Any) -> None:
        super().__init__(store.spec(), store.checkpoints, rows_at_once, **options)
        self.environment = environment
        self.horizon = store.state().horizon or 1
        self.policy = LocalPolicy(self.local_model, environment, self.spec, self.spec.train.temperature, sampler=self)
        self.episodes: list[Episode] = []

    def play(self, step: int) -> Played:
        episodes = play_step(self.environment, self.policy, self.spec, step, self.horizon, lambda ended: None).episodes
        self.episodes += episodes
        return Played(
            credit_episodes(episodes),
            [len(episode.turns[0].sample.context) for episode in episodes],
            [episode.training_reward for episode in episodes],
        )
