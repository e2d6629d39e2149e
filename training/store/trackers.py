"""Copies a run's metrics to its trackers. One that fails is dropped, and the run goes on."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from envs.core.observation import leaves
from training.spec.keys import nested
from training.spec.run_spec import RunSpec
from training.spec.settings import choices, flatten
from training.store.records import Step
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

LogScalars = Callable[[int, dict[str, float]], None]  # takes a step, and its values by name


def _hyperparameters(spec: RunSpec) -> dict[str, Any]:
    """What a tracker is told of the spec. Other text may hold held-out tasks, prompts, keys or this machine's paths."""
    settings = flatten(spec)
    told = {key: value for key, value in settings.items() if isinstance(value, int | float) or value in choices(key)}
    told["train.options"] = {key: value for key, value in spec.train.options.items() if isinstance(value, int | float)}
    names = {"name": spec.name, "env.source": _short_name(spec.env.source), "model.name": _short_name(spec.model.name)}
    return nested(told | names | {"model.revision": spec.model.revision})


def _short_name(source: str) -> str:
    """A URL's host, or a path's last part."""
    if "://" in source:
        return urlsplit(source).hostname or ""
    return PurePath(source).name if PurePath(source).is_absolute() else source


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

    run = trackio.init(
        spec.trackers.project,
        name=store.id,
        space_id=spec.trackers.space,
        private=not spec.trackers.public,
        config=_hyperparameters(spec),
        resume="allow",
    )
    run.config.pop("_Command", None)  # The worker's command line, which is only this machine's paths.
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
        config=_hyperparameters(spec),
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
