"""A run as it goes, for the Train tab.

The page polls a plain route. One of Gradio's events costs a browser a quarter of a second of processor time,
which on two cores would be taken from the training.
"""

from typing import Any

from envs.core.errors import EnvlabError
from training.evaluation.diagnoses import diagnose
from training.spec.settings import command
from training.store.home import open_run
from ui.panels import message, render


def view(run_id: str, drawn: str = "") -> dict[str, Any]:
    """The panels' contents. The charts are left out while `drawn` is still their version."""
    try:
        if not run_id:
            return _only(message("Press Start to train a model on this environment."))
        store = open_run(run_id)
        state = store.state()
        made_by = command(store.spec(), state.policy) if state.example else ""
        report = store.report() if state.status == "done" else None
        panels = {
            "status": render("status.html", state=state, report=report, health=store.health(), made_by=made_by),
            "log": render("log.html", log=store.log_tail()),
        }
        if (version := f"{run_id} {state.revision}") != drawn:
            steps = store.steps()
            panels["charts"] = render("training.html", steps=steps, state=state, diagnoses=diagnose(steps))
    except EnvlabError as error:
        return _only(message(str(error), "fail"))
    return {"panels": panels, "drawn": version, "stage": f"{run_id} {state.status} {state.stop_requested} {state.job}"}


def _only(status: str) -> dict[str, Any]:
    return {"panels": {"status": status, "charts": "", "log": ""}, "drawn": "", "stage": ""}
