"""How each default of episode credit matters, over several seeds.

Usage: python -m benchmarks.recipes [NAME]... Runs are cut to a third of their length, so that slow learning shows.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from benchmarks.trial import print_table, source_of, trial
from envs.core.records import mean_score
from envs.play.pool import MAX_SESSIONS
from training import make_spec
from training.evaluation.held_out import evaluate
from training.pipeline.loop import train
from training.pipeline.replica import load_replica
from training.prompts.grammar import Grammar
from training.sampling.local_policy import LocalPolicy
from training.store.monitor import Monitor

SEEDS = (100, 101, 102)  # Not those that the results report.
LINEAR = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
EVERY_SPELLING = "every spelling of a choice"
VARIANTS: dict[str, dict[str, Any]] = {
    "the defaults": {},
    "a third of the learning rate": {"train.learning_rate": 2e-4},
    "three times the learning rate": {"train.learning_rate": 1.8e-3},
    "a constant learning rate": {"train.options.lr_scheduler_type": "constant_with_warmup"},
    "advantages not scaled": {"train.options.scale_rewards": "none"},
    "no exploration": {"train.exploration": 0},
    "an entropy bonus of 0.2 in its place": {"train.exploration": 0, "train.options.entropy_coef": 0.2},
    "no exploration, tied groups replaced": {"train.exploration": 0, "train.replace_tied": 1},
    EVERY_SPELLING: {},
    "LoRA on the upper half": {"model.lora_targets": [f"{n}.{name}" for n in range(15, 30) for name in LINEAR]},
}


def every_spelling(grammar: Grammar, text: bytes, ids: list[int]) -> dict[int, bytes]:
    return dict.fromkeys(ids, b"")


def learn(settings: dict[str, Any]) -> tuple[float, float]:
    """The greedy held-out score, and the seconds of training."""
    with trial(settings) as (environment, store):
        spec = store.spec()
        replica = load_replica(spec, None, None, store.checkpoints)
        began = time.perf_counter()
        train(environment, store, Monitor(store), replica)
        seconds = time.perf_counter() - began
        greedy = LocalPolicy(replica.model, environment, spec, temperature=0)
        return mean_score(evaluate(environment, greedy, spec, lambda ended: None)) or 0.0, seconds


def rows(source: str) -> Iterator[list[str]]:
    common = {
        "env.source": source,
        "train.credit": "episode",
        "train.steps": make_spec({"env.source": source}).train.steps // 3,
    }
    for name, settings in VARIANTS.items():
        unmerged = mock.patch.object(Grammar, "_one_spelling_each", every_spelling)
        with unmerged if name == EVERY_SPELLING else contextlib.nullcontext():
            scores, seconds = zip(*(learn(common | settings | {"seed": seed}) for seed in SEEDS), strict=True)
        each = ", ".join(f"{score:.2f}" for score in scores)
        yield [name, f"{statistics.fmean(scores):.2f}", each, f"{statistics.fmean(seconds):.0f}"]


if __name__ == "__main__":
    for environment in sys.argv[1:] or ("shop", "table"):
        with source_of(environment, MAX_SESSIONS) as served:
            print_table([f"`{environment}` with", "Mean", "Seeds", "Seconds"], rows(served))
