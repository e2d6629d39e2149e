"""Starts vLLM beside the trainer's model, or connects to its server, through TRL's `VLLMGeneration`."""

from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from training.models.backend import capped_context_length
from training.models.files import model_folder
from training.models.model_shape import read_config
from training.sampling.local_model import LocalModel
from training.sampling.vllm_client import VllmClient, vllm_errors
from training.spec.run_spec import RunSpec

MAX_EVALUATION_SEQUENCES = 256  # at once


def start_vllm(model: LocalModel, spec: RunSpec, config: Any, accelerator: Any) -> VllmClient:
    """`config` is the run's `GRPOConfig`. The model needs an adapter: without one, TRL does not dequantise."""
    from trl.generation import vllm_generation

    max_length = capped_context_length(spec)
    sequences = config.per_device_train_batch_size * config.vllm_tensor_parallel_size
    if spec.eval.backend == "vllm":
        sequences = max(sequences, min(spec.eval.episodes * spec.eval.tries, MAX_EVALUATION_SEQUENCES))
    start = partial(
        vllm_generation.VLLMGeneration,
        model.network.model,
        accelerator,
        model.tokenizer,
        mode=config.vllm_mode,
        server_base_url=config.vllm_server_base_url,
        server_timeout=config.vllm_server_timeout,
        group_port=config.vllm_group_port,
        tensor_parallel_size=config.vllm_tensor_parallel_size,
        gpu_memory_utilization=config.vllm_gpu_memory_utilization,
        max_model_length=max_length,
        max_num_seqs=sequences,
        enable_sleep_mode=config.vllm_enable_sleep_mode,
        model_impl=config.vllm_model_impl,
        trust_remote_code=config.trust_remote_code,
    )
    if config.vllm_mode == "server":
        with vllm_errors(f"at {config.vllm_server_base_url} could not be joined"):
            return VllmClient(start(), max_length)

    options = _engine_options(model, spec)
    with vllm_errors("could not start"):
        # TRL passes no further options on to vLLM, so they are added to the class that it calls.
        engine = vllm_generation.LLM
        with patch.object(vllm_generation, "LLM", lambda **given: _new_engine(engine, given | options)):
            return VllmClient(start(), max_length)


def _engine_options(model: LocalModel, spec: RunSpec) -> dict[str, Any]:
    options: dict[str, Any] = {
        # The trainer's own files. By its name alone, vLLM would take the newest revision, and download it again.
        "model": str(model_folder(spec.model)),
        # Only llguidance reads envlab's grammars, and its masks are those of the learner.
        "structured_outputs_config": {"backend": "guidance"},
        "language_model_only": True,
    }
    if "quantization_config" in read_config(spec.model):
        # vLLM cannot read such a checkpoint. It starts with random weights, which the first sync replaces.
        options |= {"load_format": "dummy", "hf_overrides": {"quantization_config": None}}
    if not torch.cuda.is_available():
        options |= {"dtype": model.network.head.dtype, "enforce_eager": True}
    return options


def _new_engine(engine: Any, options: dict[str, Any]) -> Any:
    """vLLM's CPU build repacks each matrix into a copy that no sync reaches, unless it is kept from that."""
    if torch.cuda.is_available():
        return engine(**options)

    def multiply_plainly(layer: Any, remove_weight: bool) -> None:
        layer.cpu_linear = torch.nn.functional.linear

    with patch("vllm.model_executor.layers.utils.dispatch_cpu_unquantized_gemm", multiply_plainly):
        return engine(**options)
