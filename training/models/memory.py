"""A run's memory: an estimate made before anything is loaded, and the handling of memory once it runs.

The dashboard imports this module, so it imports no model library.
"""

import ctypes
import gc
import sys
from dataclasses import dataclass

import psutil

from envs.core.errors import EnvlabError
from training.models.backend import can_sync, gpu_of, requires_vllm, uses_vllm, with_backend
from training.models.footprint import Footprint, StepSize
from training.models.model_shape import read_shape
from training.spec.gpus import Gpu
from training.spec.run_spec import RunSpec

GB = 2**30
LIBRARY_BYTES = 0.8 * GB
# The sampler's cache gets the smaller of these: of the device, and of what the weights leave.
CACHE_SHARE = 0.25
CACHE_SHARE_OF_FREE = 0.6
WAYS_OUT = (
    "Lower `train.batch_tokens` or `train.cache_gigabytes`, set `model.gradient_checkpointing`, or set `train.backend` "
    "to transformers"
)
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
    is_upper_bound: bool = False

    def __str__(self) -> str:
        about = "at most about" if self.is_upper_bound else "about"
        return f"The run needs {about} {self.needed / GB:.1f} GB of the {self.available / GB:.0f} GB of {self.where}."


def cache_budget(spec: RunSpec, job_gpu: Gpu | None = None) -> float:
    """The most bytes that the sampler's KV cache may take."""
    footprint = _footprint(spec, job_gpu)
    return _cache_budget(spec, gpu_of(spec, job_gpu), footprint.weights() if footprint else 0)


def _cache_budget(spec: RunSpec, gpu: Gpu | None, weight_bytes: float) -> float:
    if spec.train.cache_gigabytes:
        return spec.train.cache_gigabytes * GB
    device = _device_bytes(gpu)
    free = device - LIBRARY_BYTES - weight_bytes
    return max(0, min(CACHE_SHARE * device, CACHE_SHARE_OF_FREE * free))


def require_room(spec: RunSpec, job_gpu: Gpu | None = None) -> None:
    """Raises an error that says what to change, if the run would not fit in memory."""
    if requires_vllm(spec) and not can_sync(spec):
        raise EnvlabError("TRL cannot dequantise this checkpoint for vLLM. Set `train.backend` to transformers.")
    if spec.train.force:
        return
    if not requires_vllm(spec) and vllm_shortage(spec, job_gpu):
        spec = with_backend(spec, "transformers")  # as the worker will
    found = estimate(spec, job_gpu, StepSize.one_micro_batch(spec))
    if found and found.needed > found.available:
        raise EnvlabError(f"{found} {WAYS_OUT}; {SMALLER}. To try anyway, set `train.force`.")
    if shortage := vllm_shortage(spec, job_gpu):
        raise EnvlabError(shortage)


def vllm_shortage(spec: RunSpec, job_gpu: Gpu | None = None) -> str | None:
    """Says why vLLM would not fit beside the trainer, or returns None."""
    found = estimate(spec, job_gpu, StepSize.one_micro_batch(spec))
    if found and found.vllm_share > spec.vllm.memory_share:
        return f"vLLM's copy of the model needs a `vllm.memory_share` of {found.vllm_share + 0.005:.2f}."
    return str(found) if found and found.needed > found.available else None


def estimate(spec: RunSpec, job_gpu: Gpu | None = None, step: StepSize | None = None) -> Estimate | None:
    """Estimates the peak of such a step, or else of the largest that the settings allow.

    Returns None for a model whose config is unusual.
    """
    footprint = _footprint(spec, job_gpu)
    if footprint is None:
        return None
    gpu = footprint.gpu
    weights = footprint.weights()
    is_upper_bound = step is None
    step = step or StepSize.largest(spec)
    vllm_share = 0.0
    working = footprint.update(step)
    if not footprint.with_vllm:  # The sampler frees its cache before the update.
        working = max(working, footprint.sampling(step, _cache_budget(spec, gpu, weights)))
    elif gpu and not spec.vllm.server_url:
        working += spec.vllm.memory_share * gpu.memory
        vllm_share = footprint.vllm() / gpu.memory
    needed = LIBRARY_BYTES + weights + footprint.recorded(step) + working
    return Estimate(needed, _device_bytes(gpu), "the GPU" if gpu else "this machine", vllm_share, is_upper_bound)


def _footprint(spec: RunSpec, job_gpu: Gpu | None) -> Footprint | None:
    shape = read_shape(spec.model)
    return Footprint(spec, shape, gpu_of(spec, job_gpu), uses_vllm(spec, job_gpu)) if shape else None


def _device_bytes(gpu: Gpu | None) -> int:
    return gpu.memory if gpu else psutil.virtual_memory().total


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
