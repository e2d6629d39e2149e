"""The user's files that a run reads: kept if they were uploaded, and recognised again on resume."""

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
NOT_SOURCE = ("venv", "node_modules", "__pycache__", "runs", "outputs")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def keep_upload(upload: Path, name: str) -> Path:
    """A browser's upload is temporary, and a run may be resumed or cloned long after."""
    try:
        kept = (
            home() / ".uploads" / _digest(upload)[:16] / re.sub(r"[^\w.-]", "_", name)[-100:].lstrip(".").rjust(1, "_")
        )
        kept.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(upload, kept))
    except OSError as error:
        raise EnvlabError(f"Cannot keep {name} in {home()}: {error.strerror}.") from error


def local_tables(spec: RunSpec) -> dict[str, Path]:
    """By the name of their setting in `env`."""
    sources = {name: source for name in TABLE_SETTINGS if isinstance(source := getattr(spec.env, name), str)}
    return {name: path for name, source in sources.items() if (path := local_path(source))}


def visible_files(path: Path) -> Iterator[Path]:
    """Without hidden files, which are where secrets are kept, and without what a program installs or writes."""
    if path.is_file():
        yield path
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name not in NOT_SOURCE and not name.startswith(".")]
        yield from (Path(folder, name) for name in files if not name.startswith(".") and Path(folder, name).is_file())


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
    return sorted({path, *(Path(file) for file in files if file)})


def _server_files(folder: Path) -> list[Path]:
    """The code of a folder's server. Its data may be written as it runs, so a replay vouches for that."""
    code = (file for file in visible_files(folder) if file.suffix == ".py")
    return sorted(file for file in code if not {"tests", "site-packages"} & set(file.relative_to(folder).parts))


def digests(spec: RunSpec) -> dict[str, str]:
    """Keyed by the setting that names a file, and then by the file's name where a setting has several."""
    found = {f"env.{name}": _digest(path) for name, path in local_tables(spec).items()}
    for setting in ("functions", "shaping"):
        for number, reference in enumerate(getattr(spec.reward, setting)):
            found |= {f"reward.{setting} {number} {path.name}": _digest(path) for path in _function_files(reference)}
    if read_source(spec.env.source).kind == "folder":
        folder = Path(spec.env.source)
        found |= {f"env.source 0 {f.relative_to(folder).as_posix()}": _digest(f) for f in _server_files(folder)}
    return found


def _in_words(key: str) -> str:
    setting, *rest = key.split(" ", 2)
    return f"the file {rest[1]} of `{setting}`" if rest else f"the file in `{setting}`"


def first_difference(first: dict[str, str], second: dict[str, str]) -> str | None:
    """A file that decides scores, and that two runs both read but with different contents."""
    scoring = (key for key in first if key.startswith(("env.source", "env.data", "reward.functions")))
    return next((_in_words(key) for key in scoring if second.get(key, first[key]) != first[key]), None)


def require_unchanged(spec: RunSpec, earlier: dict[str, str]) -> None:
    """Other rows or other code would move the score between "before" and "after" with no learning at all."""
    now = digests(spec)
    if changed := next((key for key, digest in earlier.items() if now.get(key) != digest), None):
        words = _in_words(changed)
        raise EnvlabError(f"T{words[1:]} has changed since this run began. Restore it, or start a new run.")
