"""A base class for actions of several types, each of which takes its own fields."""

from typing import Any, ClassVar, Self, get_args

from openenv.core.env_server import Action
from pydantic import ConfigDict, model_validator
from pydantic_core import PydanticCustomError


def _add_variants(schema: dict[str, Any], model: "type[TaggedAction]") -> None:
    """Adds a `oneOf` with a variant for each action type, so that the schema states what the validator enforces."""
    # pydantic writes `X | None` as `anyOf: [X, null]`. Within its own variant, a field is never null.
    without_null = {name: field.get("anyOf", [field])[0] for name, field in schema["properties"].items()}
    schema["oneOf"] = []
    for action_type in get_args(model.model_fields["action_type"].annotation):
        own_fields = model.fields_of.get(action_type, ())
        properties = {
            "action_type": {"const": action_type},
            **{name: without_null[name] for name in own_fields},
            "metadata": {},  # Every OpenEnv action has this field.
        }
        schema["oneOf"].append(
            {
                "properties": properties,
                "required": ["action_type", *own_fields],
                "additionalProperties": False,
            }
        )


class TaggedAction(Action):
    """An action whose `action_type` decides which of the other fields it must have. It may have no others.

    A subclass narrows `action_type` to a `Literal`, declares each other field as `X | None = None`, and lists in
    `fields_of` those that each type takes. A subclass's docstring would go into its schema, and so into the prompt.
    """

    model_config = ConfigDict(json_schema_extra=_add_variants)

    fields_of: ClassVar[dict[str, tuple[str, ...]]] = {}

    action_type: str

    @model_validator(mode="after")
    def _has_only_its_own_fields(self) -> Self:
        own_fields = self.fields_of.get(self.action_type, ())
        all_fields = [name for names in self.fields_of.values() for name in names]
        for name in all_fields:
            is_given = getattr(self, name) is not None
            if name in own_fields and not is_given:
                raise _invalid(f"{self.action_type} needs `{name}`")
            if name not in own_fields and is_given:
                raise _invalid(f"{self.action_type} does not take `{name}`")
        return self


def _invalid(problem: str) -> PydanticCustomError:
    """A validation error that OpenEnv's server can serialise, which it cannot do with a plain ValueError."""
    return PydanticCustomError("fields", "{problem}", {"problem": problem})
