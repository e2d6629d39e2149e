"""What each process of a run holds in training: a copy of the model, with its sampler and its learner."""

from dataclasses import dataclass
from pathlib import Path

from training.learning.grpo import GrpoLearner
from training.learning.learner import Learner
from training.learning.processes import Processes
from training.models.backend import uses_vllm
from training.models.loading import load_tokenizer, load_trainable
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Sampler
from training.sampling.vllm_engine import start_vllm
from training.sampling.vllm_sampler import VllmSampler
from training.spec.run_spec import RunSpec


@dataclass(frozen=True)
class Replica:
    model: LocalModel
    sampler: Sampler
    learner: Learner


def load_replica(
    spec: RunSpec, adapter: Path | None, checkpoint: Path | None, output: Path, processes: Processes | None = None
) -> Replica:
    """`adapter` is the one that GRPO begins with, `checkpoint` where it resumes, and `output` where it saves."""
    tokenizer = load_tokenizer(spec.model)
    # For vLLM, TRL merges the adapter into a copy of each weight, which 16-bit storage would round.
    weights = load_trainable(
        spec.model, spec.seed, adapter, store_in_16_bits=not uses_vllm(spec), checkpoint=checkpoint
    )
    model = LocalModel(weights, tokenizer, spec)
    learner = GrpoLearner(model.network, tokenizer, spec, output, processes or Processes(), checkpoint)
    sampler: Sampler
    if uses_vllm(spec):
        sampler = VllmSampler(start_vllm(model, spec, learner.trl.config, learner.trl.accelerator), model.grammars)
    else:
        sampler = LocalSampler(model, learner.activations)
    sampler.sync()
    return Replica(model, sampler, learner)
