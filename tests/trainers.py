"""envlab's learner and TRL's own trainer on the same rows, with no environment behind them."""

import copy
import gc
import os
from types import SimpleNamespace
from unittest import mock

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration

from benchmarks.plain_loss import flat, plain_log_probabilities, relative_error  # noqa: F401 - for the tests
from envs.core.policy import Start
from envs.core.records import Task
from envs.schema.normalise import normalise
from tests.models import random_model
from training import make_spec
from training.learning.advantages import advantage_scale, group_advantages
from training.learning.grpo import GrpoLearner
from training.learning.learner import Row
from training.learning.processes import Processes
from training.models.loading import with_new_adapter
from training.models.path_choice import choose_path
from training.sampling.draws import Draws
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Request
from training.spec.run_spec import ModelSpec

gc.freeze()  # Every training run collects garbage, and need not search the libraries for it.

GROUP_SIZE = 3  # A mean of three is inexact in binary.
MAX_TOKENS = 8
END = 2
SMALL_VOCABULARY = 12  # So that replies share prefixes, and some end before the limit.
LEARNING_RATE = 0.05
# Clipping would hide a gradient of the wrong size, and Adam would amplify rounding error between steps.
OPTIMISER = {"max_grad_norm": 0.0, "optim": "sgd", "lr_scheduler_type": "constant"}


def adapted_model(**changes):
    """A random model with an adapter that changes its output."""
    model = with_new_adapter(random_model(**changes), ModelSpec(), 0)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    return model


class Gradients(TrainerCallback):
    """Keeps each step's gradient as one vector."""

    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.steps.append(flat(weight.grad for weight in model.parameters() if weight.requires_grad))


class WatchedLearner(GrpoLearner):
    """Keeps each step's gradient as one vector, and the micro-batches that had a backward pass."""

    def __init__(self, model, spec, folder):
        super().__init__(model.network, model.tokenizer, spec, folder, Processes())
        self.gradients = []
        self.batches = []
        optimiser_step = self.trl.optimiser_step

        def watched_step():
            weights = self.network.model.parameters()
            self.gradients.append(flat(weight.grad for weight in weights if weight.requires_grad))
            optimiser_step()

        self.trl.optimiser_step = watched_step

    def _loss(self, batch, *arguments):
        self.batches.append(batch)
        return super()._loss(batch, *arguments)


class TreeRun:
    """Trains a learner on rows that its own sampler writes, and pays `rewards` at every step.

    `rollouts` holds each step's rows in the form of TRL's `rollout_func`, with masks that do not come from `Row`.
    """

    def __init__(
        self, tokenizer, folder, rewards, settings=None, options=None, turns=1, schema=None, model=None, fast=True
    ):
        self.tokenizer = tokenizer
        self.folder = str(folder)
        self.rewards = rewards
        self.options = OPTIMISER | (options or {})
        self.turns = turns
        self.schema = normalise(schema)[0] if schema else None
        defaults = {
            "env.source": "unused",
            "actions.max_tokens": 32 if schema else MAX_TOKENS,
            "actions.string_tokens": 4,
            "model.gradient_checkpointing": False,
            "train.backend": "transformers",
            "train.steps": 1,
            "train.group_size": GROUP_SIZE,
            "train.tasks_per_step": len(rewards) // GROUP_SIZE,
            "train.learning_rate": LEARNING_RATE,
            "train.exploration": 0,
            "train.options": self.options,
        }
        self.spec = make_spec(defaults, settings or {})
        if model is None:
            model = adapted_model() if schema else adapted_model(vocab_size=SMALL_VOCABULARY)
        self.initial_model = copy.deepcopy(model)
        choose_path(fast).prepare_adapters(model)
        self.model = LocalModel(model, tokenizer, self.spec, fast)
        self.learner = WatchedLearner(self.model, self.spec, folder)
        self.rollouts = []

    def train(self):
        self.sampler = LocalSampler(self.model, self.learner.activations)
        for step in range(1, self.spec.train.steps + 1):
            self.rows = self.sample_rows(step)
            self.metrics = self.learner.update(self.rows)
            self.sampler.sync()
        return self

    def sample_rows(self, step):
        """Rows end after different numbers of turns, and a made-up observation stands between two replies."""
        starts = [
            Start(Task(), seed=100 * step + group, group=group, member=member, group_size=GROUP_SIZE)
            for group in range(len(self.rewards) // GROUP_SIZE)
            for member in range(GROUP_SIZE)
        ]
        prompts = [[1, 5, 6, 7] + [3 + start.group] * (1 + start.group) for start in starts]
        completions = [[] for _ in starts]
        masks = [[] for _ in starts]
        choices = [[] for _ in starts]
        for turn in range(self.turns):
            playing = [row for row in range(len(starts)) if turn <= row % self.turns]
            for row in playing:
                observation = [8, 9 + row % 2, 4] if turn else []
                completions[row] += observation
                masks[row] += [0] * len(observation)
            requests = [
                Request(prompts[row] + completions[row], self.schema, (END,), Draws(starts[row], turn))
                for row in playing
            ]
            for row, reply in zip(playing, self.sampler.sample(requests, self.spec.train.temperature), strict=True):
                completions[row] += reply.ids
                masks[row] += [1] * len(reply.ids)
                choices[row] += reply.choices
        self.rollouts.append({"prompt_ids": prompts, "completion_ids": completions, "env_mask": masks})
        groups = [start.group for start in starts]
        advantages = group_advantages(self.rewards, groups, advantage_scale(self.spec))
        return [
            Row(prompts[row] + ids, choices[row], advantages[row], groups[row], is_truncated=ids[-1] != END)
            for row, ids in enumerate(completions)
        ]


@mock.patch.dict(os.environ, TRL_EXPERIMENTAL_SILENCE="1")  # TRL warns that `rollout_func` is experimental.
def stock_gradients(model, tokenizer, folder, rollouts, rewards, group_size, **options):
    """The gradient of each step of an unmodified `GRPOTrainer`, which takes each of `rollouts` as one batch."""
    config = GRPOConfig(
        output_dir=str(folder),
        max_steps=len(rollouts),
        per_device_train_batch_size=len(rewards),
        num_generations=group_size,
        max_completion_length=MAX_TOKENS,
        learning_rate=LEARNING_RATE,
        bf16=False,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
        **OPTIMISER | options,
    )
    gradients = Gradients()
    GRPOTrainer(
        model=model,
        args=config,
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"prompt": [""] * len(rewards) * len(rollouts)}),
        rollout_func=lambda prompts, trainer: rollouts[trainer.state.global_step] | {"logprobs": None},
        reward_funcs=lambda **columns: rewards,
        callbacks=[gradients],
    ).train()
    return gradients.steps


def server_generation(generate):
    """TRL's `VLLMGeneration` in server mode, with `generate` standing in for the server's client."""
    generation = object.__new__(VLLMGeneration)
    vars(generation).update(
        dict.fromkeys(["top_p", "top_k", "min_p", "repetition_penalty", "max_completion_length", "logprobs"], 1),
        temperature=1.0,
        generation_kwargs={},
        mode="server",
        accelerator=SimpleNamespace(is_main_process=True, process_index=0, num_processes=1),
        vllm_client=SimpleNamespace(generate=generate),
        structured_outputs_regex=None,
        return_sampling_mask=False,
    )
    return generation


def sampled_request(schema, seed, max_tokens):
    return Request([5, 6, 7], schema, (2,), Draws(Start(Task({}), seed=seed), 0), max_tokens=max_tokens)


@torch.no_grad()
def largest_log_prob_gap(model, requests, completions, temperature):
    """Between what a sampler gave for a choice, and what the model gives over the same allowed tokens."""
    gaps = []
    for request, completion in zip(requests, completions, strict=True):
        ids = request.context + completion.ids
        hidden = model.network.hidden([ids], [[choice.position - 1 for choice in completion.choices]])
        for state, choice in zip(hidden, completion.choices, strict=True):
            table, tokens = model.network.log_probs(state[None], [choice.allowed], temperature)
            token = ids[choice.position]
            gaps.append(abs(table[0, tokens.index(token) if tokens else token].item() - choice.log_prob))
    return max(gaps)
