"""The sampler on each kind of architecture, beside transformers' `generate` on the same batch.

Usage: python -m benchmarks.sampling

The models have random weights, and the prompts are random tokens. Times are CPU seconds.
"""

import random
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.trial import print_table
from envs.core.policy import Start
from envs.core.records import Task
from training import make_spec
from training.models.loading import load_tokenizer
from training.sampling.draws import Draws
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Request

PROMPTS = 4
GROUP_SIZE = 8
PROMPT_TOKENS = 200
REPLY_TOKENS = 32
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 12,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 49152,
}
MAMBA = {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 3, "mamba_n_heads": 8, "mamba_d_state": 64}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Gemma 3, within its window": ("gemma3_text", {"sliding_window": 512}),
    "Gemma 3, past its window": ("gemma3_text", {"sliding_window": 128}),
    "Qwen3.5": ("qwen3_5_text", {"linear_num_key_heads": 2, "linear_num_value_heads": 4}),
    "Granite 4 with Mamba": ("granitemoehybrid", MAMBA | {"num_local_experts": 0, "shared_intermediate_size": 1024}),
}


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def result(name: str) -> list[str]:
    model_type, options = MODELS[name]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SIZES | options)).eval()
    spec = make_spec({"preset": "cpu"})
    sampler = LocalSampler(LocalModel(model, load_tokenizer(spec.model), spec))
    rng = random.Random(0)
    requests = [
        Request(prompt, None, (), Draws(Start(Task(), seed=group * GROUP_SIZE + member), 0), group, REPLY_TOKENS)
        for group, prompt in enumerate(rng.choices(range(100, 40_000), k=PROMPT_TOKENS) for _ in range(PROMPTS))
        for member in range(GROUP_SIZE)
    ]
    sampler.batch_cache  # noqa: B018 - its trial is made once in a run, and is not timed
    read: list[int] = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: read.append(inputs[0].numel()))
    own = cpu_seconds(lambda: sampler.sample(requests, 1.0))
    tokens = sum(read)

    batch = torch.tensor([request.context for request in requests])
    lengths = {"min_new_tokens": REPLY_TOKENS, "max_new_tokens": REPLY_TOKENS}
    stock = cpu_seconds(lambda: model.generate(batch, do_sample=True, top_k=0, **lengths))
    return [name, f"{tokens:,}", f"{own:.1f}", f"{sum(read) - tokens:,}", f"{stock:.1f}", f"{stock / own:.1f}"]


if __name__ == "__main__":
    print_table(["Model", "Tokens read", "Seconds", "`generate`'s tokens", "Its seconds", "Ratio"], map(result, MODELS))
