"""The health report: the result of each check, and what they say together."""

from typing import Any

from pydantic import BaseModel, Field, computed_field

from envs.core.assumptions import Assumption
from envs.core.noise import Noise
from envs.core.records import Action, Episode
from envs.health.finding import Finding, Status, counted
from envs.health.registry import CHECKS, find_check

TITLES = {definition.id: definition.title for definition in CHECKS}


class Check(Finding):
    """The result of one check. Only its id is stored; the rest of its definition comes from the registry."""

    id: str

    @property
    def title(self) -> str:
        definition = find_check(self.id)
        return definition.title if definition else self.id

    @property
    def headline(self) -> str:
        """The detail without the traceback that may follow it."""
        return self.detail.partition("\nTraceback")[0]

    @property
    def blocks_training(self) -> bool:
        definition = find_check(self.id)
        return self.status == "fail" and definition is not None and definition.blocks_training

    @property
    def is_about_speed(self) -> bool:
        definition = find_check(self.id)
        return definition is not None and definition.is_about_speed


class Health(BaseModel):
    """What the checks found out about an environment."""

    source: str = ""
    dialect: str | None = None
    capacity: int = 0  # How many episodes can safely be played at once.
    seeded: bool | None = None  # Whether a seed reproduces an episode. None until that is measured.
    longest_episode: int = 1  # In turns of random play.
    requests: int = 0
    seconds: float = 0.0
    action_schema: dict[str, Any] | None = None
    checks: list[Check] = []
    assumptions: list[Assumption] = []
    tracebacks: list[str] = []  # The first few that the user's own Python raised.

    # Measurements for the run that follows the checks. They are no part of the report's JSON.
    noise: Noise = Field(default=Noise(), exclude=True)
    probes: list[Episode] = Field(default=[], exclude=True)  # Random and scripted play, which a run logs.
    accepted: list[Action] = Field(default=[], exclude=True)  # The latest actions that the server accepted.

    @property
    def blocker(self) -> Check | None:
        """The first failure that blocks training."""
        return next((check for check in self.checks if check.blocks_training), None)

    @property
    def failed(self) -> bool:
        return bool(self._with_status("fail"))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trainable(self) -> bool:
        return bool(self.checks) and self.blocker is None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """One sentence: ready to train, or the first thing to fix."""
        if failures := self._with_status("fail"):
            first = self.blocker or failures[0]
            return f"Fix this first: {first.headline} {first.fix}".strip()
        if warnings := self._with_status("warn"):
            first = next((check for check in warnings if not check.is_about_speed), warnings[0])
            count = "a warning" if len(warnings) == 1 else f"{len(warnings)} warnings, first"
            return f"Ready to train, with {count}: {first.headline}"
        return f"Ready to train: {counted(len(self._with_status('pass')), 'check')} passed."

    def _with_status(self, status: Status) -> list[Check]:
        return [check for check in self.checks if check.status == status]
