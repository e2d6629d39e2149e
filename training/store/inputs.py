"""The user's files that a run reads: tables, functions and an environment's code.

A run stores a digest of each, so that a resume or a comparison can tell when one has changed.
"""

import hashlib
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from envs.tables.files import local_path
from envs.user_code.files import watched_code
from envs.user_code.reference import Reference
from training.spec.run_spec import RunSpec
from training.store.home import home

TABLE_SETTINGS = ("data", "tasks", "eval_tasks")
SCORING_SETTINGS = ("env.source", "env.data", "reward.functions")
MAX_NAME_CHARS = 100
UPLOAD_DIGEST_CHARS = 16


def uploads_folder() -> Path:
    return home() / ".uploads"


def keep_upload(upload: Path, name: str) -> Path:
    """Copies a browser's upload into the home, since a run may be resumed or cloned long after the upload is gone."""
    safe_name = re.sub(r"[^\w.-]", "_", name)[-MAX_NAME_CHARS:].lstrip(".") or "_"
    try:
        folder = uploads_folder() / file_digest(upload)[:UPLOAD_DIGEST_CHARS]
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


def functions(spec: RunSpec) -> dict[str, list[str]]:
    """The references to the user's functions, by the settings that name any."""
    named = {
        "reward.functions": spec.reward.functions,
        "reward.shaping": spec.reward.shaping,
        "env.render": [spec.env.render] if spec.env.render else [],
        "env.solver": [spec.env.solver] if spec.env.solver else [],
    }
    return {key: references for key, references in named.items() if references}


def with_functions_renamed(spec: RunSpec, rename: Callable[[Reference], str]) -> dict[str, Any]:
    """The settings that name functions, with each reference replaced."""
    settings: dict[str, Any] = {}
    for key, texts in functions(spec).items():
        renamed = [rename(Reference.of(text, "function")) for text in texts]
        settings[key] = renamed if key.startswith("reward.") else renamed[0]
    return settings


def digests(spec: RunSpec) -> dict[str, str]:
    """The SHA-256 of each file that the spec names.

    A key is `SETTING` for a table, and `SETTING INDEX FILE` for code, as in `reward.functions 0 grader.py`.
    """
    found = {f"env.{name}": file_digest(path) for name, path in local_tables(spec).items()}
    for key, references in functions(spec).items():
        for index, reference in enumerate(references):
            for name, path in watched_code(Reference.of(reference, "function")).items():
                found[f"{key} {index} {name}"] = file_digest(path)
    for name, path in read_source(spec.env.source).watched_files().items():
        found[f"env.source 0 {name}" if name else "env.source"] = file_digest(path)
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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
