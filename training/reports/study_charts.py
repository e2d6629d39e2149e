"""Charts of a Study: each arm's gain, and its curves with their spread over seeds."""

from envs.core.rendering import truncated
from training.reports.charts import DASHES, FULL_HEIGHT
from training.reports.figures import GREY, PALETTE, Figure, Trace, figure, label
from training.spec.settings import as_text
from training.store.study import Arm, Curve, Study

MAX_LABEL_CHARS = 22
ROW_HEIGHT = 34
AXES_HEIGHT = 90
BAND_OPACITY = "26"  # in hexadecimal, after a colour
RUN_OFFSET = 0.2  # of a row, so that the runs' dots do not hide under the interval
MIN_HELD_OUT_POINTS = 3  # Two are only before and after, which the table has.


def gains(study: Study) -> Figure | None:
    """A row for each arm: its gain with the interval, and a dot for each run. A click on a dot picks the run."""
    rows = [(_name(arm), arm, _colour(index)) for index, arm in enumerate(study.arms) if arm.gains]
    if not rows:
        return None
    names: list[str] = []
    traces = []
    for name, arm, colour in rows:
        traces += [_interval(len(names), arm.mean, arm.low, arm.high, colour), _run_dots(len(names), arm, colour)]
        names.append(name)
        if study.confirmation and arm.name == study.best:
            fresh = study.confirmation
            traces.append(_interval(len(names), fresh.mean, fresh.low, fresh.high, colour))
            names.append(f"{arm.name}, fresh tasks")
    y_axis = {
        "range": [len(names) - 0.4, -0.6],
        "tickvals": list(range(len(names))),
        "ticktext": names,
        "showgrid": False,
        "zeroline": False,
    }
    x_axis = {"title": {"text": "gain in held-out score"}, "rangemode": "tozero", "zerolinecolor": GREY}
    height = max(FULL_HEIGHT, AXES_HEIGHT + ROW_HEIGHT * len(names))
    title = "Gain, with its 95% interval and a dot for each run"
    return figure(title, traces, height, xaxis=x_axis, yaxis=y_axis, showlegend=False)


def _interval(row: int, mean: float | None, low: float | None, high: float | None, colour: str) -> Trace:
    return {
        "x": [low, mean, high],
        "y": [row] * 3,
        "mode": "lines+markers",
        "line": {"color": colour, "width": 2},
        "marker": {
            "color": colour,
            "size": [10, 12, 10],
            "opacity": 1,
            "symbol": ["line-ns-open", "diamond", "line-ns-open"],
        },
        "hovertemplate": "%{x:+.3f}<extra></extra>",
    }


def _run_dots(row: int, arm: Arm, colour: str) -> Trace:
    runs = [(run.id, run.seed) for run in arm.seeds if run.id and run.id in arm.gains]
    return {
        "x": [arm.gains[run_id] for run_id, _ in runs],
        "y": [row + RUN_OFFSET] * len(runs),
        "mode": "markers",
        "marker": {"color": colour, "size": 7, "opacity": 0.6},
        "customdata": [{"run": run_id} for run_id, _ in runs],
        "text": [f"seed {seed}" for _, seed in runs],
        "hovertemplate": "%{text}: %{x:+.3f}<extra></extra>",
    }


def reward(study: Study) -> Figure | None:
    title = "Reward in training, from the lowest seed to the highest"
    return _curves(title, "reward", study, [arm.reward_curve for arm in study.arms])


def held_out(study: Study) -> Figure | None:
    curves = [arm.held_out_curve for arm in study.arms]
    if all(len(curve.steps) < MIN_HELD_OUT_POINTS for curve in curves):
        return None
    return _curves("Held-out score, from the lowest seed to the highest", "held-out score", study, curves)


def _curves(title: str, y_title: str, study: Study, curves: list[Curve]) -> Figure | None:
    traces: list[Trace] = []
    for index, (arm, curve) in enumerate(zip(study.arms, curves, strict=True)):
        if not curve.steps:
            continue
        colour = _colour(index)
        dash = DASHES[(index + index // len(PALETTE)) % len(DASHES)]  # Arms of one colour differ in their dash.
        shared = {"x": curve.steps, "legendgroup": arm.name}
        edge = {**shared, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
        traces += [
            {**edge, "y": curve.low},
            {**edge, "y": curve.high, "fill": "tonexty", "fillcolor": colour + BAND_OPACITY},
            {
                **shared,
                "name": _name(arm),
                "y": curve.mean,
                "mode": "lines" if len(curve.steps) > 1 else "markers",
                "line": {"color": colour, "dash": dash, "width": 2},
            },
        ]
    if not traces:
        return None
    y_axis = {"title": {"text": y_title}}
    return figure(title, traces, FULL_HEIGHT, "step", yaxis=y_axis, showlegend=len(study.arms) > 1, hovermode="x")


def _colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def _name(arm: Arm) -> str:
    if not arm.settings:
        return "all seeds"
    name = f"{arm.name}: {', '.join(map(as_text, arm.settings.values()))}"
    return label(truncated(name, MAX_LABEL_CHARS))
