"""Numbers, times and phases as people read them."""

import re

from markupsafe import Markup, escape

from training.store.records import Progress
from training.store.report import Summary

PHASES = {
    "queued": "Queued",
    "check": "Checking the environment",
    "baseline": "Playing the baselines",
    "before": "Evaluating before training",
    "teacher": "Collecting the teacher's episodes",
    "sft": "Imitating the teacher",
    "sft_evaluation": "Evaluating after SFT",
    "job": "Waiting for the job",
    "train": "Training",
    "after": "Evaluating on held-out tasks",
    "done": "Done",
}


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "–"
    digits = ".2f" if value == 0 or 0.01 <= abs(value) < 1e12 else ".2g"
    return format(value + 0.0, f"{'+' if signed else ''}{digits}")


def gist(replies: str) -> str:
    """The values of JSON replies, which may be cut short, without their keys and marks."""
    return re.sub(r'"\w+": ?|"\w*$|[{}"]', "", replies) if replies.startswith('{"') else replies


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


def headings(threshold: float | None) -> list[str]:
    """Of a table of policies. There is no success rate without a threshold."""
    success = [] if threshold is None else [f"Success (score ≥ {threshold:g})"]
    return ["Mean score", *success, "Finished", "Unscored", "Valid actions"]


def figures(side: Summary, threshold: float | None) -> list[str]:
    """One policy's row under `headings`."""
    success = [] if threshold is None else [side.success_rate]
    shares = [*success, side.finished_share, side.unscored / max(side.episodes, 1), side.valid_rate]
    return [number(side.mean), *map(percent, shares)]


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def progress_line(progress: Progress) -> str:
    line = PHASES.get(progress.phase, progress.phase)
    if progress.total:
        line += f": {'step' if progress.phase in ('train', 'sft') else 'episode'} {progress.done} of {progress.total}"
    if progress.seconds_left is not None:
        line += f", about {duration(progress.seconds_left)} left"
    return f"{line}. {progress.note}".strip()


def with_code(text: str) -> Markup:
    """Escaped text, in which `backticks` mark code and nothing else is markup."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        return escape(text)
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(pieces))
