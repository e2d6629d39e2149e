"""The peak memory of training on a CPU, beside the estimate, at several shapes of model and step.

Usage: python -m benchmarks.memory [CASE]...

Each case samples and learns for two steps in a process of its own, on random weights. Its prompts are random tokens.
"""

import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.contender import peak_resident_bytes
from benchmarks.trial import print_table
from envs.core.policy import Start
from envs.core.records import Task
from training import make_spec
from training.models.footprint import StepSize
from training.models.memory import GB, estimate
from training.spec.run_spec import RunSpec

STEPS = 2
REPLY_TOKENS = 4
SMALL = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 12, "vocab_size": 49152}
# A cache of 96 KB a token, for few operations.
WIDE_CACHE = SMALL | {"intermediate_size": 256, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
SMOLLM2_135M = SMALL | {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
GEMMA = SMALL | {"vocab_size": 262_208, "sliding_window": 256, "head_dim": 64}
HYBRID = SMALL | {"head_dim": 64, "num_attention_heads": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
MAMBA = SMALL | {
    "num_attention_heads": 4,
    "layer_types": ["mamba", "mamba", "mamba", "attention"] * 3,
    "mamba_n_heads": 8,
    "mamba_d_state": 64,
    "num_local_experts": 0,
}
EXPERTS = SMALL | {"num_attention_heads": 4, "num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 256}


class Case(NamedTuple):
    model_type: str
    sizes: dict[str, Any]
    prompts: int
    prompt_tokens: int
    settings: dict[str, Any] | None = None


CHECKPOINTING = {"model.gradient_checkpointing": True}
CASES = {
    "SmolLM2-135M, short": Case("llama", SMOLLM2_135M, 4, 100),
    "SmolLM2-135M, long": Case("llama", SMOLLM2_135M, 1, 2000),
    "SmolLM2-135M, dropout": Case("llama", SMOLLM2_135M, 3, 500, {"model.lora_dropout": 0.05}),
    "Qwen3, wide cache": Case("qwen3", WIDE_CACHE, 32, 400, CHECKPOINTING),
    "Qwen3, in waves": Case("qwen3", WIDE_CACHE, 32, 400, CHECKPOINTING | {"train.cache_gigabytes": 0.3}),
    "Gemma 3, past its window": Case("gemma3_text", GEMMA, 2, 700),
    "Qwen3.5, hybrid": Case("qwen3_5_text", HYBRID, 2, 700),
    "Granite 4 with Mamba": Case("granitemoehybrid", MAMBA, 3, 400),
    "Qwen3, experts": Case("qwen3_moe", EXPERTS, 4, 600),
}


def save_model(case: Case, folder: str) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from training.models.loading import load_tokenizer

    config = AutoConfig.for_model(case.model_type, tie_word_embeddings=True, **case.sizes)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    load_tokenizer(make_spec({"preset": "cpu"}).model).save_pretrained(folder)


def train(case: Case, spec: RunSpec, folder: str) -> tuple[StepSize, int]:
    """Returns the size of a step, and the peak."""
    from training.learning.learner import Row
    from training.models.prefix_tree import PrefixTree
    from training.pipeline.replica import load_replica
    from training.sampling.draws import Draws
    from training.sampling.sampler import Request

    replica = load_replica(spec, None, None, Path(folder))
    rng = random.Random(0)
    for _ in range(STEPS):
        prompts = [rng.choices(range(100, 40_000), k=case.prompt_tokens) for _ in range(case.prompts)]
        requests = [
            Request(prompt, None, (), Draws(Start(Task(), seed=rng.getrandbits(30)), 0), group, REPLY_TOKENS)
            for group, prompt in enumerate(prompts)
            for _ in range(spec.train.group_size)
        ]
        completions = replica.sampler.sample(requests, 1.0)
        rows = [
            Row(request.context + completion.ids, completion.choices, rng.gauss(), request.group)
            for request, completion in zip(requests, completions, strict=True)
        ]
        replica.sampler.release()
        replica.learner.update(rows)
        replica.sampler.sync()
    tokens = len(PrefixTree.of([row.inputs for row in rows]))
    return StepSize(len(rows), case.prompt_tokens + REPLY_TOKENS, tokens), peak_resident_bytes()


def result(name: str) -> list[str]:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"train.tasks_per_step": case.prompts, "train.group_size": 2, "train.credit": "episode"}
        spec = make_spec({"preset": "cpu", "model.name": folder}, sizes, case.settings or {})
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process:
            fresh_process.submit(save_model, case, folder).result()
            step, peak = fresh_process.submit(train, case, spec, folder).result()
        found = estimate(spec, step=step)
    assert found is not None
    figures = [f"{peak / GB:.2f}", f"{found.needed / GB:.2f}", f"{found.needed / peak - 1:+.0%}"]
    return [name, f"{step.episodes} × {step.context:,}", f"{step.tokens:,}", *figures]


if __name__ == "__main__":
    header = ["Case", "Sequences × tokens", "Distinct tokens", "Peak, GB", "Estimate, GB", "Error"]
    print_table(header, map(result, sys.argv[1:] or CASES))
