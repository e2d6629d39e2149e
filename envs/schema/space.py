"""The actions open to a policy: the environment's schema, narrowed by the user's settings."""

import difflib
import random
import re
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from envs.core.assumptions import Assumption
from envs.core.errors import SchemaError
from envs.core.observation import leaves, lookup, readable
from envs.core.records import Action, Observation, canonical
from envs.core.spec import ActionSpec
from envs.schema.budgets import fit_budgets
from envs.schema.guess import Guess, fields, stated_choices
from envs.schema.limits import budget_limits, prompt_limits, size_limits
from envs.schema.normalise import MAX_ITEMS, Schema, accepts, normalise, tag_of, union, variants
from envs.schema.sample import WORDS, random_value

SAMPLING_TRIES = 30
MAX_NAMED_VALUES = 12


class ActionSpace:
    """`guesses` are choices that were found earlier, as by asking the server. They join those that it states."""

    def __init__(
        self,
        original: Schema,
        spec: ActionSpec,
        observation: Observation | None = None,
        guesses: dict[str, Guess] | None = None,
    ) -> None:
        self.original, self.spec = original, spec
        normalised, self.dropped_keywords = normalise(original, spec.max_items)
        named = [*spec.drop, *spec.fix, *spec.choices]
        _require_fields(normalised, named)
        found = stated_choices(normalised, observation or {}) | (guesses or {})
        self.guesses = {path: guess for path, guess in found.items() if not _named(path, named)}
        self.guessed = {path: guess.choices for path, guess in self.guesses.items()}
        choices = {**self.guessed, **spec.choices}
        self._from_observation = {path: source for path, source in choices.items() if isinstance(source, str)}
        for path, source in self._from_observation.items():
            if observation and source.split(".")[0] not in observation:
                raise SchemaError(
                    f"`actions.choices` takes `{path}` from `{source}`, but the observation has only: "
                    f"{', '.join(observation)}."
                )
        schema = _narrow(normalised, spec.model_copy(update={"choices": choices}))
        if schema is None:
            raise SchemaError(
                "No action is left after `actions.drop`, `actions.fix` and `actions.choices`. "
                "A required field cannot be dropped, and values must fit their field."
            )
        self.schema: Schema = schema
        self.budgets = fit_budgets(schema, spec)
        closed = {path for path, field in fields(schema) if _is_closed(field) and not _named(path, spec.fix)}
        self._closed = closed | set(self._from_observation)
        # The empty registry keeps a schema's references from being fetched.
        self._validator = Draft202012Validator(original, registry=Registry())

    @property
    def has_legal_moves(self) -> bool:
        return bool(self._from_observation)

    def is_settled(self, path: str) -> bool:
        """Whether a setting or a guess already says what the field takes."""
        return _named(path, [*self.spec.fix, *self.spec.choices, *self.guessed]) is not None

    def assumptions(self) -> list[Assumption]:
        """Each guessed choice, and each limit that can stop a policy short of what the schema allows."""
        listed_keys = [path.rpartition(".")[2] for path in self._from_observation]
        found = [
            *(_assumed_choices(path, guess) for path, guess in self.guesses.items()),
            *budget_limits(self.schema, self.budgets, self.spec, skip=listed_keys),
            *size_limits(self.schema, widest=normalise(self.original, MAX_ITEMS)[0]),
            *prompt_limits(self.schema),
        ]
        return list(dict.fromkeys(found))

    def schema_at(self, observation: Observation) -> Schema:
        """The schema for one turn, with the choices that the observation lists."""
        listed = {path: lookup(observation, source) for path, source in self._from_observation.items()}
        return (listed and _narrow(self.schema, ActionSpec.model_construct(choices=listed))) or self.schema

    def listed(self, action: Any, observation: Observation, path: str = "") -> Any:
        """The action, with each value that the observation does not list replaced by the first that it does."""
        if isinstance(action, dict):
            return {key: self.listed(value, observation, f"{path}.{key}".lstrip(".")) for key, value in action.items()}
        if isinstance(action, list):
            return [self.listed(item, observation, path) for item in action]
        key = _named(path, self._from_observation)
        values = lookup(observation, self._from_observation[key]) if key else None
        return values[0] if isinstance(values, list) and values and action not in values else action

    def as_written(self, action: Action) -> Action:
        """Someone else's action as the policy would write it: in the schema's order, without what is dropped."""
        return _ordered(self.schema, self.with_fixed(action), self.spec.drop)

    def with_fixed(self, action: Action) -> Action:
        """Without a grammar, nothing makes a model write the fixed fields that its kind of action has."""
        for kind in variants(self.schema):
            filled = action | {name: value for name, value in self.spec.fix.items() if name in kind["properties"]}
            if filled != action and accepts(kind, {key: filled[key] for key in filled if key in kind["properties"]}):
                return filled
        return action

    def problem(self, action: Any) -> str | None:
        """Why the action breaks the environment's own schema, if it does."""
        if not isinstance(action, dict):
            return "An action must be a JSON object."
        try:
            error = best_match(self._validator.iter_errors(action))
        except (
            re.error,
            TypeError,
            AttributeError,
            ValueError,
            ArithmeticError,
            RecursionError,
            UnknownType,
            Unresolvable,
        ):
            return None  # Python cannot apply this schema, so the server is the judge.
        if error is None:
            return None
        where = ".".join(map(str, error.absolute_path))
        return f"{where}: {error.message}"[:300] if where else error.message[:300]

    def random(self, observation: Observation, rng: random.Random) -> Action:
        schema, words = self.schema_at(observation), [*WORDS, *words_in(observation)]
        for _ in range(SAMPLING_TRIES):
            action = random_value(schema, rng, words)
            if not self.problem(action):
                break
        return action

    def kind(self, action: Action | None) -> str:
        """A short name for the action's closed choices, for counting the mix of actions."""
        if action is None:
            return "unparsed"
        return " ".join(str(value) for path, value in leaves(action) if _named(path, self._closed))[:60] or "free-form"


def variant_name(variant: Schema) -> str | None:
    """The value of an object's tag, where it has only one."""
    tag = tag_of(variant)
    values = variant["properties"][tag]["enum"] if tag else []
    return str(values[0]) if len(values) == 1 else None


def words_in(observation: Observation, most: int = 200) -> list[str]:
    text = " ".join(str(value) for _, value in leaves(readable(observation)))
    return list(dict.fromkeys(re.findall(r"\w+", text[:20_000])))[:most]


def _assumed_choices(path: str, guess: Guess) -> Assumption:
    if isinstance(guess.choices, str):
        allowed = f"what the observation's `{guess.choices}` lists"
    else:
        allowed = ", ".join(map(str, guess.choices[:MAX_NAMED_VALUES]))
        if (more := len(guess.choices) - MAX_NAMED_VALUES) > 0:
            allowed += f" and {more} more"
    return Assumption(
        kind="choices",
        subject=path,
        detail=f"`{path}` takes only {allowed}, because {guess.evidence}.",
        undo=f"Set `actions.choices` to {canonical({path: []})} to lift that, or to a list of your own.",
    )


def _ordered(node: Schema, value: Any, dropped: list[str], path: str = "") -> Any:
    if isinstance(value, list):
        items: Schema = next((kind["items"] for kind in variants(node) if "items" in kind), {})
        return [_ordered(items, item, dropped, path) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if not _named(f"{path}.{key}".lstrip("."), dropped)}

    def fit(kind: Schema) -> int:
        own = kind.get("properties", {})
        return sum(key in own and item in own[key].get("enum", [item]) for key, item in kept.items())

    own = max(variants(node), key=fit).get("properties", {})
    keys = [*(key for key in own if key in kept), *(key for key in kept if key not in own)]
    return {key: _ordered(own.get(key, {}), kept[key], dropped, f"{path}.{key}".lstrip(".")) for key in keys}


def _is_closed(field: Schema) -> bool:
    small = field.get("type") == "integer" and field.get("maximum", 1e9) - field.get("minimum", -1e9) < 12
    return small or "enum" in field or field.get("type") == "boolean"


def _named(path: str, names: Any) -> str | None:
    """Settings name a field by its whole path or by its last part."""
    return next((name for name in (path, path.rpartition(".")[2]) if name in names), None)


def _require_fields(schema: Schema, names: list[str]) -> None:
    known = sorted({name for path, _ in fields(schema) for name in (path, path.rpartition(".")[2])})
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean `{nearest[0]}`?" if nearest else f"Its fields are: {', '.join(known)}."
            raise SchemaError(f"The action has no field `{name}`. {hint}")


def _narrow(node: Schema, spec: ActionSpec, path: str = "") -> Schema | None:
    """The node with those settings applied, or None if nothing then fits it."""
    if "anyOf" in node:
        kept = [narrowed for variant in variants(node) if (narrowed := _narrow(variant, spec, path))]
        return {**{k: v for k, v in node.items() if k != "anyOf"}, **union(kept)} if kept else None
    if "items" in node:
        items = _narrow(node["items"], spec, path)
        return items and {**node, "items": items}
    if "properties" not in node:
        return node
    properties, required = {}, list(node["required"])
    for name, field in node["properties"].items():
        where = f"{path}.{name}" if path else name
        if _named(where, spec.drop):
            if name in required and "default" not in field:
                return None
            continue
        if key := _named(where, spec.fix):
            narrowed = {"enum": [spec.fix[key]]} if accepts(field, spec.fix[key]) else None
            required.append(name)
        elif (key := _named(where, spec.choices)) and isinstance(values := spec.choices[key], list) and values:
            narrowed = _among(field, values)
        else:
            narrowed = _narrow(field, spec, where)
        if narrowed:
            properties[name] = narrowed
        elif name in required:
            return None
    return {**node, "properties": properties, "required": [name for name in properties if name in required]}


def _among(field: Schema, values: list[Any]) -> Schema | None:
    if fitting := list({canonical(value): value for value in values if accepts(field, value)}.values()):
        return {"enum": fitting, **{key: field[key] for key in ("description",) if key in field}}
    items = "items" in field and _among(field["items"], values)
    return {**field, "items": items} if items else None
