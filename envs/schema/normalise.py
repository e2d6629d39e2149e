"""Rewrites a JSON Schema into the small, finite subset that the rest of envlab reads.

Every node of the result has exactly one of `enum`, `anyOf` or a single `type`. References are inlined,
objects are closed, and lists are bounded. Keywords outside the subset are dropped and reported, so an
action must still be validated against the original.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from jsonschema.exceptions import UnknownType
from llguidance import LLMatcher

from envs.core.errors import SchemaError
from envs.schema.errors import SchemaTooLarge, Unsatisfiable
from envs.schema.inline import inline
from envs.schema.keywords import ANNOTATIONS, KEYWORDS_BY_TYPE, MAX_SIZE_KEYWORDS, NUMBER_KEYWORDS, UNSUPPORTED
from envs.schema.nodes import Schema, accepts, child_path, only, tag_of, union, variants, without

DEFAULT_ITEMS = 8  # The size of a list that neither the schema nor `actions.max_items` bounds.
DEFAULT_FREE_KEYS = 4  # The same, for an object that names no fields.
MAX_ITEMS = 1000
MAX_NODES = 20_000
MAX_DEPTH = 32
MAX_REQUIRED_SIZE = {"minItems": MAX_ITEMS, "minLength": 10_000}
TOO_DEEP = f"it has over {MAX_DEPTH} levels, which is the limit"
# What stands in for a schema that allows any value.
ANY_SCALAR: Schema = {"anyOf": [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]}


class Normalised(NamedTuple):
    schema: Schema
    dropped_keywords: list[str]  # Each reads like "`uniqueItems` at `tags`".


def normalise(schema: Schema, max_items: int | None = None) -> Normalised:
    """Normalises an action schema, or raises `SchemaError`. `max_items` is the setting `actions.max_items`."""
    normaliser = _Normaliser(schema, max_items)
    try:
        node = normaliser.node(schema, _Location())
    except RecursionError:
        raise SchemaTooLarge(TOO_DEEP) from None
    except (TypeError, AttributeError, ValueError, LookupError, UnknownType) as error:
        raise SchemaError(f"The action schema is not valid JSON Schema: {error}.") from error
    actions = [_as_action(variant) for variant in variants(node) if variant.get("type") == "object"]
    if not actions:
        raise SchemaError("The action schema does not describe an object with fields.")
    return Normalised(union(actions), list(dict.fromkeys(normaliser.dropped_keywords)))


def _as_action(node: Schema) -> Schema:
    """Leaves out OpenEnv's inherited `metadata`, and makes sure that `{}` is not an action."""
    required = list(node["required"])
    fields = {name: field for name, field in node["properties"].items() if name != "metadata" or name in required}
    node = {**node, "properties": fields}
    if fields and not required:
        required = [tag_of(node) or next(iter(fields))]
    return {**node, "required": required}


@dataclass(frozen=True)
class _Location:
    """Where a node is in the action: its dotted path, and the references that were followed to reach it."""

    path: str = ""
    open_refs: tuple[str, ...] = ()

    def field(self, name: str) -> "_Location":
        return replace(self, path=child_path(self.path, name))

    def items(self) -> "_Location":
        return replace(self, path=f"{self.path}.*")


class _Normaliser:
    """One recursive walk over a schema. It counts the nodes, and collects the keywords that it drops."""

    def __init__(self, root: Schema, max_items: int | None) -> None:
        self.root = root
        self.max_items = max_items
        self.dropped_keywords: list[str] = []
        self.node_count = 0

    def node(self, given: Schema | bool, at: _Location) -> Schema:
        """The normalised node. Raises `Unsatisfiable` if no value fits it."""
        self.node_count += 1
        if self.node_count > MAX_NODES:
            raise SchemaTooLarge(f"it has over {MAX_NODES} parts, which is the limit")
        if at.path.count(".") > MAX_DEPTH:
            raise SchemaTooLarge(TOO_DEEP)
        if given is False:
            raise Unsatisfiable(f"No value fits `{at.path}` in the action schema.")
        schema, open_refs = inline(given, self.root, at.open_refs)
        schema = self._with_valid_bounds(schema, at.path)
        node = self._by_kind(schema, replace(at, open_refs=open_refs))
        self.dropped_keywords += [f"`{key}` at `{at.path or 'the action'}`" for key in UNSUPPORTED if schema.get(key)]
        return {**node, **only(schema, *ANNOTATIONS)}

    def _node_or_none(self, given: Schema | bool, at: _Location) -> Schema | None:
        try:
            return self.node(given, at)
        except Unsatisfiable:
            return None

    def _with_valid_bounds(self, schema: Schema, path: str) -> Schema:
        """Drops the bounds that are not numbers, and refuses those that are negative or too large."""
        for key, limit in MAX_REQUIRED_SIZE.items():
            size = schema.get(key, 0)
            if type(size) is not int or size < 0:
                raise SchemaError(f"`{key}` at `{path}` in the action schema must be a whole number up to {limit}.")
            if size > limit:
                raise SchemaTooLarge(f"`{key}` at `{path}` is {size}, and the limit is {limit}")
        for key in (*MAX_SIZE_KEYWORDS, *NUMBER_KEYWORDS):
            allowed_types = (int, float) if key in NUMBER_KEYWORDS else (int,)
            if key in schema and type(schema[key]) not in allowed_types:
                schema = self._drop(schema, key, path)
        has_negative_size = any(schema.get(key, 0) < 0 for key in MAX_SIZE_KEYWORDS)
        if has_negative_size or schema.get("multipleOf", 1) <= 0:
            raise SchemaError(f"`{path}` in the action schema has a size or a step below zero.")
        return schema

    def _drop(self, schema: Schema, keyword: str, path: str) -> Schema:
        self.dropped_keywords.append(f"`{keyword}` at `{path}`")
        return without(schema, keyword)

    def _by_kind(self, schema: Schema, at: _Location) -> Schema:
        if "const" in schema:
            return {"enum": [schema["const"]]}
        if "enum" in schema:
            values = [value for value in schema["enum"] if accepts(only(schema, "type"), value)]
            if not values:
                raise Unsatisfiable(f"`{at.path}` in the action schema has no values to choose from.")
            return {"enum": values}
        for key in ("oneOf", "anyOf"):
            if key in schema:
                shared = without(schema, key, *ANNOTATIONS)
                return self._union([{"allOf": [shared, branch]} for branch in schema[key]], at)

        kind = schema.get("type") or _implied_type(schema)
        if isinstance(kind, list):
            names = [name for name in kind if name != "integer" or "number" not in kind]
            return self._union([{**schema, "type": name} for name in names], at)
        if kind is None:
            return ANY_SCALAR
        if kind not in KEYWORDS_BY_TYPE:
            raise SchemaError(f"`{at.path}` in the action schema has the unknown type `{kind}`.")
        if kind == "object":
            return self._object(schema, at)
        if kind == "array":
            return self._array(schema, at)
        return self._scalar({"type": kind, **only(schema, *KEYWORDS_BY_TYPE[kind])}, at.path)

    def _union(self, branches: list[Schema], at: _Location) -> Schema:
        nodes = [self._node_or_none(branch, at) for branch in branches]
        satisfiable = [node for node in nodes if node]
        if not satisfiable:
            raise Unsatisfiable(f"No value fits `{at.path or 'the action'}` in the action schema.")
        return union(satisfiable)

    def _object(self, schema: Schema, at: _Location) -> Schema:
        required = list(dict.fromkeys(name for name in schema.get("required", []) if isinstance(name, str)))
        declared = schema.get("properties", {})
        fields = {}
        for name in dict.fromkeys([*declared, *required]):
            if name in required:
                fields[name] = self.node(declared.get(name, True), at.field(name))
            elif field := self._node_or_none(declared[name], at.field(name)):
                fields[name] = _without_null(field)
                if _is_always_written(field):
                    required.append(name)
        # A tag comes first, so that the kind of action is the first thing a model decides.
        order = sorted(fields, key=lambda name: len(fields[name].get("enum", ())) != 1)
        node = {
            "type": "object",
            "properties": {name: fields[name] for name in order},
            "required": required,
            "additionalProperties": False,
        }
        if not fields:
            node |= self._free_form_keywords(schema, at)
        return node

    def _free_form_keywords(self, schema: Schema, at: _Location) -> Schema:
        """The keywords that let an object without named fields hold a few keys of the policy's own choosing."""
        values = self._node_or_none(schema.get("additionalProperties", "properties" not in schema), at.items())
        if not values:
            return {}
        max_keys = DEFAULT_FREE_KEYS
        # A setting that only shortens lists leaves objects alone.
        if self.max_items and self.max_items > DEFAULT_ITEMS:
            max_keys = self.max_items
        return {"additionalProperties": values, "maxProperties": min(schema.get("maxProperties", max_keys), MAX_ITEMS)}

    def _array(self, schema: Schema, at: _Location) -> Schema:
        items = schema.get("items", True)
        tuple_items = schema.get("prefixItems")
        if not tuple_items and isinstance(items, list):  # This is how drafts before 2020-12 write a tuple.
            tuple_items = items
        if tuple_items:
            nodes = [self.node(item, at.items()) for item in tuple_items]
            return {"type": "array", "prefixItems": nodes, "minItems": len(nodes), "maxItems": len(nodes)}

        min_items = schema.get("minItems", 0)
        item = self.node(items, at.items()) if min_items else self._node_or_none(items, at.items())
        if item is None:
            return {"enum": [[]]}
        cap = self.max_items or (MAX_ITEMS if "maxItems" in schema else DEFAULT_ITEMS)
        max_items = min(schema.get("maxItems", MAX_ITEMS), max(min_items, cap))
        if max_items < min_items:
            raise Unsatisfiable(f"No list fits `{at.path}` in the action schema.")
        return {"type": "array", "items": item, "minItems": min_items, "maxItems": max_items}

    def _scalar(self, node: Schema, path: str) -> Schema:
        for key in ("format", "pattern", "multipleOf"):
            if key in node and _grammar_error(only(node, "type", key)):
                node = self._drop(node, key, path)
        has_constraints = len(node) > 1
        if has_constraints and (error := _grammar_error(node)):
            raise Unsatisfiable(f"No value fits `{path}` in the action schema: {error.splitlines()[0]}")
        return node


def _implied_type(schema: Schema) -> str | None:
    return next((name for name, keywords in KEYWORDS_BY_TYPE.items() if set(keywords) & set(schema)), None)


def _grammar_error(node: Schema) -> str:
    """Why llguidance cannot make a grammar from the node, or "" if it can."""
    return LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(node))


def _is_always_written(optional_field: Schema) -> bool:
    """Writing a short default costs less than deciding whether to, and a tag must be there."""
    is_short = "enum" in optional_field or optional_field.get("type") in ("integer", "number", "boolean")
    return is_short and optional_field.get("default") is not None


def _without_null(optional_field: Schema) -> Schema:
    """Removes the null variant: leaving the field out already says null, unless its default is something else."""
    others = [variant for variant in variants(optional_field) if variant.get("type") != "null"]
    if not others or optional_field.get("default") is not None:
        return optional_field
    return {**union(others), **without(optional_field, "anyOf")}
