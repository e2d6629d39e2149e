"""The peak memory of the largest step that the settings allow, against envlab's estimate of it."""

import math
import random

import torch

from benchmarks.contender import peak_resident_bytes
from benchmarks.gpu.random_model import END
from benchmarks.gpu.results import Reporter, Result, judged
from benchmarks.gpu.setup import Setup
from benchmarks.gpu.workloads import ordinary_tokens
from training.learning.learner import Row
from training.models.footprint import FREE_CHOICES_AT_ONCE, StepSize
from training.models.memory import GB, estimate
from training.pipeline.replica import Replica, load_replica
from training.sampling.sampler import Choice, Request
from training.spec.run_spec import RunSpec

REPLY_TOKENS = 4
MAX_CONTEXTS = 64  # A small model's would take too long to fill a large card.
MICRO_BATCHES = 2  # From the second on, a gradient is held too.


def with_preset(setup: Setup, report: Reporter) -> None:
    report(_largest_step(setup, setup.spec()))


def in_4_bits(setup: Setup, report: Reporter) -> None:
    if setup.spec().model.precision == "4bit":
        report(Result("all of it", "skipped", "The check `memory` is in 4 bits already."))
    else:
        report(_largest_step(setup, setup.spec({"model.precision": "4bit"})))


def against_estimate(setup: Setup, spec: RunSpec, name: str) -> Result:
    """Judges this process's peak so far. torch gives cached blocks back before it fails, so those do not count."""
    if setup.device == "cuda":
        free, total = torch.cuda.mem_get_info()
        figures = {
            "tensors": torch.cuda.max_memory_allocated(),
            "reserved": torch.cuda.max_memory_reserved(),
            "outside_torch": total - free - torch.cuda.memory_reserved(),  # CUDA's context, and any other process
        }
        peak = figures["tensors"] + figures["outside_torch"]
    else:
        figures = {}
        peak = peak_resident_bytes()
    found = estimate(spec)
    if found is None:
        return Result(name, "measured", f"{peak / GB:.2f} GB; this model has no estimate", figures | {"peak": peak})
    summary = f"{peak / GB:.2f} GB, which is {peak / found.needed:.0%} of the estimate of {found.needed / GB:.2f} GB"
    return Result(name, judged(peak <= found.needed), summary, figures | {"peak": peak, "estimate": found.needed})


def _largest_step(setup: Setup, spec: RunSpec) -> Result:
    """Fills the sampler's cache with full contexts that share nothing, and then learns from full micro-batches."""
    replica = load_replica(spec, None, None, setup.scratch / "memory")
    rng = random.Random(0)
    vocabulary = ordinary_tokens(spec)
    length = int(min(StepSize.largest(spec).context, replica.model.max_positions)) - REPLY_TOKENS
    context_bytes = max(1, replica.model.network.cache_size.sequence_bytes(length))
    count = min(MAX_CONTEXTS, math.ceil(replica.model.cache_bytes / context_bytes))
    contexts = [rng.choices(vocabulary, k=length) for _ in range(count)]

    replica.learner.update([_row(replica, contexts[0][:REPLY_TOKENS], 0)])  # The optimiser makes its state.
    replica.sampler.sync()
    replica.sampler.sample([Request(ids, None, (END,), max_tokens=REPLY_TOKENS) for ids in contexts], 0)
    replica.sampler.release()
    learnt = contexts[: MICRO_BATCHES * math.ceil(spec.train.batch_tokens / length)]
    replica.learner.update([_row(replica, ids, group) for group, ids in enumerate(learnt)])
    return against_estimate(setup, spec, f"{count} contexts of {length} tokens")


def _row(replica: Replica, ids: list[int], group: int) -> Row:
    """A row that ends in free text."""
    positions = range(1, len(ids))[-FREE_CHOICES_AT_ONCE:]
    return Row(ids, [Choice(position, replica.model.grammars.any_token, 0.0) for position in positions], 1.0, group)
