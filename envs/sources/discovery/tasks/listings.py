"""A listing holds the tasks that one place names. It is not trusted until resets have confirmed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from envs.core.errors import Lost
from envs.core.tasks import TEST_SPLITS
from envs.sources.discovery.argument_names import GROUP_ARGUMENTS, ID_ARGUMENTS
from envs.sources.discovery.tasks.task_api import TaskApi
from envs.sources.errors import ListingFailed, ReplyTooLarge

LIST_KEYS = ("tasks", "task_ids", "available_tasks")
ID_KEYS = (*ID_ARGUMENTS, "id", "name", *GROUP_ARGUMENTS)


@dataclass(frozen=True)
class ListedTask:
    row: dict[str, Any]
    split: str | None = None
    index: int | None = None  # set by OpenEnv's task API
    split_type: str | None = None  # likewise

    @property
    def id(self) -> Any:
        """The value of the row's likeliest id column, or None."""
        return next((self.row[key] for key in ID_KEYS if isinstance(self.row.get(key), str | int)), None)


@dataclass(frozen=True)
class Listing:
    origin: str  # completes "The tasks come from ..."
    tasks: list[ListedTask]
    suggested_arguments: tuple[str, ...] = ()  # the reset arguments that the place itself points to
    is_stated: bool = False  # whether the running server gives it as its list of tasks
    is_guess: bool = False  # whether it may not be a list of tasks at all
    is_shuffled: bool = False
    api: TaskApi | None = None  # where to get the rows, which are left empty until they are needed


def tasks_of_ids(ids: list[Any]) -> list[ListedTask]:
    return [ListedTask({"id": task_id}) for task_id in ids]


def read_tasks(document: Any, split: str | None = None) -> list[ListedTask]:
    """The tasks in a list of ids or of objects, in an object keyed by id, or in either of them by split."""
    if isinstance(document, list):
        tasks = []
        for row in map(_as_row, document):
            own_split = row.get("split")
            tasks.append(ListedTask(row, own_split if isinstance(own_split, str) else split))
        return tasks
    if not isinstance(document, dict):
        return []
    for key in LIST_KEYS:
        if key in document:
            return read_tasks(document[key], split)
    split_keys = [key for key in document if str(key).removesuffix("_tasks") in ("train", *TEST_SPLITS)]
    if split_keys:
        return [task for key in split_keys for task in read_tasks(document[key], key.removesuffix("_tasks"))]
    return [ListedTask({"id": key}, split) for key in document if key != "action_schema"]


def with_rows(listing: Listing, limit: int | None = None) -> Listing:
    """The task API's listing with its rows fetched, up to `limit` a split. Empty if the server gives none."""
    assert listing.api
    tasks = []
    for split in dict.fromkeys(task.split for task in listing.tasks):
        members = [task for task in listing.tasks if task.split == split][:limit]
        with as_listing_failure(listing.api.client.url):
            rows = listing.api.rows(str(split), len(members))
        if rows is None:
            return replace(listing, tasks=[])
        tasks += [replace(task, row=_as_row(row)) for task, row in zip(members, rows, strict=True)]
    return replace(listing, tasks=tasks)


@contextmanager
def as_listing_failure(url: str) -> Iterator[None]:
    """Turns a failed request into `ListingFailed`, since going on would silently train on other tasks."""
    try:
        yield
    except Lost as error:
        reason = error.problem if isinstance(error, ReplyTooLarge) else error
        raise ListingFailed(
            f"The tasks of {url} cannot be listed: {reason} "
            "Mend the server, or give reset arguments in `env.tasks` and `env.eval_tasks`."
        ) from error


def _as_row(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"id": entry}
