"""Steps of made-up episodes, in token ids, which every sampler and trainer gets alike. No environment is involved."""

import random
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.gpu.random_model import END
from benchmarks.stock import Played
from envs.core.policy import Start
from envs.core.records import Task
from envs.schema.normalise import normalise
from training.learning.advantages import group_advantages
from training.learning.learner import Row
from training.models.model_shape import read_config
from training.sampling.draws import Draws
from training.sampling.sampler import Choice, Request, Sampler
from training.spec.run_spec import RunSpec

MOVES = {"enum": ["north", "east", "south", "west"]}
CHOICE = {"type": "object", "properties": {"move": MOVES}, "required": ["move"]}
CHOICE_AND_TEXT = {"type": "object", "properties": {"go": MOVES, "as": {"type": "string"}}, "required": ["go", "as"]}


@dataclass(frozen=True)
class Workload:
    """All episodes share a system prompt, and those of a group a task. Their observations are their own."""

    name: str
    schema: dict[str, Any] | None  # None is free text.
    turns: int
    reply_tokens: int  # the most that are chosen in a turn
    system_tokens: int
    task_tokens: int  # the most. Tasks differ in length, so that shapes do not repeat from step to step.
    observation_tokens: int = 0


def play(sampler: Sampler, spec: RunSpec, workload: Workload, step: int) -> Played:
    """Plays the spec's groups. Rewards alternate within each, so that none is tied."""
    rng = random.Random(step)
    vocabulary = ordinary_tokens(spec)
    size = spec.train.group_size
    system = rng.choices(vocabulary, k=workload.system_tokens)
    starts: list[Start] = []
    sequences: list[list[int]] = []
    for group in range(spec.train.tasks_per_step):
        task = rng.choices(vocabulary, k=rng.randint(workload.task_tokens // 2, workload.task_tokens))
        seed = rng.getrandbits(32)
        starts += [Start(Task(), seed, group, member, size) for member in range(size)]
        sequences += [system + task for _ in range(size)]
    prompt_lengths = list(map(len, sequences))

    schema = normalise(workload.schema)[0] if workload.schema else None
    choices: list[list[Choice]] = [[] for _ in starts]
    for turn in range(workload.turns):
        if turn:
            sequences = [ids + rng.choices(vocabulary, k=workload.observation_tokens) for ids in sequences]
        requests = [
            Request(ids, schema, (END,), Draws(start, turn), start.group, workload.reply_tokens)
            for ids, start in zip(sequences, starts, strict=True)
        ]
        for row, completion in enumerate(sampler.sample(requests, spec.train.temperature)):
            sequences[row] = sequences[row] + completion.ids
            choices[row] += completion.choices

    rewards: list[float | None] = [float(start.member % 2) for start in starts]
    groups = [start.group for start in starts]
    rows = list(map(Row, sequences, choices, group_advantages(rewards, groups), groups))
    return Played(rows, prompt_lengths, rewards)


def reply_tokens(played: Played, workload: Workload) -> int:
    """The tokens of all replies, both forced and chosen."""
    observations = (workload.turns - 1) * workload.observation_tokens * len(played.rows)
    return sum(len(row.ids) for row in played.rows) - sum(played.prompt_lengths) - observations


def ordinary_tokens(spec: RunSpec) -> range:
    config = read_config(spec.model)
    return range(END + 1, config.get("text_config", config)["vocab_size"])


def randomise_adapter(model: Any, std: float) -> None:
    """A new adapter changes nothing, and half of its gradient is 0. This one does change the output."""
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=std)
