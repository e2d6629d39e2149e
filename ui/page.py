"""What the tabs share: the settings form, the run picker, and the ways from one tab to another."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from training.store.example import EXAMPLE_ID
from training.store.home import open_run, stores
from training.store.run_store import RunStore
from ui.form import Form


@dataclass(frozen=True)
class Page:
    blocks: gr.Blocks
    form: Form
    run: gr.Dropdown
    tabs: gr.Tabs
    ended: gr.State  # changes when the picked run ends
    start: gr.Button
    stage: gr.Button  # unseen; the page presses it when the picked run reaches another stage
    owners_only: list[Any] = field(default_factory=list)  # the controls that are greyed out for a visitor


def run_label(store: RunStore) -> str:
    try:
        state, spec = store.state(), store.spec()
    except EnvlabError:
        return f"{store.id} (damaged)"
    if state.example:
        return f"Example run · {spec.env.source}"
    what = state.name or (f"evaluation of {state.policy}" if state.policy else spec.env.source)
    return f"{what} · {time.strftime('%d %b %H:%M', time.localtime(state.created))} · {store.id[-4:]}"


def all_stores() -> list[RunStore]:
    found = stores()
    with suppress(EnvlabError, OSError):
        found.append(open_run(EXAMPLE_ID))
    return found


def run_choices() -> list[tuple[str, str]]:
    return [(run_label(store), store.id) for store in all_stores()]


def pick_run(run_id: str | None = None) -> Any:
    """An update that lists the runs afresh, and picks this one or else the newest."""
    choices = run_choices()
    ids = [value for _, value in choices]
    return gr.update(choices=choices, value=run_id if run_id in ids else next(iter(ids), None))
