"""A run as files to hand on: an offline report, pictures, tables and its spec."""

import csv
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.records import Turn
from training.evaluation.runs import read_run
from training.reports import charts, pages
from training.reports.script import script
from training.spec.settings import as_text, command, flatten, to_toml
from training.store.example import is_temporary
from training.store.home import home, open_run
from training.store.records import Step
from training.store.run_store import RunStore

MAX_REPLAYS = 64
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
EPISODE_COLUMNS = ("phase", "step", "group", "policy", "task", "family", "score", "advantage", "end_reason")
TURN_COLUMNS = ("observation", "completion", "action", "reward", "parts", "error")


def _report(store: RunStore, path: Path) -> None:
    run, spec = read_run(store), store.spec()
    listed = pages.listed_tasks(run.report, MAX_REPLAYS) if run.report else []
    provenance = store.provenance()
    page = (
        pages.templates()
        .get_template("report.html")
        .render(
            run=run,
            report=run.report,
            listed=listed,
            replays=run.report and [pages.load_replay(f"{run.id}:before", run.id, run.report, n) for n in listed],
            first=run.report and pages.typical_task(run.report),
            reduce=spec.reward.reduce,
            price=spec.hourly_price,
            held_out=store.state().held_out,
            command=command(spec, run.policy),
            settings={key: [value] for key, value in (flatten(spec) | provenance.versions).items()},
            style=(pages.STATIC / "envlab.css").read_text("utf-8"),
            script=(pages.STATIC / "envlab.js").read_text("utf-8"),
            plotly=pages.plotly_script().read_text("utf-8"),
        )
    )
    path.write_text(page, "utf-8")


def _picture(name: str) -> Callable[[RunStore, Path], None]:
    def draw(store: RunStore, path: Path) -> None:
        # Plotly needs a browser to write a picture, and Matplotlib does not.
        from matplotlib.figure import Figure

        if not (steps := store.steps()):
            raise EnvlabError(f"The run {store.id} has no training steps to draw.")
        x, y = charts.series(steps, lambda step: getattr(step, name))
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        axes.plot(x, _with_gaps(y), ".", color=charts.BLUE, alpha=0.45, label="each step")
        axes.plot(x, _with_gaps(charts.smoothed(y)), color=charts.BLUE, label="trend")
        if name == "reward" and (held_out := store.state().held_out):
            own = axes.twinx() if charts.needs_own_axis(steps, held_out) else axes
            label = "held out" if own is axes else "held out (right axis)"
            own.plot(list(held_out), _with_gaps(held_out.values()), "D", color=charts.ORANGE, label=label)
        axes.set(xlabel="step", ylabel=name)
        axes.set_title(f"{name.capitalize()} on {store.spec().env.source}", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        figure.legend(frameon=False, loc="outside lower center", ncols=3)
        figure.savefig(path, dpi=150, format="png")

    return draw


def _with_gaps(values: Iterable[float | None]) -> list[float]:
    return [float("nan") if value is None else value for value in values]


def _lines(store: RunStore, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{episode.model_dump_json()}\n" for episode in store.episodes())


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_text(value)
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text


def _write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_cell(value) for value in row] for row in rows)


def _episode_table(store: RunStore, path: Path) -> None:
    rows = (
        [
            number,
            *(getattr(episode, c) for c in EPISODE_COLUMNS),
            place,
            *(getattr(turn, c, None) for c in TURN_COLUMNS),
        ]
        for number, episode in enumerate(store.episodes(), 1)
        for place, turn in enumerate(list[Turn | None](episode.turns) or [None], 1)
    )
    _write_table(path, ("episode", *EPISODE_COLUMNS, "turn", *TURN_COLUMNS), rows)


def _step_table(store: RunStore, path: Path) -> None:
    _write_table(path, Step.model_fields, (step.model_dump().values() for step in store.steps()))


def _spec(store: RunStore, path: Path) -> None:
    path.write_text(to_toml(store.spec()), "utf-8")


def _script(store: RunStore, path: Path) -> None:
    path.write_text(script(store.spec(), store.action_schema()), "utf-8")


FORMATS: dict[str, dict[str, Callable[[RunStore, Path], None]]] = {
    "report": {"report.html": _report},
    "png": {"reward.png": _picture("reward"), "loss.png": _picture("loss")},
    "jsonl": {"episodes.jsonl": _lines},
    "csv": {"episodes.csv": _episode_table, "steps.csv": _step_table},
    "spec": {"spec.toml": _spec},
    "script": {"train.py": _script},
}


def export_file(run_id: str, name: str, folder: Path) -> Path:
    """One file of a format, by its name."""
    writers = {file: write for files in FORMATS.values() for file, write in files.items()}
    if name not in writers:
        raise EnvlabError(f"There is no export called {name}.")
    writers[name](open_run(run_id), folder / name)
    return folder / name


def export(run_id: str, kind: str = "report", out: Path | str | None = None) -> list[Path]:
    """Writes into the folder `out`, by default the run's `exports`. If `out` names a file, that is the first."""
    if kind not in FORMATS:
        raise EnvlabError(f"A run cannot be exported as `{kind}`. The formats are: {', '.join(FORMATS)}.")
    store = open_run(run_id)
    if not out and (is_temporary(store, home()) or not os.access(store.folder, os.W_OK)):
        raise EnvlabError(f"{home()} is read-only, so the run has no room for exports. Give a path with `--out`.")
    target = Path(out) if out else store.folder / "exports"
    first, *others = FORMATS[kind]
    is_file = target.suffix == Path(first).suffix and not target.is_dir()
    paths = [target if is_file else target / first]
    paths += [target.with_name(f"{target.stem}-{name}") if is_file else target / name for name in others]
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, write in zip(paths, FORMATS[kind].values(), strict=True):
            write(store, path)
    except OSError as error:
        raise EnvlabError(f"Cannot write to {target}: {error.strerror}.") from error
    return paths
