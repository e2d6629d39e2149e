"""What the tabs share: the settings form, the run picker, and the components that link one tab to another."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from training import operations
from ui.form import Form

NO_RUN_YET = "There is no run yet. Press Start in Train."


@dataclass(frozen=True)
class Page:
    """The components that more than one tab uses."""

    blocks: gr.Blocks
    form: Form
    run: gr.Dropdown
    tabs: gr.Tabs
    start: gr.Button
    result_version: gr.State  # changes when another run is picked, and when the picked run ends
    status_changed: gr.Button  # hidden; dashboard.js clicks it when the picked run's status changes
    owners_only: list[Any] = field(default_factory=list)  # the controls that are greyed out for a visitor


def as_choices(labels: Mapping[str, str]) -> list[tuple[str, str]]:
    """A dropdown's (label, value) pairs, from labels by value."""
    return [(label, value) for value, label in labels.items()]


def run_choices() -> list[tuple[str, str]]:
    return as_choices(operations.run_labels())


def pick_run(run_id: str | None = None) -> Any:
    """An update of the run picker that lists the runs afresh, and picks this one or else the newest."""
    labels = operations.run_labels()
    if run_id not in labels:
        run_id = next(iter(labels), None)
    return gr.update(choices=as_choices(labels), value=run_id)
