"""Colocated vLLM: whether it samples with the learner's weights after a sync, how fast, and in how much memory."""

import torch

from benchmarks.gpu.peak_memory import against_estimate
from benchmarks.gpu.results import Reporter, Result, judged
from benchmarks.gpu.setup import Setup
from benchmarks.gpu.throughput import WORKLOADS, beside_stock, steps_for
from benchmarks.gpu.workloads import play, randomise_adapter
from envs.core.errors import EnvlabError
from training.learning.log_probs import Scorer, padded
from training.models.memory import require_room
from training.pipeline.replica import Replica, load_replica
from training.spec.run_spec import RunSpec

ADAPTER_STD = 0.1  # large, so that old weights cannot pass for rounding
MAX_GAP_LEFT = 0.25  # A sync has to close the rest of the gap that a changed adapter opens.


def sync_and_sample(setup: Setup, report: Reporter) -> None:
    spec = setup.spec({"train.backend": "vllm"})
    try:
        require_room(spec)
    except EnvlabError as refusal:
        report(Result("all of it", "skipped", f"envlab would refuse this run. {refusal}"))
        return
    replica = load_replica(spec, None, None, setup.scratch / "vllm")
    randomise_adapter(replica.model.network.model, ADAPTER_STD)
    stale = _gap(setup, replica, spec)
    replica.sampler.sync()
    synced = _gap(setup, replica, spec)
    summary = f"log-probabilities are {stale:.2g} from the learner's before it, and {synced:.2g} after"
    report(Result("a sync", judged(synced <= MAX_GAP_LEFT * stale), summary, {"stale": stale, "synced": synced}))
    beside_stock(setup, replica, spec, steps_for(setup, both_ways=False), report)
    if setup.device == "cuda":  # On a CPU, the estimate leaves vLLM out.
        report(against_estimate(setup, spec, "the memory of those steps"))


@torch.no_grad()
def _gap(setup: Setup, replica: Replica, spec: RunSpec) -> float:
    """The mean difference between vLLM's and the learner's log-probability of a token of free text."""
    rows = play(replica.sampler, spec, WORKLOADS[setup.device][0], step=0).rows
    network = replica.model.network
    sampled = padded([[choice.log_prob for choice in row.choices] for row in rows], network.device)
    gaps = (Scorer(network, spec.train.temperature)(rows).log_probs - sampled).abs()
    return float(gaps.sum()) / sum(len(row.choices) for row in rows)
