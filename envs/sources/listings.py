"""The places where a server names its tasks, each read into a `Listing`. None is trusted until it is probed."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from envs.core.errors import EnvlabError, Lost
from envs.core.observation import leaves, lookup
from envs.core.records import canonical
from envs.core.tasks import TEST_SPLITS
from envs.schema.normalise import Schema, variants
from envs.sources.documents import GROUP_ARGUMENTS, ID_ARGUMENTS, TASK_ARGUMENTS, Documents
from envs.sources.task_api import TaskApi

LIST_KEYS = ("tasks", "task_ids", "available_tasks")
ID_KEYS = (*ID_ARGUMENTS, "id", "name", *GROUP_ARGUMENTS)
USUAL_LEVELS = ("easy", "medium", "hard")
TASK_WORD = re.compile(r"task|scenario|difficult|level|puzzle|problem|mission|challenge|dataset", re.IGNORECASE)
ID = r"""(?:'[^'\n]+'|"[^"\n]+"|`[^`\n]+`|\w(?:[\w./-]*\w)?)"""
SEPARATOR = r"(?:\s*,\s*(?:or\s+|and\s+)?|\s*\|\s*|\s+or\s+)"
ID_RUN = re.compile(rf"(?<![\w./-]){ID}(?:{SEPARATOR}{ID})+")
MAX_SCANNED_CHARS = 200_000


class ListingFailed(EnvlabError):
    """The server has a list of tasks, and failed to give it."""


@dataclass(frozen=True)
class FoundTask:
    row: dict[str, Any]
    split: str | None = None
    index: int | None = None  # set by OpenEnv's task API
    split_kind: str | None = None  # likewise

    @property
    def id(self) -> Any:
        return next((self.row[key] for key in ID_KEYS if isinstance(self.row.get(key), str | int)), None)


@dataclass(frozen=True)
class Listing:
    origin: str  # completes "The tasks come from ..."
    tasks: list[FoundTask]
    arguments: tuple[str, ...] = ()  # reset arguments that the place itself suggests
    is_stated: bool = False  # whether the running server gives it as its list of tasks
    is_guess: bool = False  # whether it may not be a list of tasks at all
    is_shuffled: bool = False
    api: TaskApi | None = None  # where to get the rows, which are left empty until they are needed


def stated_listings(documents: Documents) -> Iterator[Listing]:
    """The server's own lists. Raises `ListingFailed` if it has one and fails to give it."""
    with _listing_errors(documents.server.url):
        yield from _stated_listings(documents)


def _stated_listings(documents: Documents) -> Iterator[Listing]:
    names = documents.listing("/list_environments")
    if isinstance(names, list) and names:
        api = TaskApi(documents.server, str(names[0]))
        splits = api.splits()
        tasks = [FoundTask({}, split.name, index, split.kind) for split in splits for index in range(split.size)]
        yield Listing("the server's task API", tasks, is_stated=True, api=api)
    document = documents.listing("/tasks")
    tasks = read_tasks(document)
    total = lookup(document, "total")
    origin = f"/tasks, which shows only these of {total:,}" if type(total) is int and total > len(tasks) else "/tasks"
    yield Listing(origin, tasks, is_stated=True, is_shuffled=lookup(document, "shuffled") is True)
    for key in LIST_KEYS:
        yield Listing(f"`{key}` in the server's metadata", read_tasks(documents.about.get(key)), is_stated=True)
    for name, field in documents.reset_arguments().items():
        if TASK_WORD.search(name) or name in TASK_ARGUMENTS:
            yield replace(_of_ids("/openapi.json", _enum(field), name), is_stated=True, is_guess=False)


def with_rows(listing: Listing, limit: int | None = None) -> Listing:
    """The task API's listing with its rows fetched, up to `limit` a split. Empty if the server gives none."""
    assert listing.api
    tasks = []
    for split in dict.fromkeys(task.split for task in listing.tasks):
        members = [task for task in listing.tasks if task.split == split][:limit]
        with _listing_errors(listing.api.server.url):
            rows = listing.api.rows(str(split), len(members))
        if rows is None:
            return replace(listing, tasks=[])
        tasks += [replace(task, row=_row(row)) for task, row in zip(members, rows, strict=True)]
    return replace(listing, tasks=tasks)


def manifest_listings(manifest: dict[str, Any]) -> Iterator[Listing]:
    """Lists of tasks in `openenv.yaml` or one of its sections, then the values it gives for an argument."""
    sections = [manifest, *(section for section in manifest.values() if isinstance(section, dict))]
    for section in sections:
        for key in LIST_KEYS:
            yield Listing("openenv.yaml", read_tasks(section.get(key)))
    for path, values in leaves(manifest):
        name, _, key = ".".join(path.split(".")[-2:]).rpartition(".")
        if key in ("values", "enum", "choices") and TASK_WORD.search(name) and isinstance(values, list):
            yield _of_ids("openenv.yaml", values, name)


def reply_listings(payload: Any, place: str) -> Iterator[Listing]:
    """Fields of a reply whose names speak of tasks, and which hold a list or comma-separated ids."""
    for path, value in leaves(payload):
        key = path.rpartition(".")[2]
        if not TASK_WORD.search(key):
            continue
        if isinstance(value, str) and re.fullmatch(r"[^\s,]+(\s*,\s*[^\s,]+)+,?", value.strip()):
            value = re.findall(r"[^\s,]+", value)
        if isinstance(value, list):
            stem = re.sub(r"^(available|all|valid|supported)_|(_ids|_names|_list|s)$", "", key)
            arguments = (f"{stem}_id", stem, f"{stem}_name")
            yield Listing(f"`{key}` in {place}", read_tasks(value), arguments, is_guess=key not in LIST_KEYS)


def schema_listings(documents: Documents) -> Iterator[Listing]:
    """The values of a field that names the task, from its enum or its description."""
    for name, field in (documents.reported_fields() | documents.reset_arguments()).items():
        if TASK_WORD.search(name):
            ids = _enum(field) or ids_in_text(str(field.get("description", "")))
            yield _of_ids(f"the schema of `{name}`", ids, name)


def refusal_listing(refusal: Exception, argument: str, unknown_id: str) -> Listing:
    """The ids that a server names when it refuses one."""
    texts = list(_texts(getattr(refusal, "__notes__", [str(refusal)])))
    longest = max(map(ids_in_text, texts), key=len, default=[])
    ids = [each for each in longest if each != unknown_id]
    origin = "the server's refusal of an unknown id"
    if any(re.search(r"\.\.\.|…|\d+ more", text) for text in texts):
        origin += ", which may show only some"
    return _of_ids(origin, ids, argument)


def level_listings(payload: Any) -> Iterator[Listing]:
    """The usual three levels, if the server reports one of them as its task."""
    for path, value in leaves(payload):
        key = path.rpartition(".")[2]
        if TASK_WORD.search(key) and value in USUAL_LEVELS:
            yield _of_ids(f"trying the usual levels, since the default `{key}` is {value}", list(USUAL_LEVELS), key)


def read_tasks(listing: Any, split: str | None = None) -> list[FoundTask]:
    """A list of ids or of objects, an object keyed by id, or either of them by split."""
    if isinstance(listing, list):
        rows = map(_row, listing)
        return [FoundTask(row, row["split"] if isinstance(row.get("split"), str) else split) for row in rows]
    if not isinstance(listing, dict):
        return []
    if inner := next((key for key in LIST_KEYS if key in listing), None):
        return read_tasks(listing[inner], split)
    splits = [key for key in listing if str(key).removesuffix("_tasks") in ("train", *TEST_SPLITS)]
    if splits:
        return [task for key in splits for task in read_tasks(listing[key], key.removesuffix("_tasks"))]
    return [FoundTask({"id": key}, split) for key in listing if key != "action_schema"]


def ids_in_text(text: str) -> list[str]:
    """The longest enumeration in a text, as in "one of 'a', 'b' or 'c'" and "a | b | c"."""
    runs = [re.findall(rf"(?:^|{SEPARATOR})({ID})", run) for run in ID_RUN.findall(text[:MAX_SCANNED_CHARS])]
    longest = max(runs, key=len, default=[])
    return list(dict.fromkeys(item.strip("'\"`") for item in longest))


@contextmanager
def _listing_errors(url: str) -> Iterator[None]:
    try:
        yield
    except Lost as error:
        # The advice that comes with a reply too large is about observations.
        reason = str(error).removesuffix(" Make the observation smaller.")
        raise ListingFailed(
            f"The tasks of {url} cannot be listed: {reason} "
            "Mend the server, or give reset arguments in `env.tasks` and `env.eval_tasks`."
        ) from error


def _texts(value: Any) -> Iterator[str]:
    """The strings in an error's body, which may be JSON. A list of plain values also counts as one text."""
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            parsed = None
        yield from _texts(parsed) if isinstance(parsed, dict | list) else [value]
    elif isinstance(value, dict):
        # A validation error repeats the request in `input`, and gives the field's path in `loc`.
        yield from _texts([[item] for key, item in value.items() if key not in ("input", "loc")])
    elif isinstance(value, list):
        if len(value) > 1 and all(isinstance(item, str | int) for item in value):
            yield canonical(value)
        else:
            for item in value:
                yield from _texts(item)


def _enum(field: Schema) -> list[Any]:
    members = [member for member in variants(field) if isinstance(member, dict)]
    return [value for member in members for value in member.get("enum", []) if value is not None]


def _of_ids(origin: str, ids: list[Any], argument: str) -> Listing:
    return Listing(origin, [FoundTask({"id": each}) for each in ids], (argument,), is_guess=True)


def _row(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"id": entry}
