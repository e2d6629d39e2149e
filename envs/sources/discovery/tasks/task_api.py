"""A client of OpenEnv's task API, which gives a server's splits, their sizes and their rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from envs.core.errors import Garbled, Lost
from envs.sources.transports.http_client import HttpClient

MAX_PAGE_ROWS = 2000
MAX_TASKS = 1_000_000
ROW_THREADS = 8


@dataclass(frozen=True)
class Split:
    name: str
    type: str | None  # as the server gives it: train, validation or test
    size: int


class TaskApi:
    """Each route is optional, and answers 501 if it is not there. Any other failure raises `Lost`."""

    def __init__(self, client: HttpClient, environment_name: str) -> None:
        self.client = client
        self.root = f"/{quote(environment_name)}"

    def splits(self) -> list[Split]:
        entries = self.client.fetch(f"{self.root}/splits")
        if not isinstance(entries, list):
            return []
        splits = []
        for entry in entries:
            fields = entry if isinstance(entry, dict) else {"name": entry}
            name = fields.get("name")
            if not isinstance(name, str):
                raise Garbled(f"{self.root}/splits has a split with no name.")
            splits.append(Split(name, fields.get("type"), self._size(name)))
        return splits

    def rows(self, split: str, count: int) -> list[Any] | None:
        """The first `count` rows, or None if the server has no route for them."""
        rows = self._paged_rows(split, 0, count)
        if rows is None:
            rows = self._listed_rows(split) or []
        if len(rows) >= count:
            return rows[:count]

        # `tasks` may give only a preview, so the rest are asked for one by one.
        if self._row(split, len(rows)) is None:
            if rows:
                raise Lost(f"The split `{split}` has at least {count} tasks, but only {len(rows)} are listed.")
            return None
        with ThreadPoolExecutor(ROW_THREADS) as threads:
            rest = list(threads.map(lambda index: self._row(split, index), range(len(rows), count)))
        return rows + rest

    def _size(self, split: str) -> int:
        size = self._post("num_tasks", "num_tasks", int, split=split)
        if size is None:
            size = self._count_rows(split)
        if size > MAX_TASKS:
            raise Lost(f"The split `{split}` has {size:,} tasks, and envlab lists at most {MAX_TASKS:,}.")
        return size

    def _count_rows(self, split: str) -> int:
        listed = self._listed_rows(split)
        listed_count = len(listed or [])
        # `tasks` may give only a preview, so look past its end.
        further = self._paged_rows(split, listed_count, MAX_TASKS + 1)
        if listed is None and further is None:
            raise Lost(f"The split `{split}` has none of `num_tasks`, `task_range` and `tasks`.")
        return listed_count + len(further or [])

    def _listed_rows(self, split: str) -> list[Any] | None:
        return self._post("tasks", "tasks", list, split=split)

    def _paged_rows(self, split: str, start: int, stop: int) -> list[Any] | None:
        """Rows from `task_range`, up to `stop` or the split's end. A page that is too large is halved."""
        rows: list[Any] = []
        page_rows = MAX_PAGE_ROWS
        while start + len(rows) < stop:
            page_start = start + len(rows)
            page_stop = min(page_start + page_rows, stop)
            try:
                page = self._post("task_range", "tasks", list, split=split, start=page_start, stop=page_stop)
            except Garbled:
                if page_rows == 1:
                    raise
                page_rows //= 2
                continue
            if page is None:
                return None
            if not page:
                break
            rows += page
        return rows

    def _row(self, split: str, index: int) -> Any:
        return self._post("task", "task", object, split=split, index=index)

    def _post(self, route: str, key: str, expected_type: type, **body: Any) -> Any:
        """The value under `key` in the route's answer, or None if the server lacks the route."""
        answer = self.client.fetch(f"{self.root}/{route}", body)
        if answer is None:
            return None
        if not isinstance(answer, dict) or key not in answer or not isinstance(answer[key], expected_type):
            raise Garbled(f"{self.root}/{route} gave no `{key}` for the split `{body['split']}`.")
        return answer[key]
