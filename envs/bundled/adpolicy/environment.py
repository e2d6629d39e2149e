"""The rules: regulations, then evidence, then the audit, then the decision."""

import random
from typing import Any

from envs.bundled.adpolicy.cases import FAMILIES, IMAGE, Case, generate, read_adverts
from envs.bundled.adpolicy.models import FIELD_OF, AdAction, AdObservation
from envs.bundled.base import BundledEnvironment, Data, Parts
from envs.core.spec import EnvSpec

REGULATIONS, AUDIT = "query_regulations", "submit_audit"
MAX_TURNS = 8
STEP_COST = -0.02
PROCEDURE = 0.3  # shared by the phases that are done in their turn
SKIPPED = -0.25
RIGHT = 0.7
# A coin that follows the procedure earns nothing: 0.3 + (0.7 - 1.3) / 2.
WRONG = -1.3
# For a repeated step, or one after the audit. Were it cheaper than a guess, putting off would be learned first.
STALLING = -0.4


class AdPolicyEnvironment(BundledEnvironment):
    name = "adpolicy"
    goal = (
        "Review an advert. Query the regulations, analyze the image if there is one, get the evidence "
        "that the regulations name, submit the audit, then approve or reject."
    )
    action_type = AdAction
    observation_type = AdObservation
    families = FAMILIES

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> Data:
        return read_adverts(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Case:
        return generate(family, rng, split)

    def start(self, task: Case) -> None:
        self._case, self._used, self._skipped = task, set[str](), set[str]()
        self._phases = (REGULATIONS, *task.needed, AUDIT)

    def play(self, action: AdAction) -> Parts:
        kind = action.action_type
        missing = set(self._before(kind)) - self._used
        parts = {
            "cost": STEP_COST,
            "procedure": 0.0,
            "skipped": SKIPPED * len(missing - self._skipped) + 0.0,
            "decision": 0.0,
        }
        self._skipped |= missing
        if kind in FIELD_OF and {kind, AUDIT} & self._used:
            parts["cost"] = STALLING
        if kind in self._phases and not missing and kind not in self._used | self._skipped:
            parts["procedure"] = PROCEDURE / len(self._phases)
        self._used.add(kind)
        self.over = kind not in FIELD_OF or self.state.step_count >= MAX_TURNS
        if self.over:
            # A right decision that jumps the procedure is not paid.
            parts["decision"] = RIGHT * (not missing) if kind == self._decision else WRONG
        return parts

    def observe(self) -> dict[str, Any]:
        case = self._case
        results = {REGULATIONS: case.regulations, IMAGE: "There is no image.", AUDIT: "submitted", **case.findings}
        found = {name: results.get(tool, "Nothing on file.") for tool, name in FIELD_OF.items() if tool in self._used}
        return {"advert": case.advert, "image": "attached" if IMAGE in case.findings else None, **found}

    def oracle_action(self) -> dict[str, Any]:
        return {"action_type": next((phase for phase in self._phases if phase not in self._used), self._decision)}

    @property
    def _decision(self) -> str:
        return "approve" if self._case.compliant else "reject"

    def _before(self, kind: str) -> tuple[str, ...]:
        """The phases that must be done by now. Evidence may be gathered in any order."""
        if kind in FIELD_OF:
            return () if kind == REGULATIONS else self._phases[:-1] if kind == AUDIT else (REGULATIONS,)
        return self._phases


ENVIRONMENT = AdPolicyEnvironment
