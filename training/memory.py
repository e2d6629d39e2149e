"""How much memory a run will need, estimated from the model's config before anything is loaded."""

import gc
import json
import sys
from dataclasses import dataclass
from typing import Any

import psutil

from training.policies.hub import config_path
from training.presets import gpu_bytes, installed
from training.spec import RunSpec

GB = 2**30
LIBRARIES = 0.8 * GB
WAYS_OUT = (
    "Lower `train.batch_tokens`, set `model.gradient_checkpointing`, lower `vllm.memory_share`, "
    "set `model.precision` to 4bit, or choose a smaller `model.name`."
)


@dataclass(frozen=True)
class Estimate:
    needed: float
    available: float
    where: str

    def __str__(self) -> str:
        return f"The run needs about {self.needed / GB:.1f} GB of the {self.available / GB:.0f} GB of {self.where}."


def uses_vllm(spec: RunSpec) -> bool:
    if spec.train.backend == "auto":
        return bool(spec.vllm.server_url) or (gpu_bytes() > 0 and installed("vllm"))
    return spec.train.backend == "vllm"


def estimate(spec: RunSpec) -> Estimate | None:
    """For full batches. None for a model whose config is not of the usual shape."""
    try:
        config: Any = json.loads(config_path(spec.model).read_text("utf-8"))
        quantised = spec.model.precision == "4bit" or "quantization_config" in config
        config = config.get("text_config", config)
        width, inner, layers, heads, words = (
            int(config[key])
            for key in ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
        )
        head = config.get("head_dim") or width // heads
        keys = 2 * head * (config.get("num_key_value_heads") or heads)
        experts = config.get("num_local_experts") or config.get("num_experts") or 1
        expert = config.get("moe_intermediate_size") or inner
    except (OSError, ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError):
        return None
    gpu, tokens = gpu_bytes(), spec.train.batch_tokens
    size = 2 if spec.model.precision == "bf16" or (gpu and spec.model.precision != "fp32") else 4
    linear = layers * width * (2 * heads * head + keys + 3 * expert * experts)
    weights = linear * (0.55 if quantised else size) + words * width * size * (
        1 if config.get("tie_word_embeddings") else 2
    )
    adapter = 16 * spec.model.lora_rank * layers * (11 * width + 3 * inner)  # With its gradient and Adam's moments.
    layer = tokens * size * (10 * width + 4 * inner)
    recomputes = bool(gpu) if spec.model.gradient_checkpointing is None else spec.model.gradient_checkpointing
    update: float = layer + tokens * size * width * layers if recomputes else layer * layers
    sampling = 2 * spec.prompt.max_tokens * layers * keys * size
    if gpu and uses_vllm(spec):
        update, sampling = update + spec.vllm.memory_share * gpu * (not spec.vllm.server_url), 0
    needed = LIBRARIES + weights + adapter + max(update, sampling)
    return Estimate(needed, gpu, "the GPU") if gpu else Estimate(needed, psutil.virtual_memory().total, "this machine")


def release() -> None:
    """Frees the last model, which a trainer's cycles hold, for the next one or for another process."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory", "free memory on device")
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)
