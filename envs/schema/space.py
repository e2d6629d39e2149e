"""The actions open to a policy: the environment's schema, narrowed by the user's settings."""

import random
import re
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import SchemaError
from envs.core.observation import leaves, lookup, readable
from envs.core.records import Action, Decision, Observation
from envs.core.spec import ActionSpec
from envs.schema.guess import Guess, fields, stated_choices
from envs.schema.limits import budget_limits, choice_limit, prompt_limits, size_limits
from envs.schema.narrow import matching_name, narrow, require_fields
from envs.schema.nodes import Schema, child_path, tag_of
from envs.schema.normalise import MAX_ITEMS, normalise
from envs.schema.rules import ActionRules
from envs.schema.sample import WORDS, random_value

MAX_SAMPLING_TRIES = 30
MAX_KIND_CHARS = 60
MAX_CATEGORICAL_SPAN = 12
MAX_OBSERVED_WORDS = 200
MAX_SCANNED_CHARS = 20_000


class ActionSpace(ActionRules):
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
        normalised = normalise(original, spec.max_items)
        self.dropped_keywords = normalised.dropped_keywords
        set_by_user = [*spec.drop, *spec.fix, *spec.choices]
        require_fields(normalised.schema, set_by_user)

        found = stated_choices(normalised.schema, observation or {}) | (guesses or {})
        self.guesses = {path: guess for path, guess in found.items() if not matching_name(path, set_by_user)}
        self.guessed = {path: guess.choices for path, guess in self.guesses.items()}
        choices = {**self.guessed, **spec.choices}
        legal_lists = {path: source for path, source in choices.items() if isinstance(source, str)}
        if observation:
            _require_legal_lists(legal_lists, observation)

        schema = narrow(normalised.schema, spec.model_copy(update={"choices": choices}))
        if schema is None:
            raise SchemaError(
                "No action is left after `actions.drop`, `actions.fix` and `actions.choices`. "
                "A required field cannot be dropped, and values must fit their field."
            )
        super().__init__(original, spec, schema, legal_lists)
        self._categorical_paths = set(self.legal_lists) | {
            path for path, field in fields(schema) if _is_categorical(field) and not matching_name(path, spec.fix)
        }

    @property
    def has_legal_moves(self) -> bool:
        """Whether the observation lists the choices of some field, turn by turn."""
        return bool(self.legal_lists)

    @property
    def listing_fields(self) -> set[str]:
        """The top-level observation fields that hold those lists."""
        return {source.partition(".")[0] for source in self.legal_lists.values()}

    def is_settled(self, path: str) -> bool:
        """Whether a setting or a guess already says what the field takes."""
        return matching_name(path, [*self.spec.fix, *self.spec.choices, *self.guessed]) is not None

    def assumptions(self) -> list[Assumption]:
        """Each guessed choice, and each limit that can stop a policy short of what the schema allows."""
        keys_with_choices = [path.rpartition(".")[2] for path in self.legal_lists]
        found = [
            *(choice_limit(path, guess) for path, guess in self.guesses.items()),
            *budget_limits(self.schema, self.budgets, self.spec, keys_with_choices, self.is_written_plainly),
            *size_limits(self.schema, uncapped=normalise(self.original, MAX_ITEMS).schema),
            *prompt_limits(self.schema),
        ]
        return list(dict.fromkeys(found))

    def listed(self, action: Any, observation: Observation, path: str = "") -> Any:
        """The action made legal: each value that the observation does not list is replaced by the first it does."""
        if isinstance(action, dict):
            return {key: self.listed(value, observation, child_path(path, key)) for key, value in action.items()}
        if isinstance(action, list):
            return [self.listed(item, observation, path) for item in action]
        name = matching_name(path, self.legal_lists)
        legal = lookup(observation, self.legal_lists[name]) if name else None
        if isinstance(legal, list) and legal and action not in legal:
            return legal[0]
        return action

    def decision(self, action: Action) -> Decision:
        """The decision for an action that code has given: with the fixed values, and an error if it is invalid."""
        decision = Decision.of(self.with_fixed(action))
        decision.error = self.problem(decision.action)
        return decision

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
