"""How much memory a run will need, estimated from the model's config before anything is loaded."""

import ctypes
import gc
import json
import sys
from dataclasses import dataclass
from typing import Any

import psutil

from envs.core.errors import EnvlabError
from training.models.files import config_path
from training.spec.presets import gpu_bytes, installed
from training.spec.run_spec import RunSpec

GB = 2**30
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LIBRARIES = 0.8 * GB
WAYS_OUT = "Lower `train.batch_tokens`, set `model.gradient_checkpointing`, or set `train.backend` to transformers"
SMALLER = "set `model.precision` to 4bit, or choose a smaller `model.name`"


@dataclass(frozen=True)
class Estimate:
    needed: float
    available: float
    where: str
    vllm_share: float = 0.0

    def __str__(self) -> str:
        return f"The run needs about {self.needed / GB:.1f} GB of the {self.available / GB:.0f} GB of {self.where}."


def _config(spec: RunSpec) -> Any:
    try:
        return dict(json.loads(config_path(spec.model).read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def uses_vllm(spec: RunSpec, job_gpu: int | None = None) -> bool:
    """Not by default with 4 bits, since vLLM's own copy of the weights would be whole."""
    if spec.train.backend != "auto" or spec.vllm.server_url:
        return spec.train.backend != "transformers"
    is_at_hand = bool(job_gpu) if job_gpu is not None else gpu_bytes() > 0 and installed("vllm")
    return is_at_hand and spec.model.precision != "4bit" and "quantization_config" not in _config(spec)


def require_room(spec: RunSpec, job_gpu: int | None = None) -> None:
    if uses_vllm(spec, job_gpu) and not spec.vllm.server_url and "quantization_config" in _config(spec):
        raise EnvlabError("TRL cannot sync vLLM's copy of a quantised checkpoint. Set `train.backend` to transformers.")
    if spec.train.force or (found := estimate(spec, job_gpu)) is None:
        return
    if found.needed > found.available:
        raise EnvlabError(f"{found} {WAYS_OUT}; {SMALLER}. To try anyway, set `train.force`.")
    if found.vllm_share > spec.vllm.memory_share:
        raise EnvlabError(f"vLLM's copy of the model needs a `vllm.memory_share` of {found.vllm_share + 0.005:.2f}.")


def estimate(spec: RunSpec, job_gpu: int | None = None) -> Estimate | None:
    """For full batches, on this machine or on a job's GPU. None for a config that is not of the usual shape."""
    try:
        config = _config(spec)
        is_16_bit = (config.get("dtype") or config.get("torch_dtype")) in ("bfloat16", "float16")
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
    except (ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError):
        return None
    gpu, tokens = job_gpu or gpu_bytes(), spec.train.batch_tokens
    size = 2 if spec.model.precision == "bf16" or (gpu and spec.model.precision != "fp32") else 4
    linear = layers * width * (2 * heads * head + keys + 3 * expert * experts)
    stored = 2 if is_16_bit and not (gpu or spec.sft.teacher or uses_vllm(spec, job_gpu)) else size
    embeddings = words * width * (1 if config.get("tie_word_embeddings") else 2)
    weights = linear * (0.55 if quantised else stored) + embeddings * stored
    adapter = 16 * spec.model.lora_rank * layers * (11 * width + 3 * inner)  # With its gradient and Adam's moments.
    layer = tokens * size * (10 * width + 4 * inner)
    recomputes = bool(gpu) if spec.model.gradient_checkpointing is None else spec.model.gradient_checkpointing
    update: float = layer + tokens * size * width * layers if recomputes else layer * layers
    sampling = 2 * spec.prompt.max_tokens * layers * keys * size
    share = 0.0
    if gpu and uses_vllm(spec, job_gpu):
        share = 0 if spec.vllm.server_url else (2 * (linear + words * width) + sampling) / gpu
        update, sampling = update + spec.vllm.memory_share * gpu * (not spec.vllm.server_url), 0
    needed = LIBRARIES + weights + adapter + max(update, sampling)
    return (
        Estimate(needed, gpu, "the GPU", share)
        if gpu
        else Estimate(needed, psutil.virtual_memory().total, "this machine")
    )


def keep_freed() -> None:
    """Has glibc keep freed tensors' memory for the next ones. Taking it back from the system costs a fault a page."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(M_MMAP_THRESHOLD, 2**25)
        set_option(M_TRIM_THRESHOLD, 2**30)


def release() -> None:
    """Frees the last model, which a trainer's cycles hold, for the next one or for another process."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory", "free memory on device")
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)
