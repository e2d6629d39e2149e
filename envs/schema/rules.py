"""What a policy needs of an action schema while it plays. `space.py` works the schema out."""

import json
import re
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from envs.core.observation import lookup
from envs.core.records import Action, Observation
from envs.core.spec import ActionSpec
from envs.schema.budgets import fit_budgets
from envs.schema.narrow import matching_name, narrow
from envs.schema.nodes import Schema, accepts, child_path, only, variants
from envs.schema.plain_reply import is_plain_reply

MAX_PROBLEM_CHARS = 300
MAX_CACHED_ACTIONS = 1024
# What jsonschema raises when the fault is in the schema, such as a pattern that Python's `re` cannot compile.
VALIDATOR_ERRORS = (
    re.error,
    TypeError,
    AttributeError,
    ValueError,
    ArithmeticError,
    RecursionError,
    UnknownType,
    Unresolvable,
)


class ActionRules:
    """Gives each turn's schema, and completes and validates actions.

    `original` is the server's JSON Schema, and `schema` the one that a policy follows. For each action field whose
    choices change with the turn, `legal_lists` has the observation field that lists them.
    """

    def __init__(self, original: Schema, spec: ActionSpec, schema: Schema, legal_lists: dict[str, str]) -> None:
        self.original = original
        self.spec = spec
        self.schema = schema
        self.legal_lists = legal_lists
        self.budgets = fit_budgets(schema, spec)
        # The empty registry keeps a schema's references from being fetched.
        self._validator = Draft202012Validator(original, registry=Registry())
        self._problem = lru_cache(MAX_CACHED_ACTIONS)(self._find_problem)

    @property
    def is_written_plainly(self) -> bool:
        """Whether a model's whole reply is the action, with no JSON around it."""
        return self.spec.format == "json" and is_plain_reply(self.original)

    def schema_at(self, observation: Observation) -> Schema:
        """The schema for one turn, narrowed to the legal moves that the observation lists, if any action fits them."""
        if not self.legal_lists:
            return self.schema
        choices = {path: lookup(observation, source) for path, source in self.legal_lists.items()}
        return narrow(self.schema, ActionSpec.model_construct(choices=choices)) or self.schema

    def as_written(self, action: Action) -> Action:
        """A teacher's action as the policy would write it: in the schema's order, and without the dropped fields."""
        return _in_schema_order(self.schema, self.with_fixed(action), self.spec.drop)

    def with_fixed(self, action: Action) -> Action:
        """The action with the values of `actions.fix` filled in. Without a grammar, a model may leave them out."""
        for variant in variants(self.schema):
            own_fields = variant["properties"]
            filled = action | {name: value for name, value in self.spec.fix.items() if name in own_fields}
            if filled != action and accepts(variant, only(filled, *own_fields)):
                return filled
        return action

    def problem(self, action: Any) -> str | None:
        """Why the action breaks the environment's own schema, or None if it is valid."""
        if not isinstance(action, dict):
            return "An action must be a JSON object."
        return self._problem(json.dumps(action, default=str))  # Validation is slow, and most actions recur.

    def _find_problem(self, action: str) -> str | None:
        try:
            error = best_match(self._validator.iter_errors(json.loads(action)))
        except VALIDATOR_ERRORS:
            return None  # Python cannot apply this schema, so the server is the judge.
        if error is None:
            return None
        where = ".".join(map(str, error.absolute_path))
        message = f"{where}: {error.message}" if where else error.message
        return message[:MAX_PROBLEM_CHARS]


def _in_schema_order(node: Schema, value: Any, dropped: list[str], path: str = "") -> Any:
    """The value without its `dropped` fields, and with each object's keys in the order of the best-fitting variant."""
    if isinstance(value, list):
        item_node: Schema = next((variant["items"] for variant in variants(node) if "items" in variant), {})
        return [_in_schema_order(item_node, item, dropped, path) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if not matching_name(child_path(path, key), dropped)}

    def fitting_fields(variant: Schema) -> int:
        declared = variant.get("properties", {})
        return sum(key in declared and item in declared[key].get("enum", [item]) for key, item in kept.items())

    declared = max(variants(node), key=fitting_fields).get("properties", {})
    keys = [key for key in declared if key in kept] + [key for key in kept if key not in declared]
    return {key: _in_schema_order(declared.get(key, {}), kept[key], dropped, child_path(path, key)) for key in keys}
