"""Which engine samples for a run: envlab's own sampler over transformers, or vLLM.

The dashboard imports this module, so it imports no model library.
"""

import sys

from envs.schema.budgets import max_turn_tokens
from training.models.model_shape import read_config
from training.spec.gpus import Gpu, flavor_gpu, local_gpu
from training.spec.presets import installed
from training.spec.run_spec import RunSpec


def gpu_of(spec: RunSpec, job_gpu: Gpu | None = None) -> Gpu | None:
    """The card that the run will have: its Job's, or else this machine's."""
    return job_gpu or (flavor_gpu(spec.job.flavor) if spec.job.flavor else local_gpu())


def requires_vllm(spec: RunSpec) -> bool:
    """Whether the user has asked for vLLM in training, so that the run must fail where it cannot have it."""
    if spec.train.backend != "auto":
        return spec.train.backend == "vllm"
    return bool(spec.vllm.server_url) or spec.eval.backend == "vllm"


def uses_vllm(spec: RunSpec, job_gpu: Gpu | None = None) -> bool:
    """Whether vLLM samples in training. `job_gpu` is a Job's card, if the Hub has told which that is.

    If `auto` chose vLLM and it lacks room or fails its trial, the worker stores the spec `with_backend` transformers.
    """
    if spec.train.backend != "auto" or requires_vllm(spec):
        return requires_vllm(spec)
    is_job = bool(job_gpu or spec.job.flavor)  # A Job with a GPU installs vLLM by itself.
    return bool(gpu_of(spec, job_gpu)) and (is_job or installed("vllm")) and can_sync(spec)


def eval_backend(spec: RunSpec) -> str:
    """The engine of a run's evaluations. Where `auto` means vLLM, the worker has stored that before the first one."""
    return "vllm" if spec.eval.backend == "vllm" else "transformers"


def with_backend(spec: RunSpec, backend: str) -> RunSpec:
    return spec.model_copy(update={"train": spec.train.model_copy(update={"backend": backend})})


def can_sync(spec: RunSpec) -> bool:
    """Whether TRL can send these weights to vLLM. The only quantisation that it undoes is bitsandbytes' 4-bit."""
    quantisation = read_config(spec.model).get("quantization_config")
    return not quantisation or (isinstance(quantisation, dict) and bool(quantisation.get("load_in_4bit")))


def context_length(spec: RunSpec) -> int:
    """The most tokens that vLLM has to hold for one request, if the model takes as many."""
    action_tokens = max(max_turn_tokens(spec.actions), spec.eval.max_tokens or 0)
    return spec.vllm.context_length or spec.prompt.max_tokens + 2 * action_tokens + spec.actions.think_tokens


def capped_context_length(spec: RunSpec) -> int:
    """`context_length`, but no more than the model's positions, beyond which vLLM refuses to start."""
    config = read_config(spec.model)
    positions = (config.get("text_config") or config).get("max_position_embeddings")
    return min(context_length(spec), positions or sys.maxsize)


def hide_vllm() -> None:
    """Keeps TRL from importing vLLM in this process. That takes seconds, and fails if the install is broken."""
    sys.modules.setdefault("vllm", None)  # type: ignore[arg-type]
