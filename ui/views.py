"""Answers the page: draws the views of its tab that are stale, and carries out its actions."""

import hashlib
from collections.abc import Mapping
from typing import Any

from envs.core.errors import EnvlabError
from training import operations
from ui import data, hosting, settings_form
from ui.panels import Action, Outcome, View, message, render
from ui.tabs import compare, episodes, play, runs, studies, train
from ui.visit import OUT_OF_DATE, NoRun, Visit

ENVIRONMENT_VIEWS = {"defaults": settings_form.DEFAULTS, "data": data.VIEW}
VIEWS_BY_TAB: dict[str, Mapping[str, View]] = {
    "check": ENVIRONMENT_VIEWS,
    "play": ENVIRONMENT_VIEWS | play.VIEWS,
    "train": ENVIRONMENT_VIEWS | train.VIEWS,
    "compare": compare.VIEWS,
    "episodes": episodes.VIEWS,
    "runs": runs.VIEWS,
    "leaderboard": ENVIRONMENT_VIEWS | runs.LEADERBOARD_VIEWS,
    "studies": ENVIRONMENT_VIEWS | studies.VIEWS,
}
ACTIONS: dict[str, Action] = play.ACTIONS | train.ACTIONS | compare.ACTIONS | runs.ACTIONS | studies.ACTIONS


def _masthead(visit: Visit) -> str:
    return render(
        "masthead.html",
        labels=operations.run_labels(),
        run=visit.address.run,
        is_owner=visit.is_owner,
        is_shared=hosting.is_shared(),
    )


def answer(visit: Visit, drawn: Mapping[str, str]) -> dict[str, Any]:
    """The completed address, and each stale view with its version. `drawn` has the versions that the page shows."""
    address = visit.address
    if address.tab not in VIEWS_BY_TAB:
        address = address.model_copy(update={"tab": "compare"})
    stale = {}
    for name, view in {"masthead": View(_masthead), **VIEWS_BY_TAB[address.tab]}.items():
        version, html = _draw(view, visit, drawn.get(name))
        if version != drawn.get(name):
            stale[name] = {"version": version, "html": html}
    return {"address": address.model_dump(), "views": stale, "is_owner": visit.is_owner}


def _draw(view: View, visit: Visit, drawn_version: str | None) -> tuple[str, str]:
    version = None
    try:
        if view.depends_on:
            version = _digest(view.depends_on(visit))
        html = "" if version and version == drawn_version else view.draw(visit)
    except NoRun as absence:
        html = render("no_run.html", text=str(absence), tab=visit.address.tab) if view.explains_errors else ""
    except EnvlabError as error:
        html = message(str(error), "fail") if view.explains_errors else ""
    return version or _digest(html), html


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def act(visit: Visit, name: str, fields: Mapping[str, str]) -> Outcome:
    action = ACTIONS.get(name)
    if action is None:
        raise EnvlabError(OUT_OF_DATE)
    if action.for_owner:
        visit.require_owner(action.for_owner)
    return action.do(visit, fields)
