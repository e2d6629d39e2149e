"""Rewrites a JSON Schema into a small, finite subset.

Every node of the result has exactly one of `enum`, `anyOf` or a single `type`. References are inlined,
objects are closed, and lists are bounded. Keywords outside the subset are dropped and reported, so an
action is still validated against the original.
"""

from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType
from llguidance import LLMatcher

from envs.core.errors import SchemaError

Schema = dict[str, Any]

DEFAULT_ITEMS = 8
DEFAULT_FREE_KEYS = 4
MAX_ITEMS = 1000
MAX_NODES = 20_000
MAX_DEPTH = 32
MAX_RECURSION = 2
MAX_REQUIRED = {"minItems": MAX_ITEMS, "minLength": 10_000}
TOO_DEEP = f"it has over {MAX_DEPTH} levels, which is the limit"
SCALARS: Schema = {"anyOf": [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]}
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
KEYWORDS = {
    "object": ("properties", "required", "additionalProperties", "maxProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": (*BOUNDS, "multipleOf"),
    "integer": (*BOUNDS, "multipleOf"),
    "boolean": (),
    "null": (),
}
UNSUPPORTED = (
    "uniqueItems", "not", "if", "contains", "patternProperties", "propertyNames", "minProperties",
    "dependentRequired", "dependentSchemas", "dependencies",
)  # fmt: skip


class Unsatisfiable(SchemaError):
    """No value fits this node. A union or an optional field does without it."""


class SchemaTooLarge(SchemaError):
    """The schema may be sound, but it is past one of envlab's limits."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"The action schema is too large: {excess}. Give a smaller one in `env.action_schema`.")


def normalise(schema: Schema, max_items: int | None = None) -> tuple[Schema, list[str]]:
    """The normalised schema, and a note for each keyword that was dropped. `max_items` is `actions.max_items`."""
    normaliser = _Normaliser(schema, max_items)
    try:
        node = normaliser.node(schema, "", ())
    except RecursionError:
        raise SchemaTooLarge(TOO_DEEP) from None
    except (TypeError, AttributeError, ValueError, LookupError, UnknownType) as error:
        raise SchemaError(f"The action schema is not valid JSON Schema: {error}.") from error
    objects = [_action(variant) for variant in variants(node) if variant.get("type") == "object"]
    if not objects:
        raise SchemaError("The action schema does not describe an object with fields.")
    return union(objects), list(dict.fromkeys(normaliser.notes))


def variants(node: Schema) -> list[Schema]:
    return node.get("anyOf", [node])


def union(nodes: list[Schema]) -> Schema:
    flat: list[Schema] = []
    for node in nodes:
        flat += [variant for variant in variants(node) if variant not in flat]
    return flat[0] if len(flat) == 1 else {"anyOf": flat}


def tag_of(node: Schema) -> str | None:
    """The first field of an object that names what kind of action it is."""
    enums = {name: len(field["enum"]) for name, field in node.get("properties", {}).items() if "enum" in field}
    return next((name for name, count in enums.items() if count == 1), next(iter(enums), None))


def accepts(node: Schema, value: Any) -> bool:
    return Draft202012Validator(node).is_valid(value)


def _action(node: Schema) -> Schema:
    """Leaves out OpenEnv's inherited `metadata`, and makes sure that `{}` is not an action."""
    required = list(node["required"])
    fields = {name: f for name, f in node["properties"].items() if name != "metadata" or name in required}
    node = {**node, "properties": fields}
    if fields and not required:
        required = [tag_of(node) or next(iter(fields))]
    return {**node, "required": required}


def _merge(base: Schema, extra: Schema) -> Schema:
    """Both schemas at once."""
    merged = {**base, **extra}
    for key in base.keys() & extra.keys():
        if key.startswith(("min", "exclusiveMin")):
            merged[key] = max(base[key], extra[key])
        elif key.startswith(("max", "exclusiveMax")):
            merged[key] = min(base[key], extra[key])
        elif key == "enum":
            merged[key] = [value for value in extra[key] if value in base[key]]
    if "type" in base and "type" in extra:
        common = [kind for kind in KEYWORDS if kind in _types(base) & _types(extra)]
        merged |= {"type": common[0] if len(common) == 1 else common} if common else {"enum": []}
    if "properties" in base and "properties" in extra:
        names = [*extra["properties"], *base["properties"]]
        if extra.get("additionalProperties") is False:
            names = list(extra["properties"])
        merged["properties"] = {
            name: {"allOf": [side["properties"][name] for side in (base, extra) if name in side["properties"]]}
            for name in names
        }
    if "required" in base and "required" in extra:
        merged["required"] = [*base["required"], *extra["required"]]
    if "allOf" in base and "allOf" in extra:
        merged["allOf"] = [*base["allOf"], *extra["allOf"]]
    return merged


def _types(schema: Schema) -> set[str]:
    kinds = {schema["type"]} if isinstance(schema["type"], str) else set(schema["type"])
    return kinds | {"integer"} if "number" in kinds else kinds


def _without(schema: Schema, key: str) -> Schema:
    return {name: value for name, value in schema.items() if name != key}


class _Normaliser:
    def __init__(self, root: Schema, max_items: int | None) -> None:
        self.root = root
        self.max_items = max_items
        self.notes: list[str] = []
        self.count = 0

    def node(self, schema: Schema | bool, path: str, open_refs: tuple[str, ...]) -> Schema:
        self.count += 1
        if self.count > MAX_NODES:
            raise SchemaTooLarge(f"it has over {MAX_NODES} parts, which is the limit")
        if path.count(".") > MAX_DEPTH:
            raise SchemaTooLarge(TOO_DEEP)
        if schema is False:
            raise Unsatisfiable(f"No value fits `{path}` in the action schema.")
        schema, open_refs = self.flatten({} if schema is True else schema, open_refs)
        for key, most in MAX_REQUIRED.items():
            if type(least := schema.get(key, 0)) is not int or least < 0:
                raise SchemaError(f"`{key}` at `{path}` in the action schema must be a whole number up to {most}.")
            if least > most:
                raise SchemaTooLarge(f"`{key}` at `{path}` is {least}, and the limit is {most}")
        for key in ("maxItems", "maxLength", "maxProperties", *BOUNDS, "multipleOf"):
            if key in schema and type(schema[key]) not in ((int, float) if key in KEYWORDS["number"] else (int,)):
                self.notes.append(f"`{key}` at `{path}`")
                schema = _without(schema, key)
        if schema.get("multipleOf", 1) <= 0 or any(
            schema.get(key, 0) < 0 for key in ("maxItems", "maxLength", "maxProperties")
        ):
            raise SchemaError(f"`{path}` in the action schema has a size or a step below zero.")
        node = self.shape(schema, path, open_refs)
        self.notes += [f"`{key}` at `{path or 'the action'}`" for key in UNSUPPORTED if schema.get(key)]
        return {**node, **{key: schema[key] for key in ("description", "default") if key in schema}}

    def flatten(self, schema: Schema, open_refs: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
        while "$ref" in schema or "allOf" in schema:
            if "$ref" in schema:
                ref = schema["$ref"]
                if open_refs.count(ref) >= MAX_RECURSION:
                    raise Unsatisfiable(f"The action schema requires `{ref}` inside itself without end.")
                open_refs = (*open_refs, ref)
                schema = _merge(self.resolve(ref), _without(schema, "$ref"))
            else:
                parts, schema = schema["allOf"], _without(schema, "allOf")
                outer = open_refs
                for part in parts:
                    flat, refs = self.flatten({} if part is True else part, outer)
                    schema, open_refs = _merge(schema, flat), (*open_refs, *refs[len(outer) :])
        return schema, open_refs

    def resolve(self, ref: str) -> Schema:
        target: Any = self.root if ref.startswith("#") else None
        for key in ref.split("/")[1:]:
            target = target.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            raise SchemaError(f"The action schema refers to `{ref}`, which it does not contain.")
        return target

    def shape(self, schema: Schema, path: str, open_refs: tuple[str, ...]) -> Schema:
        if "const" in schema:
            return {"enum": [schema["const"]]}
        if "enum" in schema:
            typed = {"type": schema["type"]} if "type" in schema else {}
            if values := [value for value in schema["enum"] if accepts(typed, value)]:
                return {"enum": values}
            raise Unsatisfiable(f"`{path}` in the action schema has no values to choose from.")
        for key in ("oneOf", "anyOf"):
            if key in schema:
                shared = {k: v for k, v in schema.items() if k not in (key, "description", "default")}
                return self.either([{"allOf": [shared, branch]} for branch in schema[key]], path, open_refs)
        kind = schema.get("type") or next((k for k, words in KEYWORDS.items() if set(words) & set(schema)), None)
        if isinstance(kind, list):
            kind = [one for one in kind if one != "integer" or "number" not in kind]
            return self.either([{**schema, "type": one} for one in kind], path, open_refs)
        if kind is None:
            return SCALARS
        if kind not in KEYWORDS:
            raise SchemaError(f"`{path}` in the action schema has the unknown type `{kind}`.")
        if kind == "object":
            return self.object(schema, path, open_refs)
        if kind == "array":
            return self.array(schema, path, open_refs)
        return self.scalar({"type": kind, **{k: schema[k] for k in KEYWORDS[kind] if k in schema}}, path)

    def either(self, branches: list[Schema], path: str, open_refs: tuple[str, ...]) -> Schema:
        nodes = [node for branch in branches if (node := self.optional(branch, path, open_refs))]
        if not nodes:
            raise Unsatisfiable(f"No value fits `{path or 'the action'}` in the action schema.")
        return union(nodes)

    def optional(self, schema: Schema | bool, path: str, open_refs: tuple[str, ...]) -> Schema | None:
        try:
            return self.node(schema, path, open_refs)
        except Unsatisfiable:
            return None

    def object(self, schema: Schema, path: str, open_refs: tuple[str, ...]) -> Schema:
        required = list(dict.fromkeys(name for name in schema.get("required", []) if isinstance(name, str)))
        declared = schema.get("properties", {})
        extra = schema.get("additionalProperties", "properties" not in schema)
        fields = {}
        for name in dict.fromkeys([*declared, *required]):
            where = f"{path}.{name}" if path else name
            if name in required:
                fields[name] = self.node(declared.get(name, True), where, open_refs)
            elif field := self.optional(declared[name], where, open_refs):
                fields[name] = _without_null(field)
                # Writing a default costs less than deciding whether to, and a tag must be there.
                if field.get("default") is not None and ("enum" in field or _is_number_or_flag(field)):
                    required.append(name)
        # A tag comes first, so that the kind of action is the first thing a model decides.
        order = sorted(fields, key=lambda name: len(fields[name].get("enum", ())) != 1)
        node = {
            "type": "object",
            "properties": {name: fields[name] for name in order},
            "required": required,
            "additionalProperties": False,
        }
        if not fields and (values := self.optional(extra, f"{path}.*", open_refs)):
            # A setting that only shortens lists leaves objects alone.
            cap = self.max_items if self.max_items and self.max_items > DEFAULT_ITEMS else DEFAULT_FREE_KEYS
            most = min(schema.get("maxProperties", cap), MAX_ITEMS)
            node |= {"additionalProperties": values, "maxProperties": most}
        return node

    def array(self, schema: Schema, path: str, open_refs: tuple[str, ...]) -> Schema:
        items = schema.get("items", True)
        if fixed := schema.get("prefixItems") or (isinstance(items, list) and items):
            nodes = [self.node(item, f"{path}.*", open_refs) for item in fixed]
            return {"type": "array", "prefixItems": nodes, "minItems": len(nodes), "maxItems": len(nodes)}
        fewest = schema.get("minItems", 0)
        item = (self.node if fewest else self.optional)(items, f"{path}.*", open_refs)
        if item is None:
            return {"enum": [[]]}
        cap = self.max_items or (MAX_ITEMS if "maxItems" in schema else DEFAULT_ITEMS)
        most = min(schema.get("maxItems", MAX_ITEMS), max(fewest, cap))
        if most < fewest:
            raise Unsatisfiable(f"No list fits `{path}` in the action schema.")
        return {"type": "array", "items": item, "minItems": fewest, "maxItems": most}

    def scalar(self, node: Schema, path: str) -> Schema:
        for key in ("format", "pattern", "multipleOf"):
            if key in node and _grammar_error({"type": node["type"], key: node[key]}):
                self.notes.append(f"`{key}` at `{path}`")
                node = _without(node, key)
        if len(node) > 1 and (error := _grammar_error(node)):
            raise Unsatisfiable(f"No value fits `{path}` in the action schema: {error.splitlines()[0]}")
        return node


def _grammar_error(node: Schema) -> str:
    return LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(node))


def _is_number_or_flag(node: Schema) -> bool:
    return node.get("type") in ("integer", "number", "boolean")


def _without_null(field: Schema) -> Schema:
    """Leaving a field out already says null, unless its default is something else."""
    others = [variant for variant in variants(field) if variant.get("type") != "null"]
    if not others or field.get("default") is not None:
        return field
    return {**union(others), **_without(field, "anyOf")}
