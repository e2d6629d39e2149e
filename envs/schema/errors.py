"""The ways in which a valid JSON Schema can still be of no use as an action schema."""

from envs.core.errors import SchemaError


class Unsatisfiable(SchemaError):
    """No value fits this node. A union drops such a variant, and an object drops such an optional field."""


class SchemaTooLarge(SchemaError):
    """The schema may be sound, but it is past one of envlab's limits."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"The action schema is too large: {excess}. Give a smaller one in `env.action_schema`.")
