"""Stock `GRPOTrainer` on the tasks and prompts that envlab gets.

SmolLM2 has no tool calls, so episodes go through `rollout_func`, as in TRL's own OpenEnv examples. Sampling is the
trainer's own, and so is all of the update.
"""

import functools
import os
import time
from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from llguidance import LLMatcher
from transformers import LogitsProcessor, LogitsProcessorList, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from envs.core.records import Episode
from envs.play.environment import Environment
from training.learning.config import shared_options
from training.learning.credit import credit_episodes
from training.models.loading import load_model, load_tokenizer, with_new_adapter
from training.pipeline.rollouts import play_step
from training.prompts.grammar import Allowed, Grammars
from training.sampling.local_model import LocalModel
from training.sampling.local_policy import LocalPolicy
from training.sampling.sampler import Choice, Completion, Request
from training.store.run_store import RunStore

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")


class Constrained(LogitsProcessor):
    def __init__(self, grammars: Grammars, requests: Sequence[Request]) -> None:
        self.matchers: list[LLMatcher] = [grammars.compiled(r.schema or {}).matcher.deep_copy() for r in requests]
        self.has_begun = False

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for matcher, row, own in zip(self.matchers, ids, scores, strict=True):
            if self.has_begun and not matcher.is_stopped():
                matcher.consume_token(int(row[-1]))
            own[torch.from_numpy(~Allowed(bits=matcher.compute_bitmask()).mask(len(own)))] = -torch.inf
        self.has_begun = True
        return scores


class Stock(TrainerCallback):
    """`options` are TRL's. Those that only cost time on a CPU are off."""

    def __init__(self, environment: Environment, store: RunStore, rows_at_once: int, **options: Any) -> None:
        spec = self.spec = store.spec()
        self.environment, self.horizon = environment, store.state().horizon or 1
        tokenizer = load_tokenizer(spec.model)
        self.model = with_new_adapter(load_model(spec.model, store_in_16_bits=False), spec.model, spec.seed)
        model = LocalModel(self.model, tokenizer, spec)
        self.policy = LocalPolicy(model, environment, spec, spec.train.temperature, sampler=self)
        self.generate = self.model.generate
        self.model.set_attn_implementation("sdpa")
        self.seconds: list[float] = []
        self.episodes: list[Episode] = []
        config = GRPOConfig(
            output_dir=str(store.checkpoints),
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

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """Stock TRL shares nothing between sampling and the update."""

    def release(self) -> None:
        """Stock TRL keeps no cache between calls."""

    def sync(self) -> None:
        """It samples with the weights that it trains."""

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        if constrained := requests[0].schema is not None:
            processors = LogitsProcessorList([Constrained(self.policy.model.grammars, requests)])
            self.model.generate = functools.partial(self.generate, logits_processor=processors)
        replies, *_ = self.trainer._generate_single_turn([request.context for request in requests], None, {}, 1)
        written = []
        for request, ids in zip(requests, replies, strict=True):
            has_ended = ids[-1] in request.end_tokens
            choices = [Choice(len(request.context) + place, Allowed(), 0.0) for place in range(len(ids))]
            written.append(Completion(ids[:-1] if constrained and has_ended else ids, choices, not has_ended))
        return written

    def rollout(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        step, self.began = trainer.state.global_step + 1, time.perf_counter()
        self.played = play_step(
            self.environment, self.policy, self.spec, step, self.horizon, lambda ended: None
        ).episodes
        self.episodes += self.played
        batch: dict[str, Any] = {"prompt_ids": [], "completion_ids": [], "env_mask": [], "logprobs": None}
        for episode, row in zip(self.played, credit_episodes(self.played), strict=True):
            start = len(episode.turns[0].sample.context)
            chosen = {choice.position for choice in row.choices}
            batch["prompt_ids"].append(row.ids[:start])
            batch["completion_ids"].append(row.ids[start:])
            batch["env_mask"].append([int(position in chosen) for position in range(start, len(row.ids))])
        return batch

    def reward(self, **columns: Any) -> list[float | None]:
        return [episode.training_reward for episode in self.played]

    def on_step_end(self, *arguments: Any, **kwargs: Any) -> None:
        self.seconds.append(time.perf_counter() - self.began)
