"""The action and the observation."""

from typing import Any, Literal, Self, get_args

from openenv.core.env_server import Action, Observation
from pydantic import ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

ActionType = Literal[
    "label", "close_spam", "request_info", "link_duplicate", "assign", "comment", "merge_pr", "query_history", "wait"
]  # fmt: skip
Label = Literal["bug", "feature", "question"]
Team = Literal["core", "data", "web", "infra"]

FIELD_OF = {"label": "label", "link_duplicate": "duplicate_of", "assign": "team", "comment": "text"}


def _add_variants(schema: dict[str, Any]) -> None:
    """States in the schema what the validator enforces: each action type takes its own field alone."""
    schema["oneOf"] = []
    for action_type in get_args(ActionType):
        fields: dict[str, Any] = {"action_type": {"const": action_type}}
        if name := FIELD_OF.get(action_type):
            fields[name] = schema["properties"][name]["anyOf"][0]
        schema["oneOf"].append(
            {"properties": fields | {"metadata": {}}, "required": list(fields), "additionalProperties": False}
        )


class TriageAction(Action):
    model_config = ConfigDict(json_schema_extra=_add_variants)

    action_type: ActionType
    label: Label | None = None
    duplicate_of: int | None = Field(default=None, ge=100, le=999)
    team: Team | None = None
    text: str | None = Field(default=None, min_length=1, max_length=200)

    @model_validator(mode="after")
    def _takes_its_own_field(self) -> Self:
        needed = FIELD_OF.get(self.action_type)
        for name in FIELD_OF.values():
            if (getattr(self, name) is None) == (name == needed):
                verb = "needs" if name == needed else "does not take"
                # A ValueError here would reach OpenEnv's server as an error that it cannot serialise.
                problem = f"{self.action_type} {verb} `{name}`"
                raise PydanticCustomError("fields", "{problem}", {"problem": problem})
        return self


class TriageObservation(Observation):
    issue: str | None = Field(default=None, description="The issue at the head of the queue")
    pull_request: str | None = Field(default=None, description="The pull request at the head of the queue")
    checks: str | None = Field(default=None, description="The state of the pull request's checks")
    rules: str | None = Field(default=None, description="What else applies in this scenario")
    history: list[str] | None = Field(default=None, description="Earlier issues, once the history is queried")
    reward_parts: dict[str, float] = Field(default_factory=dict, description="The last reward, by name")
