"""Reports, as assumptions, each limit that keeps a policy from writing or seeing something that the schema allows."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from envs.core.assumptions import Assumption
from envs.core.records import canonical
from envs.core.spec import ActionSpec
from envs.schema.budgets import ANY_KEY, Budgets, free_strings
from envs.schema.guess import Guess, fields
from envs.schema.nodes import Schema, variants
from envs.schema.normalise import DEFAULT_ITEMS

# How much of a schema the system prompt shows.
MAX_LISTED_CHOICES = 200
MAX_DESCRIPTION_CHARS = 1000

MAX_NAMED_VALUES = 12  # In the sentence of an assumption.


def choice_limit(path: str, guess: Guess) -> Assumption:
    """Reports that a field is limited to guessed values."""
    if isinstance(guess.choices, str):
        allowed = f"what the observation's `{guess.choices}` lists"
    else:
        allowed = ", ".join(map(str, guess.choices[:MAX_NAMED_VALUES]))
        if len(guess.choices) > MAX_NAMED_VALUES:
            allowed += f" and {len(guess.choices) - MAX_NAMED_VALUES} more"
    return Assumption(
        kind="choices",
        subject=path,
        detail=f"`{path}` takes only {allowed}, because {guess.evidence}.",
        undo=f"Set `actions.choices` to {canonical({path: []})} to lift that, or to a list of your own.",
    )


def budget_limits(
    schema: Schema, budgets: Budgets, spec: ActionSpec, keys_with_choices: Collection[str], is_plain: bool
) -> Iterator[Assumption]:
    """Reports each token budget, with the strings that it can close early."""
    if not spec.grammar or spec.format == "text" or is_plain:
        yield _limit("actions.max_tokens", f"A reply is cut off after {budgets.turn} tokens.", "actions.max_tokens")
        return
    keys_by_budget: dict[int, list[str]] = defaultdict(list)
    for string in free_strings(schema):
        tokens = min(budgets.string(string.key), budgets.turn)
        can_run_out = "maxLength" not in string.node or string.node["maxLength"] > tokens
        if can_run_out and string.key not in keys_with_choices:
            keys_by_budget[tokens].append(string.key)
    for tokens, keys in keys_by_budget.items():
        distinct_keys = list(dict.fromkeys(keys))
        shown = ", ".join("a free-form object" if key == ANY_KEY else f"`{key}`" for key in distinct_keys)
        setting = "actions.max_tokens" if tokens == budgets.turn else "actions.string_tokens"
        yield _limit(", ".join(distinct_keys), f"Text in {shown} is closed after {tokens} tokens.", setting)


def size_limits(schema: Schema, uncapped: Schema) -> Iterator[Assumption]:
    """Reports the lists and free-form objects that hold less in `schema` than in `uncapped`."""
    for size, paths in _capped_paths(schema, uncapped, "maxItems").items():
        yield _limit(", ".join(paths), f"A list in {_quoted(paths)} holds at most {size} items.", "actions.max_items")
    for size, paths in _capped_paths(schema, uncapped, "maxProperties").items():
        yield Assumption(
            kind="limit",
            subject=", ".join(paths),
            detail=f"The free-form object in {_quoted(paths)} holds at most {size} keys.",
            undo=f"Set `actions.max_items` above {DEFAULT_ITEMS}, or name its fields in `env.action_schema`.",
        )


def prompt_limits(schema: Schema) -> Iterator[Assumption]:
    """Reports the descriptions and lists of choices that are too long for the system prompt to show whole."""
    undo = "Write the instructions yourself in `prompt.system`."
    whole_actions = [("the action", variant) for variant in variants(schema)]
    for path, node in [*whole_actions, *fields(schema)]:
        if len(str(node.get("description", ""))) > MAX_DESCRIPTION_CHARS:
            detail = f"The model sees the first {MAX_DESCRIPTION_CHARS} characters of the description of {path}."
            yield Assumption(kind="limit", subject=path, detail=detail, undo=undo)
        count = max(map(_choice_count, variants(node)))
        if count > MAX_LISTED_CHOICES:
            detail = f"The model sees {MAX_LISTED_CHOICES} of the {count} choices of `{path}`, and may write any."
            yield Assumption(kind="limit", subject=path, detail=detail, undo=undo)


def _choice_count(node: Schema) -> int:
    """The size of the node's enum, or for a list, that of its items."""
    return len(node.get("items", node).get("enum", ()))


def _limit(subject: str, detail: str, setting: str) -> Assumption:
    return Assumption(kind="limit", subject=subject, detail=detail, undo=f"Raise `{setting}`.")


def _quoted(paths: list[str]) -> str:
    return ", ".join(f"`{path}`" for path in paths)


def _capped_paths(schema: Schema, uncapped: Schema, keyword: str) -> dict[int, list[str]]:
    """The paths of the fields whose `keyword` is below the server's own, grouped by its value."""
    allowed = _sizes(uncapped, keyword)
    paths_by_size: dict[int, list[str]] = defaultdict(list)
    for path, size in _sizes(schema, keyword).items():
        if size < allowed.get(path, size):
            paths_by_size[size].append(path)
    return paths_by_size


def _sizes(schema: Schema, keyword: str) -> dict[str, int]:
    sizes = {}
    for path, field in fields(schema):
        for variant in variants(field):
            if keyword in variant:
                sizes[path] = variant[keyword]
    return sizes
