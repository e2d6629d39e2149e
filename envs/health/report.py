"""The result of a health check, and the list of what is checked."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from envs.core.assumptions import Assumption
from envs.core.noise import Noise
from envs.core.records import Episode

Status = Literal["pass", "warn", "fail", "skip"]

TITLES = {
    "runtime.startup": "Reachable",
    "envlab.action_schema": "Action schema",
    "runtime.observation_schema": "Observation schema",
    "envlab.prompt": "The model is told the task",
    "envlab.state_persists": "State persists",
    "runtime.episode_isolation": "Sessions are isolated",
    "envlab.capacity": "Capacity",
    "runtime.seed_control": "Seeds reproduce",
    "runtime.reward_well_formed": "Rewards are numbers",
    "envlab.termination": "Episodes end",
    "envlab.invalid_action": "Invalid actions",
    "statistical.training_signal": "Training signal",
    "statistical.adversarial_floor": "Blind play does not pay",
    "semantic.no_solution_leakage": "No leaked answer",
    "envlab.task_variety": "Task variety",
    "envlab.latency": "Latency",
}
# With one of these failed, a model would learn from nonsense.
BLOCKING = (
    "runtime.startup",
    "envlab.action_schema",
    "envlab.prompt",
    "envlab.state_persists",
    "runtime.reward_well_formed",
)


class Finding(BaseModel):
    status: Status
    detail: str
    fix: str = ""
    episode: Episode | None = None


class Check(Finding):
    id: str

    @property
    def title(self) -> str:
        return TITLES.get(self.id, self.id)


class Health(BaseModel):
    source: str = ""
    dialect: str | None = None
    capacity: int = 0
    seeded: bool | None = None
    longest_episode: int = 1
    requests: int = 0
    seconds: float = 0.0
    action_schema: dict[str, Any] | None = None
    checks: list[Check] = []
    assumptions: list[Assumption] = []
    noise: Noise = Field(default=Noise(), exclude=True)
    probes: list[Episode] = Field(default=[], exclude=True)  # random and scripted play, which a run logs

    @property
    def blocker(self) -> Check | None:
        return next((check for check in self.checks if check.status == "fail" and check.id in BLOCKING), None)

    @property
    def failed(self) -> bool:
        return any(check.status == "fail" for check in self.checks)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trainable(self) -> bool:
        return bool(self.checks) and self.blocker is None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """One sentence: ready to train, or the first thing to fix."""
        if first := self.blocker or next((check for check in self.checks if check.status == "fail"), None):
            return f"Fix this first: {first.detail} {first.fix}".strip()
        if warnings := [check for check in self.checks if check.status == "warn"]:
            first = min(warnings, key=lambda check: check.id in ("envlab.capacity", "envlab.latency"))
            count = "a warning" if len(warnings) == 1 else f"{len(warnings)} warnings, first"
            return f"Ready to train, with {count}: {first.detail}"
        return f"Ready to train: {sum(check.status == 'pass' for check in self.checks)} checks passed."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def passed(detail: str, episode: Episode | None = None) -> Finding:
    return Finding(status="pass", detail=detail, episode=episode)


def warned(detail: str, fix: str, episode: Episode | None = None) -> Finding:
    return Finding(status="warn", detail=detail, fix=fix, episode=episode)


def failed(detail: str, fix: str, episode: Episode | None = None) -> Finding:
    return Finding(status="fail", detail=detail, fix=fix, episode=episode)


def skipped(detail: str) -> Finding:
    return Finding(status="skip", detail=detail)
