"""A run's results as PNGs. They are drawn by Matplotlib, since Plotly needs a browser to write a picture."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from operator import attrgetter
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

from envs.core.rendering import truncated
from envs.health.report import counted
from training.reports import words
from training.reports.figures import BLUE, GREEN, GREY, ORANGE, RED
from training.reports.series import needs_own_axis, series, smoothed
from training.store.records import Step
from training.store.report import Report, Summary
from training.store.run_store import RunStore

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INCHES = (8, 4.5)
DPI = 150
INK = "#454b55"
MAX_LABEL_CHARS = 32
MAX_NAME_CHARS = 48
MAX_BASELINE_LINES = 6
BASELINE_NAMES = {"random": "random play", "blind": "blind play", "exploit": "best exploit"}
BASELINE_COLOURS = {"blind": INK, "oracle": GREEN, "exploit": RED}
# Baselines differ in dash too, so that colour alone never tells them apart.
DASHES = (":", "--", "-.", (0, (8, 3)), (0, (5, 2, 1, 2, 1, 2)), (0, (1, 4)))


class Policy(NamedTuple):
    """A policy that played the held-out tasks, under the name that a reader gets."""

    name: str
    summary: Summary
    colour: str


def policies(report: Report) -> list[Policy]:
    """The baselines, the model at each stage, and last the oracle."""
    listed = [_baseline(baseline) for baseline in report.baselines if baseline.policy != "oracle"]
    if report.before:
        listed.append(Policy("before training", report.before, ORANGE))
    listed += [Policy("after SFT", stage.after, BLUE) for stage in report.stages[:-1]]
    listed.append(Policy("after training" if report.before else short_name(report.after.policy), report.after, BLUE))
    if report.sampled:
        listed.append(Policy("after training, sampled", report.sampled, BLUE))
    return listed + [_baseline(baseline) for baseline in report.baselines if baseline.policy == "oracle"]


def _baseline(summary: Summary) -> Policy:
    name = summary.policy
    return Policy(BASELINE_NAMES.get(name, name), summary, BASELINE_COLOURS.get(name, GREY))


def short_name(name: str) -> str:
    """The name of an environment, a model or a policy, without the folders that it is in."""
    return PurePath(name).name if PurePath(name).is_absolute() else name


def write_reward(store: RunStore, path: Path) -> None:
    """Draws the reward in training, with the held-out scores of the model and of the baselines.

    Those get a panel of their own if they are on another scale than the reward.
    """
    spec = store.spec()
    steps = store.steps()
    held_out = store.state().held_out
    is_per_turn = spec.train.credit == "step"
    figure = _figure("Reward", store)
    if held_out and (needs_own_axis(steps, held_out) or (is_per_turn and spec.reward.reduce != "mean")):
        axes, held_out_axes = figure.subplots(1, 2, width_ratios=(2, 1))
        _label(held_out_axes, "training step", "mean held-out score")
        _count_steps(held_out_axes, steps, ticks=3)
    else:
        axes = held_out_axes = figure.subplots()
    _draw_curve(axes, steps, "reward", "training: each step")
    _label(axes, "training step", "mean reward of a turn" if is_per_turn else "mean reward of an episode")
    _draw_held_out(held_out_axes, held_out, store.report())
    _save(figure, path, has_legend=True)


def write_loss(store: RunStore, path: Path) -> None:
    figure = _figure("Loss", store)
    axes = _axes_under(figure, "Each step's loss is taken on fresh episodes, so it need not fall as the model learns.")
    axes.axhline(0, color=GREY, linewidth=0.8)
    _draw_curve(axes, store.steps(), "loss", "each step")
    _label(axes, "training step", "loss")
    _save(figure, path, has_legend=True)


def write_scores(store: RunStore, path: Path) -> None:
    """Draws a bar for each policy's mean held-out score. The run must have a report."""
    report = store.report()
    assert report is not None
    listed = policies(report)
    means = [policy.summary.mean for policy in listed]
    figure = _figure("Held-out score", store)
    axes = _axes_under(figure, _finding(report))
    # The model's bars are solid, and those that it is measured against are pale.
    colours = [(policy.colour, 0.45 if policy.summary in report.baselines else 1.0) for policy in listed]
    bars = axes.barh(range(len(listed)), [mean or 0 for mean in means], height=0.62, color=colours)
    axes.bar_label(bars, ["no score" if mean is None else words.number(mean) for mean in means], padding=4)
    axes.set_yticks(range(len(listed)), [_plain(policy.name, MAX_LABEL_CHARS) for policy in listed])
    axes.invert_yaxis()
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    if min(mean or 0 for mean in means) >= 0:
        axes.set_xlim(left=0)
    _label(axes, "mean score of an episode", "policy")
    axes.grid(False, axis="y")
    _save(figure, path, has_legend=False)


def _finding(report: Report) -> str:
    tasks = counted(report.n, "held-out task")
    if report.before is None:
        return f"On {tasks}."
    if report.verdict is None or report.delta is None:
        return f"No verdict, on {tasks}."
    change = words.change(report.delta.mean, report.delta.low, report.delta.high)
    verdict = report.verdict.replace("_", " ").capitalize()
    cautions = "\nIt comes with cautions: see the report." if report.cautions else ""
    return f"{verdict}: {change} on {tasks}.{cautions}"


def _draw_curve(axes: "Axes", steps: Sequence[Step], metric: str, label: str) -> None:
    points = series(steps, attrgetter(metric))
    if len(points.steps) < len(steps):
        label = label.replace("each step", f"mean of {points.steps[0] - steps[0].step + 1} steps")
    axes.plot(points.steps, _with_gaps(points.values), ".", color=BLUE, alpha=0.45, label=label)
    axes.plot(points.steps, _with_gaps(smoothed(points.values)), color=BLUE, linewidth=2, label="trailing mean")
    _count_steps(axes, steps, ticks=8)
    if all(value is None for value in points.values):
        axes.text(0.5, 0.6, f"No step has a {metric}.", transform=axes.transAxes, ha="center", color=INK)


def _draw_held_out(axes: "Axes", held_out: dict[int, float | None], report: Report | None) -> None:
    if held_out:
        scores = _with_gaps(held_out.values())
        axes.plot(list(held_out), scores, "D", color=ORANGE, ms=8, zorder=3, label="held out: the model")
    if report is None:
        return
    for stage in report.stages[:-1]:
        axes.plot([0], _with_gaps([stage.after.mean]), "s", color=ORANGE, mfc="none", ms=9, label="held out: after SFT")
    lines = [(_baseline(baseline), baseline.mean) for baseline in report.baselines if baseline.mean is not None]
    lines.sort(key=lambda line: -line[1])  # The legend then has the order of the lines.
    for (policy, mean), dash in zip(lines[:MAX_BASELINE_LINES], cycle(DASHES)):
        label = f"held out: {_plain(policy.name, MAX_LABEL_CHARS // 2)}, {words.number(mean)}"
        axes.axhline(mean, color=policy.colour, linestyle=dash, linewidth=1.4, label=label)


def _count_steps(axes: "Axes", steps: Sequence[Step], ticks: int) -> None:
    last = steps[-1].step
    axes.set_xlim(-0.05 * last, 1.05 * last)
    axes.locator_params(axis="x", integer=True, nbins=ticks, steps=[1, 2, 5, 10])


def _figure(subject: str, store: RunStore) -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=INCHES, layout="constrained")
    name = _plain(short_name(store.spec().env.source), MAX_NAME_CHARS)
    figure.suptitle(f"{subject} on {name}", fontweight="bold")
    return figure


def _label(axes: "Axes", x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _axes_under(figure: "Figure", note: str) -> "Axes":
    """Axes with a note between them and the title, centred as that is."""
    panel = figure.add_subfigure(figure.add_gridspec()[0])
    panel.suptitle(note, fontsize="medium", color=INK)
    return panel.subplots()


def _save(figure: "Figure", path: Path, has_legend: bool) -> None:
    if has_legend:
        figure.legend(frameon=False, loc="outside lower center", ncols=3, fontsize="small")
    figure.savefig(path, dpi=DPI, format="png")


def _plain(text: str, max_chars: int) -> str:
    """A user's text as a short label of one line. Matplotlib would read what lies between two $ as a formula."""
    return truncated(" ".join(text.split()), max_chars).replace("$", r"\$")


def _with_gaps(values: Iterable[float | None]) -> list[float]:
    """The values with NaN for None, which Matplotlib leaves out."""
    return [math.nan if value is None else value for value in values]
