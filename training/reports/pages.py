"""HTML from templates. Everything is escaped, so text from a model or an environment stays text."""

import dataclasses
import importlib.resources
import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from envs.core.observation import image_address, is_binary
from envs.core.records import Episode, Turn, score
from envs.core.scoring import is_success
from envs.core.spec import Reduce
from training.evaluation.stored import locate
from training.reports import charts, words
from training.spec.settings import as_text
from training.store.report import Report

STATIC = Path(__file__).with_name("static")
TEMPLATES = Path(__file__).with_name("templates")


def layout(value: Any, nested: bool = False) -> str:
    """How a part of an observation reads best."""
    if image_address(value):
        return "image"
    if is_binary(value):
        return "binary"
    if isinstance(value, dict):
        is_brief = all(not isinstance(item, dict | list) and len(str(item)) <= 12 for item in value.values())
        return "pairs" if nested and value and is_brief else "fields"
    if isinstance(value, list):
        if value and all(isinstance(item, dict) for item in value):
            return "table"
        if value and all(isinstance(item, list) for item in value):
            return "grid"
        return "list" if any(len(str(item)) > 24 for item in value) else "text"
    return "code" if isinstance(value, str) and "\n" in value.strip() else "text"


def clip(value: Any, most: int = 6000) -> str:
    text = as_text(value)
    return text if len(text) <= most else f"{text[:most]} [{len(text) - most} more characters]"


def running_scores(turns: list[Turn], reduce: Reduce) -> list[float | None]:
    return [score(turns[: count + 1], reduce) for count in range(len(turns))]


def templates(*folders: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": words.number,
        "percent": words.percent,
        "duration": words.duration,
        "with_code": words.with_code,
        "layout": layout,
        "clip": clip,
        "image_address": image_address,
        "json": lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent),
        "columns": lambda rows: list(dict.fromkeys(key for row in rows for key in row))[:20],
    }
    environment.globals |= {
        "charts": charts,
        "words": words,
        "running_scores": running_scores,
        "is_success": is_success,
    }
    return environment


@dataclass(frozen=True)
class Replay:
    """Two episodes of one task, turn against turn."""

    number: int
    before: Episode | None
    after: Episode

    @property
    def turns(self) -> list[tuple[Turn | None, Turn | None]]:
        return list(itertools.zip_longest(self.before.turns if self.before else [], self.after.turns))

    @property
    def first_difference(self) -> int | None:
        differing = (n for n, (a, b) in enumerate(self.turns) if (a and a.action) != (b and b.action))
        return next(differing, None) if self.before else None


def typical_task(report: Report) -> int:
    """The task whose change is the median one: a fair replay to open with."""
    ranked = sorted(range(len(report.tasks)), key=lambda number: report.tasks[number].change)
    return ranked[len(ranked) // 2] if ranked else 0


def listed_tasks(report: Report, most: int) -> list[int]:
    """All tasks if they are few; else the worst regressions, the typical task and an even spread."""
    ranked = sorted(range(len(report.tasks)), key=lambda number: report.tasks[number].change)
    if len(ranked) <= most:
        return sorted(ranked)
    losses = [number for number in ranked[: most // 2] if report.tasks[number].change < 0]
    spread = ranked[:: math.ceil(len(ranked) / (most - len(losses) - 1))]
    return list(dict.fromkeys([*losses, typical_task(report), *spread]))


def load_replay(before: str | None, after: str, report: Report, number: int) -> Replay:
    """`before` and `after` name evaluations, as `compare` takes them."""

    def episode(reference: str, group: int) -> Episode:
        store, wanted = locate(reference)
        return next(store.episodes(dataclasses.replace(wanted, group=group)))

    task = report.tasks[number]
    first = episode(before, task.before_group) if before and task.before_group is not None else None
    return Replay(number, first, episode(after, task.after_group))


def plotly_script() -> Path:
    """The copy that ships with the Plotly package, so that no page needs the network."""
    return Path(str(importlib.resources.files("plotly") / "package_data" / "plotly.min.js"))
