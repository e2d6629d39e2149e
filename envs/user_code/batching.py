"""Gathers the calls of many episodes into batches, though each episode's code makes one call at a time.

Each episode's work runs in a greenlet, which is paused at its call. Once all are paused or done, their calls are sent
together, and each goes on with its own result. There is no thread, so the order is the same in every run.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Worker(greenlet):
    batcher: "Batcher"


class Batcher:
    """`send` takes a list of calls, and returns the result of each."""

    def __init__(self, send: Callable[[list[Any]], list[Any]]) -> None:
        self._send = send

    def call(self, call: Any) -> Any:
        """Makes one call: as part of a batch within `map`, and else by itself."""
        worker = getcurrent()
        if isinstance(worker, _Worker) and worker.batcher is self and worker.parent is not None:
            return worker.parent.switch(call)
        return self._send([call])[0]

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        workers = [_Worker(work) for _ in items]
        # For each worker, its result if it has ended, and else the call that it waits on.
        latest = []
        for worker, item in zip(workers, items, strict=True):
            worker.batcher = self
            latest.append(worker.switch(item))
        while waiting := [index for index, worker in enumerate(workers) if not worker.dead]:
            for index, result in zip(waiting, self._send([latest[index] for index in waiting]), strict=True):
                latest[index] = workers[index].switch(result)
        return latest
