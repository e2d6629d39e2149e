"""Copies a run's metrics to its trackers. One that fails is dropped, and the run goes on."""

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

LogScalars = Callable[[int, dict[str, float]], None]  # takes a step, and its values by name


@contextlib.contextmanager
def _tensorboard(spec: RunSpec, store: RunStore, last_step: int) -> Iterator[LogScalars]:
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run logs the steps after its checkpoint again. `purge_step` hides their earlier values.
    with SummaryWriter(str(store.folder / "tensorboard"), purge_step=last_step + 1, flush_secs=5) as writer:

        def log(step: int, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield log


@contextlib.contextmanager
def _trackio(spec: RunSpec, store: RunStore, last_step: int) -> Iterator[LogScalars]:
    import trackio

    config = spec.model_dump(mode="json")
    run = trackio.init(
        spec.trackers.project, name=store.id, space_id=spec.trackers.space, config=config, resume="allow"
    )
    try:
        yield lambda step, values: run.log(values, step=step)
    finally:
        run.finish()


@contextlib.contextmanager
def _wandb(spec: RunSpec, store: RunStore, last_step: int) -> Iterator[LogScalars]:
    import wandb

    with wandb.init(
        project=spec.trackers.project,
        id=store.id,
        name=spec.name or store.id,
        dir=store.folder,
        config=spec.model_dump(mode="json"),
        resume="allow",
    ) as run:
        # W&B drops values whose own `step` goes back, as those of a resumed run do.
        run.define_metric("*", step_metric="step")
        yield lambda step, values: run.log(values | {"step": step})


_TRACKERS = {"trackio": _trackio, "tensorboard": _tensorboard, "wandb": _wandb}


class Trackers(contextlib.ExitStack):
    """The trackers in `trackers.log_to`, as one context manager. `last_step` is the step that the run resumes from."""

    def __init__(self, spec: RunSpec, store: RunStore, last_step: int) -> None:
        super().__init__()
        self._open: dict[str, LogScalars] = {}
        for name in dict.fromkeys(spec.trackers.log_to):
            with self._dropped_on_error(name):
                self._open[name] = self.enter_context(_TRACKERS[name](spec, store, last_step))

    def log_step(self, step: Step) -> None:
        self.log(step.step, step.model_dump(exclude={"step", "actions"}))

    def log(self, step: int, values: dict[str, Any]) -> None:
        """Logs the finite numbers in `values`. Nested ones are named as in `parts/accuracy`."""
        scalars = {}
        for path, value in leaves(values):
            if value is not None and math.isfinite(value):
                scalars[path.replace(".", "/")] = value
        for name, log in list(self._open.items()):
            with self._dropped_on_error(name):
                log(step, scalars)

    @contextlib.contextmanager
    def _dropped_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._open.pop(name, None)
            logger.warning(f"The tracker {name} failed, and is left out: {error}")
