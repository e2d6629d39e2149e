"""A training curve as a PNG. It is drawn by Matplotlib, since Plotly needs a browser to write a picture."""

from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from envs.core.errors import EnvlabError
from training.reports.figures import BLUE, ORANGE
from training.reports.series import needs_own_axis, series, smoothed
from training.store.run_store import RunStore


def write_curve(store: RunStore, path: Path, metric: str) -> None:
    """Draws one field of the run's steps, with its trend. The reward's curve also shows the held-out scores."""
    from matplotlib.figure import Figure  # slow to import

    steps = store.steps()
    if not steps:
        raise EnvlabError(f"The run {store.id} has no training steps to draw.")
    points = series(steps, attrgetter(metric))
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(points.steps, _with_gaps(points.values), ".", color=BLUE, alpha=0.45, label="each step")
    axes.plot(points.steps, _with_gaps(smoothed(points.values)), color=BLUE, label="trend")

    held_out = store.state().held_out
    if metric == "reward" and held_out:
        held_out_axes = axes.twinx() if needs_own_axis(steps, held_out) else axes
        label = "held out" if held_out_axes is axes else "held out (right axis)"
        held_out_axes.plot(list(held_out), _with_gaps(held_out.values()), "D", color=ORANGE, label=label)

    axes.set(xlabel="step", ylabel=metric)
    axes.set_title(f"{metric.capitalize()} on {store.spec().env.source}", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=150, format="png")


def _with_gaps(values: Iterable[float | None]) -> list[float]:
    """The values with NaN for None, which Matplotlib leaves out."""
    return [float("nan") if value is None else value for value in values]
