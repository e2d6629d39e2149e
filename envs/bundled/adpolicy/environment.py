"""The rules of `adpolicy`: query the regulations, gather the evidence, submit the audit, and then decide.

Every action but the decision is a tool. The tools that a case requires, in their order, are its procedure.
"""

import random
from typing import Any

from envs.bundled.adpolicy.cases import FAMILIES, IMAGE_TOOL, Case, generate_case
from envs.bundled.adpolicy.data import read_adverts
from envs.bundled.adpolicy.models import FIELD_OF_TOOL, AdAction, AdObservation
from envs.bundled.base import BundledEnvironment, RewardParts, UserData
from envs.core.spec import EnvSpec

REGULATIONS_TOOL = "query_regulations"
AUDIT_TOOL = "submit_audit"
MAX_TURNS = 8

TURN_COST = -0.02
PROCEDURE_REWARD = 0.3  # in all, shared among the tools of the procedure
SKIP_PENALTY = -0.25
RIGHT_DECISION_REWARD = 0.7
# Following the procedure and then tossing a coin earns nothing: 0.3 + (0.7 - 1.3) / 2.
WRONG_DECISION_PENALTY = -1.3
# For a repeated tool, or one after the audit. If stalling cost less than a guess, a model would learn it first.
STALLING_COST = -0.4


class AdPolicyEnvironment(BundledEnvironment):
    """A task is one advert. The observation accumulates the results of the tools that have been used."""

    name = "adpolicy"
    goal = (
        "Review an advert. Query the regulations, analyze the image if there is one, get the evidence "
        "that the regulations name, submit the audit, then approve or reject."
    )
    action_type = AdAction
    observation_type = AdObservation
    families = FAMILIES

    @classmethod
    def read_data(cls, source: str, spec: EnvSpec) -> UserData:
        return read_adverts(source, spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> Case:
        return generate_case(family, rng, split)

    def start(self, task: Case) -> None:
        self._case = task
        self._procedure = (REGULATIONS_TOOL, *task.needed_tools, AUDIT_TOOL)
        self._used: set[str] = set()
        self._skipped: set[str] = set()

    def play(self, action: AdAction) -> RewardParts:
        chosen = action.action_type
        is_tool = chosen in FIELD_OF_TOOL
        missing = set(self._prerequisites(chosen)) - self._used
        parts = {"cost": TURN_COST, "procedure": 0.0, "skipped": 0.0, "decision": 0.0}

        if is_tool and (chosen in self._used or AUDIT_TOOL in self._used):
            parts["cost"] = STALLING_COST
        # A skipped tool is penalised once, and earns nothing if it is used later.
        newly_skipped = missing - self._skipped
        if newly_skipped:
            parts["skipped"] = SKIP_PENALTY * len(newly_skipped)
        is_due = chosen in self._procedure and chosen not in self._used and chosen not in self._skipped
        if is_due and not missing:
            parts["procedure"] = PROCEDURE_REWARD / len(self._procedure)
        self._skipped |= missing
        self._used.add(chosen)

        self.done = not is_tool or self.state.step_count >= MAX_TURNS
        if self.done and chosen != self._right_decision:
            parts["decision"] = WRONG_DECISION_PENALTY  # Running out of turns counts as wrong.
        elif self.done and not missing:
            parts["decision"] = RIGHT_DECISION_REWARD
        return parts

    def observe(self) -> dict[str, Any]:
        case = self._case
        results = {
            REGULATIONS_TOOL: case.regulations,
            IMAGE_TOOL: "There is no image.",
            AUDIT_TOOL: "submitted",
            **case.findings,
        }
        observation = {"advert": case.advert}
        if IMAGE_TOOL in case.findings:
            observation["image"] = "attached"
        for tool, field in FIELD_OF_TOOL.items():
            if tool in self._used:
                observation[field] = results.get(tool, "Nothing on file.")
        return observation

    def oracle_action(self) -> dict[str, Any]:
        remaining = [tool for tool in self._procedure if tool not in self._used]
        return {"action_type": remaining[0] if remaining else self._right_decision}

    @property
    def _right_decision(self) -> str:
        return "approve" if self._case.compliant else "reject"

    def _prerequisites(self, action_type: str) -> tuple[str, ...]:
        """The tools that must be used before this action. Evidence may be gathered in any order."""
        if action_type == REGULATIONS_TOOL:
            return ()
        if action_type == AUDIT_TOOL:
            return (REGULATIONS_TOOL, *self._case.needed_tools)
        if action_type in FIELD_OF_TOOL:
            return (REGULATIONS_TOOL,)
        return self._procedure


ENVIRONMENT = AdPolicyEnvironment
