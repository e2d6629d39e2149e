"""The Train tab's live panels: a run's status, charts and log.

The page polls a plain route for them. One of Gradio's events costs a browser a quarter of a second of processor time,
which on two cores would be taken from the training.
"""

from dataclasses import dataclass

from envs.core.errors import EnvlabError
from training import operations
from ui.panels import message, render


@dataclass(frozen=True)
class LiveView:
    """The answer to one poll, which `envlabLive` in dashboard.js reads."""

    panels: dict[str, str]  # HTML by the panel's name
    charts_version: str = ""  # changes when a step or an evaluation is logged
    status_version: str = ""  # changes when Stop or Resume may have to be enabled or disabled


def view(run_id: str, charts_version: str = "") -> LiveView:
    """The panels' contents. The charts are left out if `charts_version`, which the page has drawn, is current."""
    if not run_id:
        return _status_only(message("Press Start to train a model on this environment."))
    try:
        return _view_of_run(run_id, charts_version)
    except EnvlabError as error:
        return _status_only(message(str(error), "fail"))


def _view_of_run(run_id: str, drawn_version: str) -> LiveView:
    status = operations.get_status(run_id)
    state = status.state
    command = operations.command(operations.get_spec(run_id), state.policy) if state.example else ""
    panels = {
        "status": render("status.html", state=state, report=status.report, health=status.health, command=command),
        "log": render("log.html", log=status.log_tail),
    }
    charts_version = f"{run_id} {state.revision}"
    if charts_version != drawn_version:
        steps = operations.get_steps(run_id)
        panels["charts"] = render("training.html", steps=steps, state=state, diagnoses=operations.diagnose(steps))
    return LiveView(panels, charts_version, f"{run_id} {state.status} {state.stop_requested} {state.job}")


def _status_only(html: str) -> LiveView:
    return LiveView({"status": html, "charts": "", "log": ""})
