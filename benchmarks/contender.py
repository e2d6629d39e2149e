"""Times one trainer on one workload, in a process of its own so that its peak memory is its own."""

import multiprocessing
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.trial import trial
from envs.core.records import Episode, valid_rate


@dataclass
class Measured:
    """Means over the steps."""

    seconds: float
    peak_bytes: int
    turns: float  # of an episode
    longest: int  # turns of the longest episode
    reply_tokens: float
    valid: float
    parts: dict[str, float] = field(default_factory=dict)  # seconds
    tokens: float = 0.0  # distinct ones
    flops: float = 0.0


def measure(settings: Mapping[str, Any], stock: Mapping[str, Any] | None = None) -> Measured:
    """envlab, or with `stock` TRL on those options."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return (pool.submit(_envlab, settings) if stock is None else pool.submit(_stock, settings, stock)).result()


def peak_resident_bytes() -> int:
    """The process's own mark: `ru_maxrss` would start at its parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _measured(seconds: list[float], episodes: list[Episode]) -> Measured:
    return Measured(
        statistics.fmean(seconds),
        peak_resident_bytes(),
        statistics.fmean(len(episode.turns) for episode in episodes),
        max(len(episode.turns) for episode in episodes),
        statistics.fmean(len(turn.tokens) for episode in episodes for turn in episode.turns),
        valid_rate(episodes) or 0.0,
    )


def _stock(settings: Mapping[str, Any], options: Mapping[str, Any]) -> Measured:
    from benchmarks.stock import Stock

    with trial(settings) as (environment, store):
        stock = Stock(environment, store, **options)
        stock.trainer.train()
        return _measured(stock.seconds, stock.episodes)


def _envlab(settings: Mapping[str, Any]) -> Measured:
    from training.pipeline.loop import train
    from training.pipeline.replica import load_replica
    from training.store.monitor import Monitor

    spent: dict[str, float] = defaultdict(float)

    def timed(owner: Any, method: str, name: str) -> None:
        inner = getattr(owner, method)

        def outer(*arguments: Any, **keywords: Any) -> Any:
            began = time.perf_counter()
            try:
                return inner(*arguments, **keywords)
            finally:
                spent[name] += time.perf_counter() - began

        setattr(owner, method, outer)

    with trial(settings) as (environment, store):
        spec = store.spec()
        replica: Any = load_replica(spec, None, None, store.checkpoints)
        timed(environment.pool, "each", "environment")
        timed(replica.sampler, "sample", "sampling")
        timed(replica.learner.scorer, "forward", "forward")
        timed(replica.learner.trl.accelerator, "backward", "backward")
        network = replica.model.network
        run_nodes = network.run_nodes
        keys_read = []

        def counting(tree: Any, nodes: range, cache: Any = None, activations: Any = None) -> Any:
            keys_read.append(0 if cache is None else sum(tree.depths[nodes.start : nodes.stop]))
            return run_nodes(tree, nodes, cache, activations)

        with mock.patch.object(network, "run_nodes", counting):
            train(environment, store, Monitor(store), replica)
        steps, episodes = store.steps(), list(store.episodes())
    found = _measured([step.seconds for step in steps], episodes)
    found.parts = {name: seconds / len(steps) for name, seconds in spent.items()}
    found.parts["rest"] = found.seconds - sum(found.parts.values())
    found.tokens = replica.sampler.tree_cache.computed_tokens / len(steps)

    # What no trainer can do without: each distinct token and its attention, and the head at free ones, both ways.
    weights = sum(each.numel() for each in network.causal_lm.base_model.layers.parameters())
    is_free = spec.actions.format == "text"
    free = is_free * sum(len(turn.tokens) for episode in episodes for turn in episode.turns) / len(steps)
    found.flops = 4 * (weights * found.tokens + network.head.layer.weight.numel() * free)
    found.flops += 12 * network.config.num_hidden_layers * network.config.hidden_size * sum(keys_read) / len(steps)
    return found
