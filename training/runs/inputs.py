"""The user's files that a run reads: kept if they were uploaded, and recognised again on resume."""

import hashlib
import re
import shutil
from pathlib import Path

from envs.data.files import local_path
from envs.errors import EnvlabError
from training.runs.home import home
from training.spec import RunSpec

TABLE_SETTINGS = ("data", "tasks", "eval_tasks")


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


def digests(spec: RunSpec) -> dict[str, str]:
    return {f"env.{name}": _digest(path) for name, path in local_tables(spec).items()}


def require_unchanged(spec: RunSpec, earlier: dict[str, str]) -> None:
    """Other rows would mean other held-out tasks after training than before it."""
    if changed := [name for name, digest in digests(spec).items() if earlier.get(name, digest) != digest]:
        raise EnvlabError(
            f"The file in `{changed[0]}` has changed since this run began. Restore it, or start a new run."
        )
