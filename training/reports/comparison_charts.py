"""Charts of a Report: the policies' mean scores, and each task before against after."""

import math
from collections import defaultdict
from typing import NamedTuple

from training.reports.figures import BLUE, GREEN, GREY, ORANGE, RED, WHITE, Figure, Trace, figure, label
from training.reports.words import task_outcome
from training.store.report import Report

HEIGHT = 290
MAX_LABEL_CHARS = 29
MIN_NEGATIVE_SHARE = 0.25  # of the axis; it leaves room for the number at the end of a short negative bar
MIN_MARKER_SIZE = 9
MARKER_GROWTH = 14


class Bar(NamedTuple):
    name: str
    mean: float | None
    colour: str


class Point(NamedTuple):
    before: float
    after: float


class Style(NamedTuple):
    name: str
    colour: str
    symbol: str


STYLES = {
    "win": Style("better", GREEN, "triangle-up"),
    "tie": Style("same", GREY, "circle"),
    "loss": Style("worse", RED, "triangle-down"),
}


def policies(report: Report) -> Figure:
    """A bar for each policy's mean score."""
    bars = _bars(report)
    positions = list(range(len(bars)))
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": [bar.mean for bar in bars],
        "y": positions,
        "marker": {"color": [bar.colour for bar in bars]},
        "texttemplate": "%{x:.2f}",
        "textposition": "auto",
        "textangle": 0,
        "insidetextfont": {"color": WHITE},
        "cliponaxis": False,
        "hoverinfo": "x",
    }
    y_axis = {
        "autorange": "reversed",
        "tickvals": positions,
        "ticktext": [label(_shortened(bar.name)) for bar in bars],
        "showgrid": False,
        "zeroline": False,
    }
    chart = figure("Mean held-out score", [trace], HEIGHT, "mean score", yaxis=y_axis, margin={"r": 40})
    ends = [0, *(bar.mean or 0 for bar in bars)]
    low, high = min(ends), max(ends)
    if low < 0:
        chart["layout"]["xaxis"]["range"] = [min(low, -MIN_NEGATIVE_SHARE * (high - low)), high]
    return chart


def _bars(report: Report) -> list[Bar]:
    """From top to bottom: the baselines, the model at each stage, and the oracle."""
    baselines = [Bar(baseline.policy, baseline.mean, GREY) for baseline in report.baselines]
    bars = [bar for bar in baselines if bar.name != "oracle"]
    if report.before:
        bars.append(Bar(report.before.policy, report.before.mean, ORANGE))
    bars += [Bar("after SFT", stage.after.mean, GREEN) for stage in report.stages[:-1]]
    bars.append(Bar(report.after.policy, report.after.mean, BLUE))
    return bars + [bar for bar in baselines if bar.name == "oracle"]


def _shortened(name: str) -> str:
    return name if len(name) <= MAX_LABEL_CHARS else f"{name[:12]}…{name[-16:]}"


def tasks(report: Report) -> Figure | None:
    """Each task's score after against its score before, or None if no task has both.

    Tasks with the same two scores share a marker, whose size grows with their number.
    """
    points: dict[Point, list[int]] = defaultdict(list)  # the tasks at each point, as indices into `report.tasks`
    for index, task in enumerate(report.tasks):
        if task.before is not None and task.after is not None:
            points[Point(_rounded(task.before), _rounded(task.after))].append(index)
    if not points:
        return None

    scores = [score for point in points for score in point]
    ends = [min(scores), max(scores)]
    diagonal = {
        "x": ends,
        "y": ends,
        "mode": "lines",
        "line": {"color": GREY, "dash": "dot", "width": 1},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    traces = [diagonal, *(_markers(report, points, outcome) for outcome in STYLES)]
    title = "Each task, before against after"
    return figure(title, traces, HEIGHT, "before", yaxis={"title": {"text": "after"}}, showlegend=True)


def _rounded(score: float) -> float:
    """The score without the last digits, in which equal sums of rewards may differ."""
    return float(f"{score:.12g}")


def _markers(report: Report, points: dict[Point, list[int]], outcome: str) -> Trace:
    """The markers of the tasks with this outcome. A click on one picks its first task."""
    style = STYLES[outcome]
    max_count = max(map(len, points.values()))
    shown = {point: indices for point, indices in points.items() if task_outcome(report.tasks[indices[0]]) == outcome}
    sizes = [MIN_MARKER_SIZE + MARKER_GROWTH * math.sqrt((len(indices) - 1) / max_count) for indices in shown.values()]

    def hover_text(indices: list[int]) -> str:
        return f"{len(indices)} tasks" if len(indices) > 1 else label(report.tasks[indices[0]].task)

    return {
        "name": style.name,
        "x": [point.before for point in shown],
        "y": [point.after for point in shown],
        "mode": "markers",
        "marker": {"color": style.colour, "symbol": style.symbol, "size": sizes},
        "customdata": [{"task": indices[0]} for indices in shown.values()],
        "text": [hover_text(indices) for indices in shown.values()],
        "hovertemplate": "%{text}: %{x:.2f} → %{y:.2f}<extra></extra>",
    }
