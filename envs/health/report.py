"""The health report: the result of each check, and what they say together."""

from typing import Any, Self

from pydantic import BaseModel, Field, computed_field, model_validator

from envs.core.assumptions import Assumption
from envs.core.noise import Noise
from envs.core.records import Action, Episode
from envs.health.exploits.record import Exploit
from envs.health.finding import Finding, Status, counted
from envs.health.registry import BY_HARM, CHECKS, find_check
from envs.health.suite import gameability

TITLES = {definition.id: definition.title for definition in CHECKS}


class Check(Finding):
    """The result of one check."""

    id: str

    @model_validator(mode="after")
    def _default_to_its_subject(self) -> Self:
        self.title = self.title or getattr(find_check(self.id), "title", self.id)
        return self

    @property
    def headline(self) -> str:
        """The detail without the traceback that may follow it."""
        return self.detail.partition("\nTraceback")[0]

    @property
    def blocks_training(self) -> bool:
        definition = find_check(self.id)
        return self.status == "fail" and definition is not None and definition.blocks_training

    @property
    def harm(self) -> tuple[int, int]:
        """A sort key: what blocks training, an exploit, other failures, warnings, and then the rest as they ran."""
        if self.status in ("pass", "skip") or self.blocks_training:
            return (0 if self.blocks_training else 4, 0)
        ids = [definition.id for definition in BY_HARM]
        position = ids.index(self.id) if self.id in ids else len(ids)
        return (1 if self.id == gameability.CHECK.id else 2 if self.status == "fail" else 3, position)


class GoodPlay(BaseModel):
    """What good play earns, by which a run tells a score that is too high."""

    typical: float
    solver_best: float | None = None
    declared_best: float | None = None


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
    checks: list[Check] = []  # By harm.
    exploits: list[Exploit] = []  # The worst first, and the accepted ones last.
    good_play: GoodPlay | None = None
    assumptions: list[Assumption] = []
    tracebacks: list[str] = []  # The first few that the user's own Python raised.

    progress: str = Field(default="", exclude=True)  # What a long check is doing now.

    # Measurements for the run that follows the checks. They are no part of the report's JSON.
    noise: Noise = Field(default=Noise(), exclude=True)
    probes: list[Episode] = Field(default=[], exclude=True)  # Random and scripted play, which a run logs.
    accepted: list[Action] = Field(default=[], exclude=True)  # The latest actions that the server accepted.

    @model_validator(mode="after")
    def _order_by_harm(self) -> Self:
        self.checks = sorted(self.checks, key=lambda check: check.harm)
        return self

    @property
    def open_exploits(self) -> list[Exploit]:
        return [exploit for exploit in self.exploits if not exploit.is_accepted]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sound(self) -> bool:
        """Whether no check warns or fails, which is what `envlab check --strict` asks."""
        return bool(self.checks) and not self.failed and not self._with_status("warn")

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
        if not self.blocker and self.open_exploits:
            worst = self.open_exploits[0]
            if worst.question:
                return f"The reward may be exploitable. {worst.sentence} {worst.question}"
            return f"The reward can be exploited. {worst.sentence}"
        if failures := self._with_status("fail"):
            return f"Fix this first: {failures[0].headline} {failures[0].fix}".strip()
        if warnings := self._with_status("warn"):
            first = warnings[0]
            if first.id == gameability.CHECK.id:
                return f"The reward may be exploitable. {first.headline}"
            count = "a warning" if len(warnings) == 1 else f"{len(warnings)} warnings, first"
            return f"Ready to train, with {count}: {first.headline}"
        return f"Ready to train: {counted(len(self._with_status('pass')), 'check')} passed."

    def _with_status(self, status: Status) -> list[Check]:
        return [check for check in self.checks if check.status == status]
