"""Writes into an exported model's card how it scored under an engine, beside the run that trained it."""

import json
from pathlib import Path

from envs.core.errors import EnvlabError
from training.exports.placing import rewrite
from training.hub.model_card import CARD, with_measurement
from training.hub.play_files import CONFIG
from training.store.report import Report


def run_of(folder: Path) -> str | None:
    """The id of the run that the folder's model was exported from, or None if it holds no exported model."""
    try:
        config = json.loads((folder / CONFIG).read_text("utf-8"))
        return str(config["run"]) if config["model"] is None else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def record(folder: Path, engine: str, is_served: bool, report: Report) -> None:
    """Adds a line to the card. `report` compares the run's final evaluation with the exported model's."""
    if report.delta is None or report.withheld:
        raise EnvlabError(f"It cannot be set against the run's own evaluation. {report.sentence}")
    try:
        rewrite(folder, CARD, with_measurement((folder / CARD).read_text("utf-8"), engine, is_served, report))
    except (OSError, UnicodeError) as error:
        raise EnvlabError(f"Cannot rewrite {folder / CARD}: {error}.") from error
