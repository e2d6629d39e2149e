"""How the dashboard's reads scale: a run of 5,000 steps and 100,000 episodes against one a hundredth its size.

Usage: python -m benchmarks.browse. The run is the shipped example's steps and episodes, repeated.
"""

import itertools
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable

from training.store.database import EpisodeFilter
from training.store.home import home, open_run
from training.store.run_store import RunStore
from ui.address import Address
from ui.tabs import episodes, train
from ui.visit import PageState, Visit

EPISODES_A_STEP = 20


def fill(name: str, steps: int) -> str:
    example = open_run("example")
    store = RunStore.create(home() / name, example.spec(), example.provenance(), status="stopped")
    played, logged = itertools.cycle(list(example.episodes(EpisodeFilter(phase="train")))), example.steps()
    for number in range(1, steps + 1):
        batch = [next(played).model_copy(update={"step": number}) for _ in range(EPISODES_A_STEP)]
        store.log(batch, logged[number % len(logged)].model_copy(update={"step": number}))
    return name


def drawing(view: Callable[[Visit], str], **address: str) -> Callable[[str], object]:
    return lambda run: view(Visit(PageState(address=Address(run=run, tab="episodes", **address)), is_owner=True))


READS = {
    "first page": drawing(episodes.listing),
    "page sorted by advantage": drawing(episodes.listing, order="highest advantage", phase="train"),
    "last page, sorted by score": drawing(episodes.listing, order="lowest score", skip="99980"),
    "page of a text search": drawing(episodes.listing, text="action_type"),
    "one episode and its group": drawing(episodes.detail, episode="500"),
    "mix of actions": drawing(episodes.mix),
    "live refresh, new step": drawing(train.charts),
}


def measure(read: Callable[[str], object], run: str) -> tuple[float, float]:
    """The median of five times in seconds, and the peak of Python's memory in megabytes."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        read(run)
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    read(run)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return sorted(times)[2], peak


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ENVLAB_HOME"] = scratch
        small, large = fill("small", 50), fill("large", 5000)
        print("| Read | 1,000 episodes | 100,000 episodes | Ratio | Peak memory |\n|---|---|---|---|---|")
        for name, read in READS.items():
            (short, low), (long, high) = measure(read, small), measure(read, large)
            times = f"{short * 1e3:.0f} ms | {long * 1e3:.0f} ms | {long / short:.1f}"
            print(f"| {name} | {times} | {low:.1f} to {high:.1f} MB |")


if __name__ == "__main__":
    main()
