"""Copies a run's metrics to Trackio and TensorBoard. A tracker that fails is dropped, and the run goes on."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

from envs.core.observation import leaves
from training.spec.run_spec import RunSpec
from training.store.records import Step
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

PROJECT = "envlab"
Log = Callable[[int, dict[str, float]], None]


@contextlib.contextmanager
def _tensorboard(spec: RunSpec, store: RunStore, done: int) -> Iterator[Log]:
    from torch.utils.tensorboard import SummaryWriter

    # Steps after the checkpoint are logged again, and replace their first telling.
    with SummaryWriter(str(store.folder / "tensorboard"), purge_step=done + 1, flush_secs=5) as writer:

        def log(step: int, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield log


@contextlib.contextmanager
def _trackio(spec: RunSpec, store: RunStore, done: int) -> Iterator[Log]:
    import trackio

    config = spec.model_dump(mode="json")
    run = trackio.init(PROJECT, name=store.id, space_id=spec.trackers.space, config=config, resume="allow")
    try:
        yield lambda step, values: run.log(values, step=step)
    finally:
        run.finish()


class Trackers(contextlib.ExitStack):
    def __init__(self, spec: RunSpec, store: RunStore, done: int) -> None:
        super().__init__()
        self.logs: dict[str, Log] = {}
        for name in dict.fromkeys(spec.trackers.log_to):
            with self._guard(name):
                self.logs[name] = self.enter_context(
                    {"trackio": _trackio, "tensorboard": _tensorboard}[name](spec, store, done)
                )

    def log_step(self, step: Step) -> None:
        self.log(step.step, step.model_dump(exclude={"step", "actions"}))

    def log(self, step: int, values: dict[str, Any]) -> None:
        numbers = {path.replace(".", "/"): v for path, v in leaves(values) if v is not None and math.isfinite(v)}
        for name, log in list(self.logs.items()):
            with self._guard(name):
                log(step, numbers)

    @contextlib.contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.logs.pop(name, None)
            logger.warning(f"The tracker {name} failed, and is left out: {error}")
