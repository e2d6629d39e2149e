"""The places where a server may name its tasks, each read into listings."""

import re
from collections.abc import Iterator
from typing import Any

from envs.core.observation import leaves, lookup
from envs.schema.normalise import Schema, variants
from envs.sources.discovery.argument_names import TASK_ARGUMENTS, TASK_WORD
from envs.sources.discovery.documents import ServerDocuments
from envs.sources.discovery.tasks.listings import (
    LIST_KEYS,
    ListedTask,
    Listing,
    as_listing_failure,
    read_tasks,
    tasks_of_ids,
)
from envs.sources.discovery.tasks.task_api import TaskApi
from envs.sources.errors import ServerSaid
from envs.sources.transports.wording import ids_in_refusal, ids_in_text

USUAL_LEVELS = ("easy", "medium", "hard")
VALUE_LIST_KEYS = ("values", "enum", "choices")
COMMA_SEPARATED = re.compile(r"[^\s,]+(\s*,\s*[^\s,]+)+,?")
# What stands around an argument's name in the name of a list, as in `available_puzzles` or `puzzle_ids`.
LIST_AFFIXES = re.compile(r"^(available|all|valid|supported)_|(_ids|_names|_list|s)$")


def stated_listings(documents: ServerDocuments) -> Iterator[Listing]:
    """The server's own lists. Raises `ListingFailed` if it has one and fails to give it."""
    with as_listing_failure(documents.client.url):
        environment_names = documents.task_list_at("/list_environments")
        if isinstance(environment_names, list) and environment_names:
            yield _task_api_listing(TaskApi(documents.client, str(environment_names[0])))
        yield _tasks_route_listing(documents.task_list_at("/tasks"))
    for key in LIST_KEYS:
        yield Listing(f"`{key}` in the server's metadata", read_tasks(documents.metadata.get(key)), is_stated=True)
    for name, field in documents.openapi.reset_arguments().items():
        if TASK_WORD.search(name) or name in TASK_ARGUMENTS:
            yield Listing("/openapi.json", tasks_of_ids(_enum_values(field)), (name,), is_stated=True)


def manifest_listings(manifest: dict[str, Any]) -> Iterator[Listing]:
    """Lists of tasks in `openenv.yaml` or one of its sections, then the values that it gives for an argument."""
    sections = [section for section in manifest.values() if isinstance(section, dict)]
    for section in (manifest, *sections):
        for key in LIST_KEYS:
            yield Listing("openenv.yaml", read_tasks(section.get(key)))
    # As in `reset.difficulty.values: [easy, hard]`.
    for path, values in leaves(manifest):
        parent_path, _, key = path.rpartition(".")
        argument = parent_path.rpartition(".")[2]
        if key in VALUE_LIST_KEYS and TASK_WORD.search(argument) and isinstance(values, list):
            yield _guess("openenv.yaml", values, argument)


def reply_listings(payload: Any, place: str) -> Iterator[Listing]:
    """Fields of a reply whose names speak of tasks, and which hold a list or comma-separated ids."""
    for path, value in leaves(payload):
        key = path.rpartition(".")[2]
        if not TASK_WORD.search(key):
            continue
        if isinstance(value, str) and COMMA_SEPARATED.fullmatch(value.strip()):
            value = value.replace(",", " ").split()
        if isinstance(value, list):
            stem = LIST_AFFIXES.sub("", key)
            arguments = (f"{stem}_id", stem, f"{stem}_name")
            yield Listing(f"`{key}` in {place}", read_tasks(value), arguments, is_guess=key not in LIST_KEYS)


def schema_listings(documents: ServerDocuments) -> Iterator[Listing]:
    """The values of a field that names the task, from its enum or its description."""
    fields = documents.reported_fields() | documents.openapi.reset_arguments()
    for name, field in fields.items():
        if TASK_WORD.search(name):
            ids = _enum_values(field) or ids_in_text(str(field.get("description", "")))
            yield _guess(f"the schema of `{name}`", ids, name)


def refusal_listing(refusal: ServerSaid, argument: str, refused_id: str) -> Listing:
    """The ids that a server names when it refuses one."""
    named = ids_in_refusal(refusal.body)
    origin = "the server's refusal of an unknown id"
    if named.may_be_partial:
        origin += ", which may show only some"
    return _guess(origin, [task_id for task_id in named.ids if task_id != refused_id], argument)


def level_listings(payload: Any) -> Iterator[Listing]:
    """The usual three levels, if the server reports one of them as its task."""
    for path, value in leaves(payload):
        key = path.rpartition(".")[2]
        if TASK_WORD.search(key) and value in USUAL_LEVELS:
            yield _guess(f"trying the usual levels, since the default `{key}` is {value}", list(USUAL_LEVELS), key)


def _task_api_listing(api: TaskApi) -> Listing:
    tasks = []
    for split in api.splits():
        tasks += [ListedTask({}, split.name, index, split.type) for index in range(split.size)]
    return Listing("the server's task API", tasks, is_stated=True, api=api)


def _tasks_route_listing(document: Any) -> Listing:
    tasks = read_tasks(document)
    origin = "/tasks"
    total = lookup(document, "total")
    if type(total) is int and total > len(tasks):
        origin += f", which shows only these of {total:,}"
    return Listing(origin, tasks, is_stated=True, is_shuffled=lookup(document, "shuffled") is True)


def _enum_values(field: Schema) -> list[Any]:
    members = [member for member in variants(field) if isinstance(member, dict)]
    return [value for member in members for value in member.get("enum", []) if value is not None]


def _guess(origin: str, ids: list[Any], argument: str) -> Listing:
    return Listing(origin, tasks_of_ids(ids), (argument,), is_guess=True)
