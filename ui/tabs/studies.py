"""Studies, in the Runs tab: does the gain hold over seeds, and which settings are best?"""

from collections.abc import Mapping

from envs.core.errors import EnvlabError
from training import operations
from ui import browsers
from ui.address import read_index
from ui.panels import Action, Outcome, View, render
from ui.visit import Visit


def _opened(visit: Visit) -> str:
    """The study that the address names, or else the newest."""
    return visit.address.study or next((study.id for study in operations.list_studies()), "")


def listing(visit: Visit) -> str:
    return render("studies.html", studies=operations.list_studies(), opened=_opened(visit))


def study(visit: Visit) -> str:
    opened = _opened(visit)
    if opened and not operations.is_study(opened):
        raise EnvlabError("That study is gone, or this link is from another machine.")
    return render("opened_study.html", study=operations.get_study(opened) if opened else None, is_owner=visit.is_owner)


def start(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    seeds = read_index(fields["seeds"].strip())
    if seeds is None:
        raise EnvlabError(f"The number of seeds must be a whole number, not {fields['seeds']!r}.")
    spec = visit.spec()
    browsers.release_game(visit.state.session)
    return Outcome(go={"study": operations.start_study(spec, seeds, fields["vary"]).id})


def stop(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    operations.stop_study(fields["study"])
    return Outcome()


def resume(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    operations.resume_study(fields["study"])
    return Outcome()


VIEWS = {"studies": View(listing), "study": View(study)}
ACTIONS = {
    "start_study": Action(start, "start a study"),
    "stop_study": Action(stop, "stop a study"),
    "resume_study": Action(resume, "resume a study"),
}
