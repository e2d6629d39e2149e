"""Actions with one flat set of fields, of which each action type takes only its own."""

from typing import Any, ClassVar, Self, get_args

from openenv.core.env_server import Action
from pydantic import ConfigDict, model_validator
from pydantic_core import PydanticCustomError


def _add_variants(schema: dict[str, Any], model: "type[TaggedAction]") -> None:
    """States in the schema what the validator enforces."""
    fields = {name: field.get("anyOf", [field])[0] for name, field in schema["properties"].items()}
    schema["oneOf"] = []
    for action_type in get_args(model.model_fields["action_type"].annotation):
        own = model.fields_of.get(action_type, ())
        properties = {"action_type": {"const": action_type}} | {name: fields[name] for name in (*own, *model.optional)}
        schema["oneOf"].append(
            {
                "properties": properties | {"metadata": {}},
                "required": ["action_type", *own],
                "additionalProperties": False,
            }
        )


class TaggedAction(Action):
    model_config = ConfigDict(json_schema_extra=_add_variants)

    fields_of: ClassVar[dict[str, tuple[str, ...]]] = {}
    optional: ClassVar[tuple[str, ...]] = ()  # fields that any action type may have

    action_type: str

    @model_validator(mode="after")
    def _takes_its_own_fields(self) -> Self:
        needed = self.fields_of.get(self.action_type, ())
        for name in dict.fromkeys(name for names in self.fields_of.values() for name in names):
            if (getattr(self, name) is None) == (name in needed):
                verb = "needs" if name in needed else "does not take"
                # A ValueError here would reach OpenEnv's server as an error that it cannot serialise.
                raise PydanticCustomError("fields", "{problem}", {"problem": f"{self.action_type} {verb} `{name}`"})
        return self
