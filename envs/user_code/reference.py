"""How the user's code is named: `file.py:name` or `package.module:name`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from envs.core.errors import EnvlabError

SPELLING = re.compile(r"(?P<location>.+\.(py|pkl)|[^\W\d]\w*(\.[^\W\d]\w*)*):(?P<name>[^\W\d]\w*)")
ROOT_MARKER = ".envlab-root"  # marks the project's folder in a copy that has none of the others
PROJECT_MARKERS = (ROOT_MARKER, ".git", "pyproject.toml", "setup.py", "requirements.txt", "openenv.yaml")
MAX_PROJECT_DEPTH = 4


@dataclass(frozen=True)
class Reference:
    """`location` is a file's absolute path, or an installed module. A notebook's object has a `.pkl` file."""

    location: str
    name: str

    @classmethod
    def read(cls, text: str) -> Self | None:
        """None if the text is not spelt like a reference. A module under the current folder becomes its file."""
        match = SPELLING.fullmatch(text.strip())
        if match is None or "://" in text:
            return None
        location = match["location"]
        if location.endswith((".py", ".pkl")):
            return cls(os.path.realpath(os.path.expanduser(location)), match["name"])  # noqa: PTH111 - it never raises
        stem = location.replace(".", "/")
        local = next(filter(os.path.isfile, (f"{stem}/__init__.py", f"{stem}.py")), None)
        return cls(os.path.realpath(local) if local else location, match["name"])

    @classmethod
    def of(cls, text: str, role: str) -> Self:
        """As `read`, but raises. `role` says what the code is for, as in "reward function"."""
        reference = cls.read(text)
        if reference is None:
            raise EnvlabError(f"Name the {role} {text} as file.py:name.")
        return reference

    def __str__(self) -> str:
        return f"{self.location}:{self.name}"

    @property
    def file(self) -> Path | None:
        return Path(self.location) if self.location.endswith((".py", ".pkl")) else None

    @property
    def folders(self) -> list[Path]:
        """Where its imports are looked for: the file's folder, and those above it up to the project's.

        The project's folder is the nearest with one of `PROJECT_MARKERS`. In any case, the list reaches the folder
        that holds the file's outermost package.
        """
        if self.file is None or self.file.suffix != ".py":
            return []
        above = list(self.file.parents)
        packages = next((count for count, folder in enumerate(above) if not (folder / "__init__.py").is_file()), 0)
        marked = (depth for depth, folder in enumerate(above[:MAX_PROJECT_DEPTH]) if _is_project(folder))
        # With no marker, the file's folder may be a package without `__init__.py`.
        return above[: max(packages, next(marked, 1)) + 1]


def _is_project(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in PROJECT_MARKERS)
