"""Charts of training, step by step. A point's `customdata` is what the page reports when it is clicked."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from training.reports.figures import BLUE, ORANGE, PALETTE, WHITE, Figure, Trace, figure, label
from training.reports.series import Metric, Series, needs_own_axis, series, smoothed
from training.store.records import Step

MAX_SERIES = len(PALETTE)
FULL_HEIGHT = 300
MIX_HEIGHT = 260
TILE_HEIGHT = 190
LEGEND_ROW_HEIGHT = 18
# Series differ in dash or pattern too, so that colour alone never tells them apart.
DASHES = ("solid", "dash", "dot", "dashdot")
PATTERNS = ("", "/", ".", "\\", "x", "-", "+", "|")
SHARE_AXIS = {"range": [-0.04, 1.04], "tickformat": ".0%"}
RIGHT_AXIS = {
    "overlaying": "y",
    "side": "right",
    "tickfont": {"color": ORANGE},
    "showgrid": False,
    "zeroline": False,
    "automargin": True,
}


def reward(steps: Sequence[Step], held_out: dict[int, float | None]) -> Figure:
    """Each step's mean reward, its trend within a band of one standard deviation, and the held-out scores."""
    rewards = series(steps, attrgetter("reward"))
    points = {
        "name": "each step",
        "x": rewards.steps,
        "y": rewards.values,
        "mode": "markers",
        "customdata": [{"step": step} for step in rewards.steps],
        "marker": {"color": BLUE, "size": 5, "opacity": 0.5},
    }
    band = _band(rewards, series(steps, attrgetter("reward_std")))
    traces = [*band, points, _trend("trend", rewards, hoverinfo="skip")]
    layout: dict[str, Any] = {"hovermode": "x"}
    if held_out:
        markers = _held_out_markers(held_out)
        if needs_own_axis(steps, held_out):
            markers |= {"name": "held out (right axis)", "yaxis": "y2"}
            layout["yaxis2"] = RIGHT_AXIS
        traces.append(markers)
    return figure("Reward", traces, FULL_HEIGHT, "step", **layout)


def _band(means: Series, deviations: Series) -> list[Trace]:
    """Two invisible lines around the trend, with the space between them filled."""
    trend = list(zip(smoothed(means.values), smoothed(deviations.values), strict=True))
    lower = [None if mean is None else mean - (deviation or 0) for mean, deviation in trend]
    upper = [None if mean is None else mean + (deviation or 0) for mean, deviation in trend]
    edge = {"x": means.steps, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    return [
        {**edge, "y": lower, "showlegend": False},
        {**edge, "y": upper, "name": "± 1 s.d.", "fill": "tonexty", "fillcolor": "rgba(59,120,231,0.13)"},
    ]


def _held_out_markers(held_out: dict[int, float | None]) -> Trace:
    steps = sorted(held_out)
    return {
        "name": "held out",
        "x": steps,
        "y": [held_out[step] for step in steps],
        "mode": "markers",
        "marker": {"color": ORANGE, "size": 11, "symbol": "diamond"},
    }


def training_details(steps: Sequence[Step]) -> list[Figure]:
    """The small charts under the reward's."""
    tiles = [
        _metric_tile("Tied groups", steps, "tied_share", yaxis=SHARE_AXIS),
        _metric_tile("Valid actions", steps, "valid_rate", yaxis=SHARE_AXIS),
        _metric_tile("Entropy", steps, "entropy"),
        _metric_tile("Loss", steps, "loss"),
        _metric_tile("Sampler–trainer gap", steps, "logprob_gap", yaxis={"exponentformat": "e", "rangemode": "tozero"}),
        _parts_tile("Reward parts, per turn", steps, "parts"),
        _parts_tile("Shaping, in training only", steps, "shaping_parts"),
    ]
    return [tile for tile in tiles if tile]


def _metric_tile(title: str, steps: Sequence[Step], field: str, **layout: Any) -> Figure:
    values = series(steps, attrgetter(field))
    traces = [_line(title, values, opacity=0.3), _trend("trend", values)]
    return figure(title, traces, TILE_HEIGHT, showlegend=False, **layout)


def _parts_tile(title: str, steps: Sequence[Step], field: str) -> Figure | None:
    """A line for each entry of a step's dictionary `field`, or None if it never has one."""
    names = sorted({name for step in steps for name in getattr(step, field)})[:MAX_SERIES]
    if not names:
        return None
    traces = [_trend(name, series(steps, _entry(field, name)), index) for index, name in enumerate(names)]
    # A tile is so narrow that its legend takes a row for each line.
    return figure(title, traces, TILE_HEIGHT + LEGEND_ROW_HEIGHT * len(traces), showlegend=True)


def action_mix(steps: Sequence[Step]) -> Figure:
    """The share of each kind of action, stacked. Rare kinds are drawn as one."""
    totals: Counter[str] = Counter()
    for step in steps:
        totals.update(step.actions)
    frequent = [name for name, _ in totals.most_common(MAX_SERIES - 1)]
    shares = {name: _entry("actions", name) for name in frequent}
    if len(totals) > len(frequent):
        shares["all others"] = lambda step: max(0.0, 1 - sum(step.actions.get(name, 0) for name in frequent))
    traces = [_area(name, series(steps, share), index) for index, (name, share) in enumerate(shares.items())]
    title = "Mix of actions in training"
    return figure(title, traces, MIX_HEIGHT, "step", yaxis=SHARE_AXIS, showlegend=True, hovermode="x")


def curves(runs: dict[str, Sequence[Step]]) -> Figure:
    """The reward trends of several runs, by name, in one chart."""
    traces = [
        _trend(name, series(steps, attrgetter("reward")), index) for index, (name, steps) in enumerate(runs.items())
    ]
    return figure("Reward trend", traces, FULL_HEIGHT, "step", showlegend=True)


def _entry(field: str, name: str) -> Metric:
    return lambda step: getattr(step, field).get(name, 0.0)


def _line(name: str, points: Series, index: int = 0, **options: Any) -> Trace:
    """A line in the style of the chart's `index`th series. A single point is drawn as a marker."""
    return {
        "name": label(name),
        "x": points.steps,
        "y": points.values,
        "mode": "lines" if len(points.steps) > 1 else "markers",
        "line": {"color": PALETTE[index % len(PALETTE)], "dash": DASHES[index % len(DASHES)], "width": 2},
        **options,
    }


def _trend(name: str, points: Series, index: int = 0, **options: Any) -> Trace:
    return _line(name, Series(points.steps, smoothed(points.values)), index, **options)


def _area(name: str, points: Series, index: int) -> Trace:
    colour = PALETTE[index]
    return _trend(
        name,
        points,
        line={"color": colour, "dash": "solid", "width": 1},
        stackgroup="mix",
        fillpattern={"shape": PATTERNS[index], "solidity": 0.1, "bgcolor": f"{colour}99", "fgcolor": WHITE},
        customdata=[{"step": step} for step in points.steps],
    )
