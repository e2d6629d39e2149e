"""OpenEnv's task API: a server's splits, their sizes and their rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from envs.core.errors import Garbled, Lost
from envs.sources.http import Server

PAGE_ROWS = 2000
MAX_TASKS = 1_000_000
ROW_THREADS = 8


@dataclass(frozen=True)
class Split:
    name: str
    kind: str | None  # the server's `type`: train, validation or test
    size: int


class TaskApi:
    """Each route is optional, and answers 501 if it is not there. Any other failure raises `Lost`."""

    def __init__(self, server: Server, environment: str) -> None:
        self.server = server
        self.root = f"/{quote(environment)}"

    def splits(self) -> list[Split]:
        listed = self.server.fetch(f"{self.root}/splits")
        splits = []
        for entry in listed if isinstance(listed, list) else []:
            described = entry if isinstance(entry, dict) else {"name": entry}
            name = described.get("name")
            if not isinstance(name, str):
                raise Garbled(f"{self.root}/splits has a split with no name.")
            splits.append(Split(name, described.get("type"), self._size(name)))
        return splits

    def rows(self, split: str, count: int) -> list[Any] | None:
        """The first `count` rows, or None if the server has no route for them."""
        rows = self._pages(split, count)
        if rows is None:
            rows = self._ask("tasks", "tasks", list, split=split) or []
        if len(rows) < count:
            # `tasks` may give only a preview.
            if self._row(split, len(rows)) is None:
                if rows:
                    raise Lost(f"The split `{split}` has at least {count} tasks, but only {len(rows)} are listed.")
                return None
            with ThreadPoolExecutor(ROW_THREADS) as threads:
                rows += list(threads.map(lambda index: self._row(split, index), range(len(rows), count)))
        return rows[:count]

    def _size(self, split: str) -> int:
        size = self._ask("num_tasks", "num_tasks", int, split=split)
        if size is None:
            rows = self._ask("tasks", "tasks", list, split=split)
            # `tasks` may give only a preview, so look past its end.
            more = self._pages(split, MAX_TASKS + 1, start=len(rows or []))
            if rows is None and more is None:
                raise Lost(f"The split `{split}` has none of `num_tasks`, `task_range` and `tasks`.")
            size = len(rows or []) + len(more or [])
        if size > MAX_TASKS:
            raise Lost(f"The split `{split}` has {size:,} tasks, and envlab lists at most {MAX_TASKS:,}.")
        return size

    def _pages(self, split: str, stop: int, start: int = 0) -> list[Any] | None:
        """Rows from `task_range`, up to `stop` or the split's end. A page that is too large is halved."""
        rows: list[Any] = []
        page_rows = PAGE_ROWS
        while (first := start + len(rows)) < stop:
            try:
                page = self._ask(
                    "task_range", "tasks", list, split=split, start=first, stop=min(first + page_rows, stop)
                )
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
        return self._ask("task", "task", object, split=split, index=index)

    def _ask(self, route: str, key: str, kind: type, **body: Any) -> Any:
        answer = self.server.fetch(f"{self.root}/{route}", body)
        if answer is None:
            return None
        if not isinstance(answer, dict) or key not in answer or not isinstance(answer[key], kind):
            raise Garbled(f"{self.root}/{route} gave no `{key}` for the split `{body['split']}`.")
        return answer[key]
