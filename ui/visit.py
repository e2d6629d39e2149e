"""What a page sends with each request, and the spec that its form describes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

import training
from envs.core.errors import EnvlabError
from training import RunSpec, operations
from ui import access, hosting
from ui.address import Address, completed

SOURCE = "env.source"
# Their text is never parsed, even if it is None or is in quotes.
PROSE_KEYS = ("prompt.goal", "prompt.system", "prompt.template", "name")
ENVIRONMENT_SECTIONS = ("env.", "actions.", "reward.", "check.", "prompt.", "eval.success")
COLUMN_PREFIX = "env.columns."
OUT_OF_DATE = "This page is out of date. Reload it."
GONE = "That run is gone. It was deleted, or this link is from another machine. Runs lists those that are here."


class PageState(BaseModel):
    address: Address = Address()
    # The form's fields that are filled in, as typed. They are not in the address: a link must not choose code to run.
    edits: dict[str, str] = {}
    was_typed: bool = False  # whether the user chose the environment on this page, as opposed to by a link
    session: str = ""  # Gradio's session hash, under which Play keeps its episode


@dataclass(frozen=True)
class Visit:
    """One request of a page."""

    state: PageState
    is_owner: bool

    @classmethod
    def of_event(cls, state: str) -> "Visit":
        """The visit behind a Gradio event, whose first input is the page's state as JSON."""
        try:
            return cls(PageState.model_validate_json(state or "{}"), access.is_owner())
        except ValidationError:
            raise EnvlabError(OUT_OF_DATE) from None

    @cached_property
    def address(self) -> Address:
        return completed(self.state.address, self.is_owner)

    @property
    def run(self) -> str:
        """The id of the run on show. Raises if there is none, or if it is gone."""
        if not self.address.run:
            raise NoRun(f"Nothing has been trained on {self.address.env} yet.")
        if not operations.run_exists(self.address.run):
            raise EnvlabError(GONE)
        return self.address.run

    @property
    def may_connect_unasked(self) -> bool:
        """Whether the environment is one that the user knows. Connecting to one may run its code."""
        env = self.address.env
        return self.state.was_typed or env in (*hosting.listed_environments(), operations.source_of(self.address.run))

    @property
    def subject(self) -> str:
        """The environment with its settings. A check or an episode in Play holds for as long as this is the same."""
        edits = sorted(pair for pair in self.state.edits.items() if pair[0].startswith(ENVIRONMENT_SECTIONS))
        return repr([self.address.env, edits])

    def require_owner(self, action: str) -> None:
        if not self.is_owner:
            raise access.Forbidden(action)

    def spec(self) -> RunSpec:
        """Every handler gets its spec here, so a visitor's can name no address, path, model or code of their own."""
        source = self.address.env
        deployed = operations.deployed_settings(source)
        if self.is_owner:
            return training.make_spec(deployed, {SOURCE: source}, read_edits(self.state.edits))
        if self.state.address.env.strip() not in ("", source):
            raise access.Forbidden("use an environment that is not listed")
        if self.state.edits:
            raise access.Forbidden("change a setting")
        # The featured run has the settings, such as a schema or tasks, that the owner gave this environment.
        featured = operations.server_overrides(hosting.featured_run() or "", source)
        return training.make_spec({SOURCE: source}, featured, deployed)


class NoRun(EnvlabError):
    """There is nothing to show yet, which is no fault."""


def read_edits(edits: dict[str, str]) -> dict[str, Any]:
    """The form's fields as a layer of settings."""
    layer: dict[str, Any] = {}
    for key in sorted(edits.keys() - {SOURCE}):  # A table comes before its entries.
        if key.startswith(COLUMN_PREFIX):
            layer[key] = edits[key].strip()
        else:
            layer[key] = edits[key] if key in PROSE_KEYS else operations.Typed(edits[key])
    return layer


def as_edit(key: str, value: Any) -> str:
    """A setting's value as it is typed into its field. An empty field means the default, and a blank unsets."""
    if key in PROSE_KEYS:
        return value or " "
    return operations.as_typed(key, value) or " "


def edits_of(spec: RunSpec) -> dict[str, str]:
    """The fields to fill in, so that the form describes this spec."""
    return {key: as_edit(key, value) for key, value in operations.overrides(spec).items()}
