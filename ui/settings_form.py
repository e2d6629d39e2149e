"""The settings form. A field that is left empty shows, in grey, the value that a run would use."""

from contextlib import suppress
from typing import Any, NamedTuple

from envs.core.errors import EnvlabError
from training import RunSpec, operations
from ui.panels import View, render
from ui.visit import PROSE_KEYS, Visit

MAX_DEFAULT_CHARS = 200


class Field(NamedTuple):
    key: str
    label: str
    description: str
    options: dict[str, str]  # if it is a menu: its words by their values
    is_multiline: bool


def fields(labels: dict[str, str]) -> list[Field]:
    return [_field(key, label) for key, label in labels.items()]


def groups(labels_by_title: dict[str, dict[str, str]]) -> dict[str, list[Field]]:
    return {title: fields(labels) for title, labels in labels_by_title.items()}


def _field(key: str, label: str) -> Field:
    kinds = operations.kinds(key)
    options = {"true": "yes", "false": "no"} if bool in kinds else {word: word for word in operations.choices(key)}
    if options and type(None) in kinds:
        options["null"] = "unset"
    is_multiline = list in kinds or dict in kinds or (key in PROSE_KEYS and key != "name")
    description = operations.SETTINGS[key].description or ""
    return Field(key, label, description, {} if dict in kinds else options, is_multiline)


def _defaults(visit: Visit) -> str:
    """What form.js shows in the empty fields, and beside those that are wrong."""
    problem = ""
    try:
        spec: RunSpec | None = visit.spec()
    except EnvlabError as error:
        problem = str(error)
        spec = None
    wrong = [key for key in visit.state.edits if f"`{key}`" in problem]
    if spec is None:
        others = {key: text for key, text in visit.state.edits.items() if wrong and key not in wrong}
        with suppress(EnvlabError):
            spec = Visit(visit.state.model_copy(update={"edits": others}), visit.is_owner).spec()
    defaults = {}
    if spec:
        defaults = {key: _in_words(value) for key, value in operations.flatten(spec).items()}
        defaults |= dict.fromkeys(operations.left_to_auto(spec), "automatic")
    return render("defaults.html", marks={"defaults": defaults, "problems": dict.fromkeys(wrong, problem)})


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "unset" if value in (None, "", [], {}) else operations.as_text(value)[:MAX_DEFAULT_CHARS]


def form_version(visit: Visit) -> object:
    return visit.address.env, visit.state.edits, visit.is_owner


DEFAULTS = View(_defaults, form_version)
