"""`train` and `evaluate` as Python calls them: with objects, and waiting with a progress bar if that is asked for."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from envs.tables.frames import is_splits
from training.evaluation.runs import get_run
from training.pipeline import launch
from training.pipeline.objects import make_spec, reference_to, with_objects_saved
from training.reports import words
from training.spec.run_spec import RunSpec
from training.spec.settings import flatten
from training.spec.spec_file import read_spec_file
from training.store.home import open_run
from training.store.records import Run, Step

Callback = Callable[[Step], object]


def train(
    spec: RunSpec | Any,
    *layers: Mapping[str, Any],
    reward: Any = None,
    wait: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Starts a run. Runs queue for the machine.

    `spec` is a `RunSpec`, a mapping of settings, a spec file, or an ENV, which may be an object.
    `layers` are further settings, and `reward` is short for `reward.functions`.

    It returns at once, unless it is told to `wait` or given a `callback`, which gets each step's metrics. Then it
    shows a progress bar, and an interrupt stops the run at a checkpoint.
    """
    if reward is not None:
        layers = (*layers, {"reward.functions": reward})
    if layers or not isinstance(spec, RunSpec):
        spec = make_spec(_as_layer(spec), *layers)
    run = launch.train(spec)
    return follow(run.id, callback) if wait or callback else run


def evaluate(policy: str | Callable[..., Any], *settings: Mapping[str, Any]) -> Run:
    """Starts a run that only evaluates the policy on the held-out tasks, and returns at once."""
    named = policy if isinstance(policy, str) else reference_to(policy, "policy")
    return launch.evaluate(named, *map(with_objects_saved, settings))


def follow(run_id: str, callback: Callback | None) -> Run:
    """Waits for the run. If the wait is interrupted or the callback raises, the run is stopped first."""
    try:
        _show_progress(run_id, callback)
    except KeyboardInterrupt:
        launch.wait(launch.stop(run_id).id)
    except Exception:
        launch.stop(run_id)
        raise
    return get_run(run_id)


def _show_progress(run_id: str, callback: Callback | None) -> None:
    from tqdm.auto import tqdm  # In a notebook, this loads its widgets.

    store = open_run(run_id)
    reported = 0
    with tqdm(total=1, bar_format="{bar:20} {desc}", leave=False) as bar:
        is_live = True
        while is_live:
            state = store.state()
            is_live = state.is_live
            bar.total = state.progress.total or 1
            bar.n = min(state.progress.done, bar.total)
            bar.set_description_str(words.progress_line(state.progress))
            if callback:
                for step in store.steps()[reported:]:
                    reported += 1
                    callback(step)
            time.sleep(launch.POLL_SECONDS)


def _as_layer(given: Any) -> Mapping[str, Any]:
    if isinstance(given, RunSpec):
        return flatten(given)
    if isinstance(given, str | Path) and str(given).endswith(".toml"):
        return read_spec_file(Path(given))
    return given if isinstance(given, Mapping) and not is_splits(given) else {"env.source": given}
