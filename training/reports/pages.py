"""Renders HTML from templates. Everything is escaped, so text from a model or an environment stays text."""

import importlib.resources
import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from envs.core.scoring import is_success
from training.evaluation.runs import read_run
from training.reports import charts, comparison_charts, observations, study_charts, words
from training.reports.drawing.scalars import label
from training.reports.replays import listed_tasks, load_replay, opening_task, running_scores, unsolved_tasks
from training.reports.reward_parts import explained, reward_meanings
from training.reports.story import Subject, load_story
from training.spec.settings import command, flatten
from training.store.run_store import RunStore

STATIC = Path(__file__).with_name("static")
TEMPLATES = Path(__file__).with_name("templates")
# The dashboard uses these too.
STYLES = (STATIC / "envlab.css", STATIC / "turns.css", STATIC / "story.css")
SCRIPTS = (STATIC / "replay.js", STATIC / "envlab.js")
MAX_REPLAYS = 64


def templates(*folders: Path) -> Environment:
    """A Jinja environment with the report's templates, filters and functions, and the templates of `folders` too."""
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
        "label": label,
        "clip": observations.clip,
        "json": _json,
    }
    environment.globals |= {
        "charts": charts,
        "comparison_charts": comparison_charts,
        "study_charts": study_charts,
        "words": words,
        "observations": observations,
        "explained": explained,
        "running_scores": running_scores,
        "is_success": is_success,
        "unsolved_tasks": unsolved_tasks,
    }
    return environment


def _json(value: Any, indent: int | None = None) -> str:
    """JSON as plain text, which is then escaped. Jinja's own `tojson` is not safe in a double-quoted attribute."""
    return json.dumps(value, ensure_ascii=False, indent=indent)


def plotly_script() -> Path:
    """The copy of plotly.js that ships with the Plotly package, so that no page needs the network."""
    return Path(str(importlib.resources.files("plotly") / "package_data" / "plotly.min.js"))


def report_page(store: RunStore, before: str | None = None, after: str | None = None, task: int | None = None) -> str:
    """The run's report as one HTML page, with its styles, scripts and replays inside it.

    With `before` or `after`, it tells of that comparison. It opens on `task`, or else on a typical one.
    """
    run = read_run(store)
    spec = store.spec()
    story = load_story(run.id, before, after) if run.report or before or after else None
    comparison: dict[str, Any] = {}
    if story:
        opened = opening_task(story.report, task)
        listed = listed_tasks(story.report, MAX_REPLAYS, opened)
        comparison = {
            "report": story.report,
            "listed": listed,
            "replays": [load_replay(story.before, story.after, story.report, number) for number in listed],
            "opened": opened,
            "show": "all",
        }
    settings = flatten(spec) | store.provenance().versions
    scripts = [plotly_script(), *SCRIPTS, STATIC / "report.js"]
    template = templates().get_template("report.html")
    return template.render(
        run=run,
        story=story,
        about=Subject.of(store),
        **comparison,
        reduce=spec.reward.reduce,
        price=spec.hourly_price,
        held_out=store.state().held_out,
        command=command(spec, run.policy),
        settings={key: [value] for key, value in settings.items()},
        meanings=reward_meanings(store),
        style="".join(path.read_text("utf-8") for path in STYLES),
        scripts=[path.read_text("utf-8") for path in scripts],
    )
