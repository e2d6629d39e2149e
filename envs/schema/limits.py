"""The limits that keep a policy from writing, or from being told, something that the server's schema allows."""

from collections.abc import Collection, Iterator

from envs.core.assumptions import Assumption
from envs.core.spec import ActionSpec
from envs.schema.budgets import ANY_KEY, Budgets, free_strings
from envs.schema.guess import fields
from envs.schema.normalise import DEFAULT_ITEMS, Schema, variants

MAX_LISTED_CHOICES = 200
MAX_DESCRIPTION_CHARS = 1000


def budget_limits(schema: Schema, budgets: Budgets, spec: ActionSpec, skip: Collection[str]) -> Iterator[Assumption]:
    """One assumption for each budget, with the strings that it can close. `skip` holds keys that have choices."""
    if not spec.grammar or spec.format == "text":
        yield _limit("actions.max_tokens", f"A reply is cut off after {budgets.turn} tokens.", "actions.max_tokens")
        return
    keys_by_budget: dict[int, list[str]] = {}
    for key, node, _ in free_strings(schema):
        tokens = min(budgets.string(key), budgets.turn)
        if key not in skip and node.get("maxLength", tokens + 1) > tokens:
            keys_by_budget.setdefault(tokens, []).append(key)
    for tokens, keys in keys_by_budget.items():
        names = list(dict.fromkeys(keys))
        shown = ", ".join("a free-form object" if key == ANY_KEY else f"`{key}`" for key in names)
        setting = "actions.max_tokens" if tokens == budgets.turn else "actions.string_tokens"
        yield _limit(", ".join(names), f"Text in {shown} is closed after {tokens} tokens.", setting)


def size_limits(schema: Schema, widest: Schema) -> Iterator[Assumption]:
    """The lists and free-form objects that are smaller in `schema` than in `widest`, where nothing is capped."""
    for size, paths in _capped(schema, widest, "maxItems").items():
        yield _limit(", ".join(paths), f"A list in {_quoted(paths)} holds at most {size} items.", "actions.max_items")
    for size, paths in _capped(schema, widest, "maxProperties").items():
        yield Assumption(
            kind="limit",
            subject=", ".join(paths),
            detail=f"The free-form object in {_quoted(paths)} holds at most {size} keys.",
            undo=f"Set `actions.max_items` above {DEFAULT_ITEMS}, or name its fields in `env.action_schema`.",
        )


def prompt_limits(schema: Schema) -> Iterator[Assumption]:
    """The descriptions and lists of choices that are too long to be shown whole."""
    undo = "Write the instructions yourself in `prompt.system`."
    for path, node in [*(("the action", kind) for kind in variants(schema)), *fields(schema)]:
        if len(str(node.get("description", ""))) > MAX_DESCRIPTION_CHARS:
            detail = f"The model sees the first {MAX_DESCRIPTION_CHARS} characters of the description of {path}."
            yield Assumption(kind="limit", subject=path, detail=detail, undo=undo)
        count = max(len(variant.get("items", variant).get("enum", ())) for variant in variants(node))
        if count > MAX_LISTED_CHOICES:
            detail = f"The model sees {MAX_LISTED_CHOICES} of the {count} choices of `{path}`, and may write any."
            yield Assumption(kind="limit", subject=path, detail=detail, undo=undo)


def _limit(subject: str, detail: str, setting: str) -> Assumption:
    return Assumption(kind="limit", subject=subject, detail=detail, undo=f"Raise `{setting}`.")


def _quoted(paths: list[str]) -> str:
    return ", ".join(f"`{path}`" for path in paths)


def _sizes(schema: Schema, keyword: str) -> dict[str, int]:
    return {path: kind[keyword] for path, field in fields(schema) for kind in variants(field) if keyword in kind}


def _capped(schema: Schema, widest: Schema, keyword: str) -> dict[int, list[str]]:
    """Each size that is below the server's own, with the paths that have it."""
    allowed = _sizes(widest, keyword)
    paths: dict[int, list[str]] = {}
    for path, size in _sizes(schema, keyword).items():
        if size < allowed.get(path, size):
            paths.setdefault(size, []).append(path)
    return paths
