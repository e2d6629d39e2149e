"""Plotly figures as plain data. The page sets the colours that depend on its theme."""

import html
import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from training.store.records import Step
from training.store.report import Report

Figure = dict[str, Any]
Trace = dict[str, Any]
MAX_POINTS = 300
MAX_SERIES = 8
BLUE, ORANGE, GREEN, RED, GREY = "#3b78e7", "#e08a1e", "#1a9e6c", "#d9485f", "#8a919e"
PALETTE = (BLUE, ORANGE, GREEN, RED, "#9061d9", "#1ea5b8", "#b5844f", GREY)
DASHES = ("solid", "dash", "dot", "dashdot")
PATTERNS = ("", "/", ".", "\\", "x", "-", "+", "|")
SHARE_AXIS = {"range": [-0.04, 1.04], "tickformat": ".0%"}


def _text(value: str) -> str:
    """Plotly reads a little HTML in its labels, links included."""
    return html.escape(value, quote=False)


def _figure(title: str, traces: list[Trace], height: int = 190, x: str = "", **layout: Any) -> Figure:
    return {"title": title, "data": traces, "layout": {"height": height, "xaxis": {"title": {"text": x}}, **layout}}


def _mean(values: list[float]) -> float | None:
    return float(f"{statistics.fmean(values):.5g}") if values else None


def series(steps: Sequence[Step], value: Callable[[Step], float | None]) -> tuple[list[int], list[float | None]]:
    """At most `MAX_POINTS` means. A missing value is a gap."""
    size = max(1, math.ceil(len(steps) / MAX_POINTS))
    buckets = [steps[start : start + size] for start in range(0, len(steps), size)]
    known = ([v for v in map(value, bucket) if v is not None and math.isfinite(v)] for bucket in buckets)
    return [bucket[-1].step for bucket in buckets], list(map(_mean, known))


def smoothed(values: Sequence[float | None]) -> list[float | None]:
    """The mean over the last tenth of the run, or the last ten points."""
    width = min(10, max(1, len(values) // 5)) if len(values) < 100 else len(values) // 10
    windows = ([v for v in values[max(0, end - width) : end] if v is not None] for end in range(1, len(values) + 1))
    return list(map(_mean, windows))


def _line(name: str, x: Sequence[Any], y: Sequence[Any], series_number: int = 0, **extra: Any) -> Trace:
    line = {"color": PALETTE[series_number % len(PALETTE)], "dash": DASHES[series_number % len(DASHES)], "width": 2}
    return {"name": _text(name), "x": x, "y": y, "mode": "lines" if len(x) > 1 else "markers", "line": line, **extra}


def _trend(name: str, x: Sequence[Any], y: Sequence[Any], series_number: int = 0, **extra: Any) -> Trace:
    return _line(name, x, smoothed(y), series_number, **extra)


def reward(steps: Sequence[Step], held_out: dict[int, float | None]) -> Figure:
    x, y = series(steps, lambda step: step.reward)
    spread = series(steps, lambda step: step.reward_std)[1]
    middle, reach = smoothed(y), smoothed(spread)
    edges = [
        [None if m is None else m + sign * (r or 0) for m, r in zip(middle, reach, strict=True)] for sign in (-1, 1)
    ]
    band = {"x": x, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    picks = [{"step": step} for step in x]
    traces: list[Trace] = [
        {**band, "y": edges[0], "showlegend": False},
        {**band, "y": edges[1], "name": "± 1 s.d.", "fill": "tonexty", "fillcolor": "rgba(59,120,231,0.13)"},
        {
            "name": "each step",
            "x": x,
            "y": y,
            "mode": "markers",
            "customdata": picks,
            "marker": {"color": BLUE, "size": 5, "opacity": 0.5},
        },
        _line("trend", x, middle, hoverinfo="skip"),
    ]
    layout: dict[str, Any] = {"hovermode": "x"}
    if held_out:
        marker = {"color": ORANGE, "size": 11, "symbol": "diamond"}
        at = sorted(held_out)
        traces.append(
            {"name": "held out", "x": at, "y": [held_out[s] for s in at], "mode": "markers", "marker": marker}
        )
        if needs_own_axis(steps, held_out):
            traces[-1] |= {"name": "held out (right axis)", "yaxis": "y2"}
            plain = {"showgrid": False, "zeroline": False, "automargin": True}
            layout["yaxis2"] = {"overlaying": "y", "side": "right", "tickfont": {"color": ORANGE}, **plain}
    return _figure("Reward", traces, 300, "step", **layout)


def needs_own_axis(steps: Sequence[Step], held_out: dict[int, float | None]) -> bool:
    """Whether held-out scores would flatten the curve, as sums over episodes do beside the rewards of single turns."""
    own = [s.reward + sign * (s.reward_std or 0) for s in steps if s.reward is not None for sign in (-1, 1)]
    both = [*own, *(score for score in held_out.values() if score is not None)]
    return bool(own) and max(both) - min(both) > 2 * (max(own) - min(own)) > 0


def training_details(steps: Sequence[Step]) -> list[Figure]:
    def single(title: str, name: str, **layout: Any) -> Figure:
        x, y = series(steps, lambda step: getattr(step, name))
        return _figure(title, [_line(title, x, y, opacity=0.3), _trend("trend", x, y)], showlegend=False, **layout)

    figures = [
        single("Tied groups", "tied_share", yaxis=SHARE_AXIS),
        single("Valid actions", "valid_rate", yaxis=SHARE_AXIS),
        single("Entropy", "entropy"),
        single("Loss", "loss"),
        single("Sampler–trainer gap", "logprob_gap", yaxis={"exponentformat": "e", "rangemode": "tozero"}),
    ]
    names = sorted({name for step in steps for name in step.parts})[:MAX_SERIES]
    parts = [_trend(name, *series(steps, _entry("parts", name)), number) for number, name in enumerate(names)]
    names = sorted({name for step in steps for name in step.shaping_parts})[:MAX_SERIES]
    shaping = [_trend(name, *series(steps, _entry("shaping_parts", name)), n) for n, name in enumerate(names)]
    named = {"Reward parts, per turn": parts, "Shaping, in training only": shaping}
    # In a tile, the legend takes a row for each line.
    return [
        *figures,
        *(_figure(t, lines, 190 + 18 * len(lines), showlegend=True) for t, lines in named.items() if lines),
    ]


def _entry(table: str, name: str) -> Callable[[Step], float]:
    return lambda step: getattr(step, table).get(name, 0.0)


def action_mix(steps: Sequence[Step]) -> Figure:
    totals: Counter[str] = Counter()
    for step in steps:
        totals.update(step.actions)
    common = [name for name, _ in totals.most_common(MAX_SERIES - 1)]
    shares = {name: _entry("actions", name) for name in common}
    if len(totals) > len(common):
        shares["all others"] = lambda step: max(0.0, 1 - sum(step.actions.get(name, 0) for name in common))
    traces = []
    for number, (name, share) in enumerate(shares.items()):
        x, y = series(steps, share)
        fill = {"shape": PATTERNS[number], "solidity": 0.1, "bgcolor": f"{PALETTE[number]}99", "fgcolor": "#ffffff"}
        traces.append(
            _trend(name, x, y, number, stackgroup="mix", fillpattern=fill, customdata=[{"step": s} for s in x])
        )
        traces[-1]["line"] |= {"dash": "solid", "width": 1}
    return _figure("Mix of actions in training", traces, 260, "step", yaxis=SHARE_AXIS, showlegend=True, hovermode="x")


def curves(runs: dict[str, Sequence[Step]]) -> Figure:
    traces = [_trend(name, *series(runs[name], lambda step: step.reward), number) for number, name in enumerate(runs)]
    return _figure("Reward trend", traces, 300, "step", showlegend=True)


def policies(report: Report) -> Figure:
    rows = [(each.policy, each.mean, GREY) for each in report.baselines if each.policy != "oracle"]
    rows += [(f"before: {report.before.policy}", report.before.mean, ORANGE)] if report.before else []
    rows += [("after SFT", stage.after.mean, GREEN) for stage in report.stages[:-1]]
    rows += [(f"after: {report.after.policy}" if report.before else report.after.policy, report.after.mean, BLUE)]
    rows += [(each.policy, each.mean, GREY) for each in report.baselines if each.policy == "oracle"]
    names, means, colours = zip(*rows, strict=True)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": means,
        "y": list(range(len(rows))),
        "marker": {"color": colours},
        "texttemplate": "%{x:.2f}",
        "textposition": "auto",
        "textangle": 0,
        "insidetextfont": {"color": "#ffffff"},
        "cliponaxis": False,
        "hoverinfo": "x",
    }
    labels = [_text(name if len(name) < 30 else f"{name[:12]}…{name[-16:]}") for name in names]
    axis = {
        "autorange": "reversed",
        "tickvals": list(range(len(rows))),
        "ticktext": labels,
        "showgrid": False,
        "zeroline": False,
    }
    figure = _figure("Mean held-out score", [bars], 290, "mean score", yaxis=axis, margin={"r": 40})
    low, high = (pick(0, *(mean or 0 for mean in means)) for pick in (min, max))
    if low < 0:  # Room for the figure at the end of a short negative bar.
        figure["layout"]["xaxis"]["range"] = [min(low, -0.25 * (high - low)), high]
    return figure


def tasks(report: Report) -> Figure | None:
    """Tasks with the same two scores share a point, sized by their number."""
    scored = [(n, task) for n, task in enumerate(report.tasks) if task.before is not None and task.after is not None]
    if not scored:
        return None
    points: dict[tuple[float, float], list[int]] = {}
    for number, task in scored:
        points.setdefault((float(f"{task.before:.12g}"), float(f"{task.after:.12g}")), []).append(number)
    ends = [min(map(min, points)), max(map(max, points))]
    traces: list[Trace] = [
        {
            "x": ends,
            "y": ends,
            "mode": "lines",
            "line": {"color": GREY, "dash": "dot", "width": 1},
            "hoverinfo": "skip",
            "showlegend": False,
        }
    ]
    most = max(map(len, points.values()))
    for name, sign, colour, symbol in (
        ("better", 1, GREEN, "triangle-up"),
        ("same", 0, GREY, "circle"),
        ("worse", -1, RED, "triangle-down"),
    ):
        own = {point: numbers for point, numbers in points.items() if np.sign(report.tasks[numbers[0]].change) == sign}
        sizes = [9 + 14 * math.sqrt((len(numbers) - 1) / most) for numbers in own.values()]
        traces.append(
            {
                "name": name,
                "x": [before for before, _ in own],
                "y": [after for _, after in own],
                "mode": "markers",
                "marker": {"color": colour, "symbol": symbol, "size": sizes},
                "customdata": [{"task": numbers[0]} for numbers in own.values()],
                "text": [f"{len(n)} tasks" if len(n) > 1 else _text(report.tasks[n[0]].task) for n in own.values()],
                "hovertemplate": "%{text}: %{x:.2f} → %{y:.2f}<extra></extra>",
            }
        )
    return _figure(
        "Each task, before against after", traces, 290, "before", yaxis={"title": {"text": "after"}}, showlegend=True
    )
