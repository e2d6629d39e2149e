"""A run's memory: an estimate made before anything is loaded, and the handling of memory once it runs.

The dashboard imports this module, so it imports no model library.
"""

import ctypes
import gc
import sys
from dataclasses import dataclass

import psutil

from envs.core.errors import EnvlabError
from training.models.backend import can_sync, requires_vllm, uses_vllm, with_backend
from training.models.model_shape import ModelShape, read_shape
from training.spec.presets import gpu_bytes
from training.spec.run_spec import RunSpec

GB = 2**30
LIBRARY_BYTES = 0.8 * GB
BYTES_PER_4_BIT_WEIGHT = 0.55  # with its share of the scales
BYTES_PER_ADAPTER_WEIGHT = 16  # fp32, with its gradient and Adam's two moments
CACHE_SHARE = 0.25
WAYS_OUT = "Lower `train.batch_tokens`, set `model.gradient_checkpointing`, or set `train.backend` to transformers"
SMALLER = "set `model.precision` to 4bit, or choose a smaller `model.name`"

# glibc's numbers for two options of `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MAX_HEAP_ALLOCATION_BYTES = 2**25  # the most that glibc accepts
MAX_KEPT_BYTES = GB

# These failures have no exception type of their own, so here, and only here, the libraries' words are read.
UNTYPED_OUT_OF_MEMORY = (
    "can't allocate memory",  # torch's CPU allocator
    "not enough memory",  # the same on Windows
    "out of memory",  # the CUDA driver, NCCL and vLLM, which allocate outside torch's GPU allocator
    "free memory on device",  # vLLM, if it finds less than its share when it starts
)


@dataclass(frozen=True)
class Estimate:
    needed: float  # bytes
    available: float
    where: str
    vllm_share: float = 0.0  # the part of the GPU that colocated vLLM needs

    def __str__(self) -> str:
        return f"The run needs about {self.needed / GB:.1f} GB of the {self.available / GB:.0f} GB of {self.where}."


def cache_budget(spec: RunSpec, job_gpu: int | None = None) -> float:
    """The most bytes that the sampler's KV cache may take."""
    if spec.train.cache_gigabytes:
        return spec.train.cache_gigabytes * GB
    return CACHE_SHARE * (job_gpu or gpu_bytes() or psutil.virtual_memory().total)


def require_room(spec: RunSpec, job_gpu: int | None = None) -> None:
    """Raises an error that says what to change, if the run would not fit in memory."""
    if requires_vllm(spec) and not can_sync(spec):
        raise EnvlabError("TRL cannot dequantise this checkpoint for vLLM. Set `train.backend` to transformers.")
    if spec.train.force:
        return
    if not requires_vllm(spec) and vllm_shortage(spec, job_gpu):
        spec = with_backend(spec, "transformers")  # as the worker will
    found = estimate(spec, job_gpu)
    if found and found.needed > found.available:
        raise EnvlabError(f"{found} {WAYS_OUT}; {SMALLER}. To try anyway, set `train.force`.")
    if shortage := vllm_shortage(spec, job_gpu):
        raise EnvlabError(shortage)


def vllm_shortage(spec: RunSpec, job_gpu: int | None = None) -> str | None:
    """Says why vLLM would not fit beside the trainer, or returns None."""
    found = estimate(spec, job_gpu)
    if found and found.vllm_share > spec.vllm.memory_share:
        return f"vLLM's copy of the model needs a `vllm.memory_share` of {found.vllm_share + 0.005:.2f}."
    return str(found) if found and found.needed > found.available else None


def estimate(spec: RunSpec, job_gpu: int | None = None) -> Estimate | None:
    """Estimates the peak with full micro-batches, here or on a Job's GPU. Returns None for an unusual config."""
    shape = read_shape(spec.model)
    if shape is None:
        return None
    gpu = job_gpu or gpu_bytes()
    with_vllm = uses_vllm(spec, job_gpu)
    computes_in_bf16 = spec.model.precision == "bf16" or (gpu and spec.model.precision != "fp32")
    value_bytes = 2 if computes_in_bf16 else 4
    has_16_bit_storage = shape.is_stored_in_16_bits and not (gpu or spec.sft.teacher or with_vllm)
    weights = _weight_bytes(spec, shape, 2 if has_16_bit_storage else value_bytes)
    update = _update_bytes(spec, shape, value_bytes, on_gpu=bool(gpu))
    kv_cache = 2 * spec.prompt.max_tokens * shape.layers * shape.kv_size * value_bytes  # of two full contexts

    vllm_share = 0.0
    if not (gpu and with_vllm):
        working = max(update, kv_cache)  # The sampler frees its cache before the update.
    elif spec.vllm.server_url:
        working = update
    else:
        working = update + spec.vllm.memory_share * gpu
        vllm_share = (2 * (shape.linear_weights + shape.embedding_weights) + kv_cache) / gpu

    needed = LIBRARY_BYTES + weights + working
    if gpu:
        return Estimate(needed, gpu, "the GPU", vllm_share)
    return Estimate(needed, psutil.virtual_memory().total, "this machine")


def _weight_bytes(spec: RunSpec, shape: ModelShape, bytes_per_weight: int) -> float:
    """The base model and the adapter."""
    is_4_bit = spec.model.precision == "4bit" or shape.is_quantised
    linear = shape.linear_weights * (BYTES_PER_4_BIT_WEIGHT if is_4_bit else bytes_per_weight)
    embeddings = shape.embedding_weights * (1 if shape.has_tied_embeddings else 2) * bytes_per_weight
    # The inputs and outputs of a layer's seven linear maps add up to about this many values.
    adapter_weights = spec.model.lora_rank * shape.layers * (11 * shape.hidden_size + 3 * shape.intermediate_size)
    return linear + embeddings + adapter_weights * BYTES_PER_ADAPTER_WEIGHT


def _update_bytes(spec: RunSpec, shape: ModelShape, value_bytes: int, on_gpu: bool) -> float:
    """The activations of one micro-batch."""
    tokens = spec.train.batch_tokens
    # Autograd keeps about this many values for each token in each layer.
    one_layer = tokens * value_bytes * (10 * shape.hidden_size + 4 * shape.intermediate_size)
    checkpointing = on_gpu if spec.model.gradient_checkpointing is None else spec.model.gradient_checkpointing
    if checkpointing:
        layer_inputs = tokens * value_bytes * shape.hidden_size * shape.layers
        return one_layer + layer_inputs
    return one_layer * shape.layers


def keep_freed() -> None:
    """Has glibc keep freed tensors' memory for the next ones. Taking it back from the system costs a fault a page."""
    if sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # musl has none
    if mallopt:
        mallopt(M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION_BYTES)
        mallopt(M_TRIM_THRESHOLD, MAX_KEPT_BYTES)


def release() -> None:
    """Frees the last phase's model, which a trainer's reference cycles hold, for the next one or another process."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error says that the machine or its GPU ran out of memory."""
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    if not isinstance(error, RuntimeError | ValueError):
        return False
    return any(words in str(error).lower() for words in UNTYPED_OUT_OF_MEMORY)
