"""The actions open to a policy: the environment's schema, narrowed by the user's settings."""

import json
import random
import re
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from envs.core.assumptions import Assumption
from envs.core.errors import SchemaError
from envs.core.observation import leaves, lookup, readable
from envs.core.records import Action, Decision, Observation
from envs.core.spec import ActionSpec
from envs.schema.budgets import fit_budgets
from envs.schema.guess import Guess, fields, stated_choices
from envs.schema.limits import budget_limits, choice_limit, prompt_limits, size_limits
from envs.schema.narrow import matching_name, narrow, require_fields
from envs.schema.nodes import Schema, accepts, child_path, only, tag_of, variants
from envs.schema.normalise import MAX_ITEMS, normalise
from envs.schema.plain_reply import is_plain_reply
from envs.schema.sample import WORDS, random_value

MAX_SAMPLING_TRIES = 30
MAX_PROBLEM_CHARS = 300
MAX_CACHED_ACTIONS = 1024
MAX_KIND_CHARS = 60
MAX_CATEGORICAL_SPAN = 12
MAX_OBSERVED_WORDS = 200
MAX_SCANNED_CHARS = 20_000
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


class ActionSpace:
    """Describes, samples and validates the actions of one environment.

    `original` is the server's JSON Schema, and `schema` is the normalised and narrowed one that a policy follows.
    `observation` is a first observation, which may list the legal moves. `guesses` are choices that were found earlier,
    as by trying values on the server. They are added to those that the schema and the observation state.
    """

    def __init__(
        self,
        original: Schema,
        spec: ActionSpec,
        observation: Observation | None = None,
        guesses: dict[str, Guess] | None = None,
    ) -> None:
        self.original = original
        self.spec = spec
        normalised = normalise(original, spec.max_items)
        self.dropped_keywords = normalised.dropped_keywords
        set_by_user = [*spec.drop, *spec.fix, *spec.choices]
        require_fields(normalised.schema, set_by_user)

        found = stated_choices(normalised.schema, observation or {}) | (guesses or {})
        self.guesses = {path: guess for path, guess in found.items() if not matching_name(path, set_by_user)}
        self.guessed = {path: guess.choices for path, guess in self.guesses.items()}
        choices = {**self.guessed, **spec.choices}
        # For each action field whose choices change with the turn, the observation field that lists them.
        self._legal_lists = {path: source for path, source in choices.items() if isinstance(source, str)}
        if observation:
            _require_legal_lists(self._legal_lists, observation)

        schema = narrow(normalised.schema, spec.model_copy(update={"choices": choices}))
        if schema is None:
            raise SchemaError(
                "No action is left after `actions.drop`, `actions.fix` and `actions.choices`. "
                "A required field cannot be dropped, and values must fit their field."
            )
        self.schema: Schema = schema
        self.budgets = fit_budgets(schema, spec)
        self._categorical_paths = set(self._legal_lists) | {
            path for path, field in fields(schema) if _is_categorical(field) and not matching_name(path, spec.fix)
        }
        # The empty registry keeps a schema's references from being fetched.
        self._validator = Draft202012Validator(original, registry=Registry())
        self._problem = lru_cache(MAX_CACHED_ACTIONS)(self._find_problem)

    @property
    def has_legal_moves(self) -> bool:
        """Whether the observation lists the choices of some field, turn by turn."""
        return bool(self._legal_lists)

    @property
    def listing_fields(self) -> set[str]:
        """The top-level observation fields that hold those lists."""
        return {source.partition(".")[0] for source in self._legal_lists.values()}

    @property
    def is_written_plainly(self) -> bool:
        """Whether a model's whole reply is the action, with no JSON around it."""
        return self.spec.format == "json" and is_plain_reply(self.original)

    def is_settled(self, path: str) -> bool:
        """Whether a setting or a guess already says what the field takes."""
        return matching_name(path, [*self.spec.fix, *self.spec.choices, *self.guessed]) is not None

    def assumptions(self) -> list[Assumption]:
        """Each guessed choice, and each limit that can stop a policy short of what the schema allows."""
        keys_with_choices = [path.rpartition(".")[2] for path in self._legal_lists]
        found = [
            *(choice_limit(path, guess) for path, guess in self.guesses.items()),
            *budget_limits(self.schema, self.budgets, self.spec, keys_with_choices, self.is_written_plainly),
            *size_limits(self.schema, uncapped=normalise(self.original, MAX_ITEMS).schema),
            *prompt_limits(self.schema),
        ]
        return list(dict.fromkeys(found))

    def schema_at(self, observation: Observation) -> Schema:
        """The schema for one turn, narrowed to the legal moves that the observation lists, if any action fits them."""
        if not self._legal_lists:
            return self.schema
        choices = {path: lookup(observation, source) for path, source in self._legal_lists.items()}
        return narrow(self.schema, ActionSpec.model_construct(choices=choices)) or self.schema

    def listed(self, action: Any, observation: Observation, path: str = "") -> Any:
        """The action made legal: each value that the observation does not list is replaced by the first it does."""
        if isinstance(action, dict):
            return {key: self.listed(value, observation, child_path(path, key)) for key, value in action.items()}
        if isinstance(action, list):
            return [self.listed(item, observation, path) for item in action]
        name = matching_name(path, self._legal_lists)
        legal = lookup(observation, self._legal_lists[name]) if name else None
        if isinstance(legal, list) and legal and action not in legal:
            return legal[0]
        return action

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

    def decision(self, action: Action) -> Decision:
        """The decision for an action that code has given: with the fixed values, and an error if it is invalid."""
        decision = Decision.of(self.with_fixed(action))
        decision.error = self.problem(decision.action)
        return decision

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

    def random(self, observation: Observation, rng: random.Random) -> Action:
        """A random action for this turn. It draws again if one breaks a keyword that normalising dropped."""
        schema = self.schema_at(observation)
        words = [*WORDS, *words_in(observation)]
        for _ in range(MAX_SAMPLING_TRIES):
            action = random_value(schema, rng, words)
            if not self.problem(action):
                break
        return action

    def kind(self, action: Action | None) -> str:
        """A short label made of the action's categorical values, for counting the mix of actions."""
        if action is None:
            return "unparsed"
        values = [str(value) for path, value in leaves(action) if matching_name(path, self._categorical_paths)]
        return " ".join(values)[:MAX_KIND_CHARS] or "free-form"


def variant_name(variant: Schema) -> str | None:
    """The name of a kind of action: the value of its tag, if the tag has only one."""
    tag = tag_of(variant)
    values = variant["properties"][tag]["enum"] if tag else []
    return str(values[0]) if len(values) == 1 else None


def words_in(observation: Observation) -> list[str]:
    """The first distinct words of an observation, from which random and blind play make their text."""
    text = " ".join(str(value) for _, value in leaves(readable(observation)))
    words = re.findall(r"\w+", text[:MAX_SCANNED_CHARS])
    return list(dict.fromkeys(words))[:MAX_OBSERVED_WORDS]


def _require_legal_lists(legal_lists: dict[str, str], observation: Observation) -> None:
    for path, source in legal_lists.items():
        if source.split(".")[0] not in observation:
            raise SchemaError(
                f"`actions.choices` takes `{path}` from `{source}`, but the observation has only: "
                f"{', '.join(observation)}."
            )


def _is_categorical(field: Schema) -> bool:
    if "enum" in field or field.get("type") == "boolean":
        return True
    is_bounded_integer = field.get("type") == "integer" and "minimum" in field and "maximum" in field
    return is_bounded_integer and field["maximum"] - field["minimum"] < MAX_CATEGORICAL_SPAN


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
