"""The files that a run can be exported as: what each is, what it needs of the run, and how it is written."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from training.exports import submission
from training.exports.script import script
from training.reports import pictures, tables
from training.reports.pages import report_page
from training.spec.settings import to_toml
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

SUBMISSION = "submission.zip"


@dataclass(frozen=True)
class ExportFile:
    description: str
    write: Callable[[RunStore, Path], None]
    lack: Callable[[RunStore], str | None] = lambda _: None  # what the run lacks for it, as in "has no steps"
    may_be_empty: bool = False  # whether it is written all the same then


def _write_report(store: RunStore, path: Path) -> None:
    path.write_text(report_page(store), "utf-8")


def _write_spec(store: RunStore, path: Path) -> None:
    path.write_text(to_toml(store.spec()), "utf-8")


def _write_script(store: RunStore, path: Path) -> None:
    path.write_text(script(store), "utf-8")


def _lack_of_steps(store: RunStore) -> str | None:
    return None if store.steps() else "has no training steps"


def _lack_of_episodes(store: RunStore) -> str | None:
    return None if store.page(EpisodeFilter(), size=1).total else "has no episodes"


def _lack_of_scores(store: RunStore) -> str | None:
    return None if store.report() else "has not finished its evaluation"


def _lack_of_verdict(store: RunStore) -> str | None:
    state = store.state()
    report = store.report()
    if state.policy is not None:
        return "is an evaluation, and has trained nothing"
    if report is None:
        return f"has no verdict yet (its status is {state.status})"
    if report.verdict is None:
        return "has no verdict, for the reason that `envlab show` gives"
    return _lack_of_steps(store)


FILES = {
    SUBMISSION: ExportFile(
        "A folder for judges: a README, the pictures, a Colab notebook, the report and the health check.",
        submission.write_zip,
        _lack_of_verdict,
    ),
    "report.html": ExportFile("The whole report as one page, which works offline.", _write_report),
    "scores.png": ExportFile("The held-out scores beside the baselines.", pictures.write_scores, _lack_of_scores),
    "reward.png": ExportFile("The reward at each training step.", pictures.write_reward, _lack_of_steps),
    "loss.png": ExportFile("The loss at each training step.", pictures.write_loss, _lack_of_steps),
    "episodes.jsonl": ExportFile(
        "Every episode as a whole transcript, one a line.", tables.write_lines, _lack_of_episodes, may_be_empty=True
    ),
    "episodes.csv": ExportFile(
        "A row for each turn, for a spreadsheet.", tables.write_episodes, _lack_of_episodes, may_be_empty=True
    ),
    "steps.csv": ExportFile(
        "A row of metrics for each training step.", tables.write_steps, _lack_of_steps, may_be_empty=True
    ),
    "spec.toml": ExportFile("Every setting of the run.", _write_spec),
    "train.py": ExportFile("A script that trains on this environment with stock TRL.", _write_script),
}

# The files of each kind that `envlab export --as` takes.
FORMATS = {
    "report": ["report.html"],
    "png": ["reward.png", "loss.png"],
    "jsonl": ["episodes.jsonl"],
    "csv": ["episodes.csv", "steps.csv"],
    "spec": ["spec.toml"],
    "script": ["train.py"],
    "submission": [SUBMISSION],
    "model": [],  # a folder, which is too large to serve as a file: see model.py
}
