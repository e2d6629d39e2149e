"""The Train tab: can a model learn it?"""

from collections.abc import Mapping

import training
from training import operations
from ui import browsers, hosting
from ui.panels import Action, Outcome, View, render, run_version
from ui.settings_form import form_version
from ui.visit import Visit, read_edits


def start_button(visit: Visit) -> str:
    return render(
        "start.html",
        is_owner=visit.is_owner,
        demo=hosting.demo_is_allowed(),
        loses_runs=hosting.on_space() and not operations.has_lasting_storage(),
    )


def command(visit: Visit) -> str:
    """The command line that would start the same run as Start."""
    spec = visit.spec()
    return render("command.html", command=operations.command(spec), is_automatic=spec.train.credit == "auto")


def status(visit: Visit) -> str:
    status = operations.get_status(visit.run)
    return render(
        "status.html",
        run=visit.run,
        about=operations.describe_run(visit.run),
        state=status.state,
        report=status.report,
        health=status.health,
        command=operations.command(operations.get_spec(visit.run), status.state.policy),
        is_owner=visit.is_owner,
    )


def charts(visit: Visit) -> str:
    steps = operations.get_steps(visit.run)
    state = operations.get_state(visit.run)
    return render("training.html", steps=steps, state=state, diagnoses=operations.diagnose(steps))


def log(visit: Visit) -> str:
    return render("log.html", log=operations.get_log_tail(visit.run))


def start(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    """Starts the form's run, and picks it. A visitor can start only the demo, whatever the form says."""
    if not visit.is_owner and hosting.demo_is_allowed():
        return Outcome(go={"run": operations.start_demo()})
    visit.require_owner("start a run")
    spec = visit.spec()
    browsers.release_game(visit.state.session)
    return Outcome(go={"run": training.train(spec).id, "env": visit.address.env})


def stop(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    training.stop(fields["run"])
    return Outcome()


def resume(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    browsers.release_game(visit.state.session)
    operations.resume_with_edits(fields["run"], read_edits(visit.state.edits))
    return Outcome()


VIEWS = {
    "start": View(start_button),
    "command": View(command, form_version),
    "status": View(status),
    "charts": View(charts, run_version, explains_errors=False),
    "log": View(log, explains_errors=False),
}
ACTIONS = {"start": Action(start, None), "stop": Action(stop, "stop a run"), "resume": Action(resume, "resume a run")}
