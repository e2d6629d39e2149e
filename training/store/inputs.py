"""The user's files that a run reads: tables, reward functions and a server's code.

A run stores a digest of each, so that a resume or a comparison can tell when one has changed.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from modulefinder import ModuleFinder
from pathlib import Path

from envs.core import reward_functions
from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from envs.tables.files import local_path
from training.spec.run_spec import RunSpec
from training.store.home import home

TABLE_SETTINGS = ("data", "tasks", "eval_tasks")
SCORING_SETTINGS = ("env.source", "env.data", "reward.functions")
GENERATED_FOLDERS = ("venv", "node_modules", "__pycache__", "runs", "outputs")
MAX_NAME_CHARS = 100
UPLOAD_DIGEST_CHARS = 16


def keep_upload(upload: Path, name: str) -> Path:
    """Copies a browser's upload into the home, since a run may be resumed or cloned long after the upload is gone."""
    safe_name = re.sub(r"[^\w.-]", "_", name)[-MAX_NAME_CHARS:].lstrip(".") or "_"
    try:
        folder = home() / ".uploads" / _digest(upload)[:UPLOAD_DIGEST_CHARS]
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(upload, folder / safe_name))
    except OSError as error:
        raise EnvlabError(f"Cannot keep {name} in {home()}: {error.strerror}.") from error


def local_tables(spec: RunSpec) -> dict[str, Path]:
    """The spec's tables that are files on this machine, by the name of their setting in `env`."""
    tables = {}
    for name in TABLE_SETTINGS:
        source = getattr(spec.env, name)
        path = local_path(source) if isinstance(source, str) else None
        if path:
            tables[name] = path
    return tables


def visible_files(path: Path) -> Iterator[Path]:
    """A file, or the files under a folder, less hidden ones (where secrets are kept) and generated ones."""
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if name not in GENERATED_FOLDERS and not name.startswith(".")]
        for name in names:
            file = Path(folder, name)
            if not name.startswith(".") and file.is_file():
                yield file


def digests(spec: RunSpec) -> dict[str, str]:
    """The SHA-256 of each file that the spec names.

    A key is `SETTING` for a table, and `SETTING INDEX FILE` for code, as in `reward.functions 0 grader.py`.
    """
    found = {f"env.{name}": _digest(path) for name, path in local_tables(spec).items()}
    for setting in ("functions", "shaping"):
        for index, reference in enumerate(getattr(spec.reward, setting)):
            for path in _function_files(reference):
                found[f"reward.{setting} {index} {path.name}"] = _digest(path)
    if folder := read_source(spec.env.source).local_path:
        for path in _server_files(folder):
            found[f"env.source 0 {path.relative_to(folder).as_posix()}"] = _digest(path)
    return found


def first_difference(first: dict[str, str], second: dict[str, str]) -> str | None:
    """Given two runs' digests, names a file that decides scores and that both read, but with different contents."""
    for key, digest in first.items():
        if key.startswith(SCORING_SETTINGS) and key in second and second[key] != digest:
            return f"the {_describe(key)}"
    return None


def require_unchanged(spec: RunSpec, earlier: dict[str, str]) -> None:
    """Raises if a file differs from its `earlier` digest. That could move the score with no learning at all."""
    now = digests(spec)
    for key, digest in earlier.items():
        if now.get(key) != digest:
            raise EnvlabError(f"The {_describe(key)} has changed since this run began. Restore it, or start a new run.")


def _describe(key: str) -> str:
    if " " not in key:
        return f"file in `{key}`"
    setting, _, name = key.split(" ", 2)
    return f"file {name} of `{setting}`"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _function_files(reference: str) -> list[Path]:
    """A reward function's file, and the modules beside it that it imports."""
    path = reward_functions.file_of(reference)
    if path is None:
        module = sys.modules.get(reward_functions.load(reference).__module__)
        path = Path(getattr(module, "__file__", None) or "")
    if path.suffix != ".py" or not path.is_file():
        return []
    finder = ModuleFinder([str(path.parent)])
    with suppress(SyntaxError):  # Loading the function reports it.
        finder.run_script(str(path))
    files = [getattr(module, "__file__", None) for module in finder.modules.values()]
    imported = {Path(file) for file in files if file}
    return sorted(imported | {path})


def _server_files(folder: Path) -> list[Path]:
    """The code of a folder's server. It may write its data as it runs, so a change there is found by replay instead."""
    code = [file for file in visible_files(folder) if file.suffix == ".py"]
    return sorted(file for file in code if {"tests", "site-packages"}.isdisjoint(file.relative_to(folder).parts))
