"""A model beside a vLLM that is shown to follow it, in one process: for the trial of vLLM, and for evaluations."""

import importlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from training.models.backend import with_backend
from training.sampling.vllm_check import require_sync
from training.sampling.vllm_client import vllm_errors
from training.sampling.vllm_sampler import VllmSampler
from training.spec.run_spec import RunSpec

if TYPE_CHECKING:
    from training.pipeline.replica import Replica


def load_checked_replica(spec: RunSpec, adapter: Path | None) -> "Replica":
    """Starts vLLM just as training does. Without an `adapter`, the model has a new one, which changes nothing."""
    with vllm_errors("could not be imported"):  # Importing TRL's trainer imports vLLM, so this comes first.
        importlib.import_module("trl.generation.vllm_generation")
    from training.pipeline.replica import load_replica

    spec = with_backend(spec, "vllm")
    options = {key: value for key, value in spec.train.options.items() if key != "vllm_tensor_parallel_size"}
    spec = spec.model_copy(update={"train": spec.train.model_copy(update={"options": options})})
    with tempfile.TemporaryDirectory() as output:  # Nothing is saved.
        replica = load_replica(spec, adapter, None, Path(output))
    assert isinstance(replica.sampler, VllmSampler)
    require_sync(replica.model, replica.sampler.client)
    return replica
