"""The Runs tab: all runs in one table, and one environment's leaderboard."""

from collections.abc import Mapping

from envs.core.errors import EnvlabError
from training import operations
from ui.panels import Action, Outcome, View, render
from ui.visit import Visit, edits_of

MAX_OVERLAID = 8


def _ticked(visit: Visit) -> list[str]:
    return [run for run in dict.fromkeys(visit.address.ticked.split(",")) if operations.run_exists(run)]


def table(visit: Visit) -> str:
    rows = operations.run_rows()
    ticked = [row.id for row in rows if row.id in visit.address.ticked.split(",")]
    return render("runs.html", rows=rows, ticked=ticked, opened=visit.address.run, is_owner=visit.is_owner)


def overlay(visit: Visit) -> str:
    """The reward curves of the ticked runs, with the settings in which they differ."""
    runs = _ticked(visit)[:MAX_OVERLAID]
    if len(runs) < 2:
        return ""
    steps = {operations.run_label(run): operations.get_steps(run) for run in runs}
    differences = operations.differences([operations.get_spec(run) for run in runs])
    return render("overlay.html", steps=steps, names=list(steps), differences=differences)


def _overlay_version(visit: Visit) -> object:
    return [(run, (state := operations.get_state(run)).revision, state.name) for run in _ticked(visit)]


def leaderboard(visit: Visit) -> str:
    """Of the picked run's environment as that run measured it, or else of the form's."""
    board = operations.leaderboard(visit.run) if visit.address.run else operations.leaderboard_of(visit.spec())
    return render("leaderboard.html", board=board)


def _leaderboard_version(visit: Visit) -> object:
    runs = [(row.id, row.title, row.state and row.state.finished) for row in operations.run_rows()]
    return visit.address.run, visit.subject, runs


def rename(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    if not fields["name"].strip():
        raise EnvlabError("Give the run a name. It keeps its old one until then.")
    operations.rename_run(fields["run"], fields["name"])
    return Outcome("Renamed.")


def clone(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    spec = operations.get_spec(fields["run"])
    go = {"tab": "train", "run": fields["run"], "env": spec.env.source}
    return Outcome("The form now holds that run's settings.", go, edits_of(spec))


def delete(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    """The confirmation carries its own run's id, so a second click cannot reach another run."""
    operations.delete_run(fields["run"])
    return Outcome("Deleted.", go={"run": ""} if fields["run"] == visit.address.run else {})


VIEWS = {"runs": View(table), "overlay": View(overlay, _overlay_version)}
LEADERBOARD_VIEWS = {"leaderboard": View(leaderboard, _leaderboard_version)}
ACTIONS = {
    "rename": Action(rename, "rename a run"),
    "clone": Action(clone, "clone a run"),
    "delete": Action(delete, "delete a run"),
}
