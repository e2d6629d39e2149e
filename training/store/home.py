"""`ENVLAB_HOME`, the folder that holds all runs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from training.store.database import EpisodeFilter
from training.store.example import EXAMPLE_ID, open_example
from training.store.run_store import RunStore

RUN_ID = re.compile(r"\w[\w.-]{0,120}")  # No slash and no leading dot, so an id never leads out of the home.
# A folder with either file is listed as a run, so that a damaged one can be seen and deleted.
RUN_FILES = ("run.db", "spec.json")


def home() -> Path:
    return Path(os.environ.get("ENVLAB_HOME") or "runs").expanduser().resolve()


def short_id(identifier: str) -> str:
    """The random end of a run's or a study's id, which tells apart those that began in the same minute."""
    return identifier[-4:]


def stores() -> list[RunStore]:
    """All runs but the example, newest first."""
    folders = {path.parent for name in RUN_FILES for path in home().glob(f"*/{name}")}
    return [RunStore(folder) for folder in sorted(folders, reverse=True) if RUN_ID.fullmatch(folder.name)]


def is_run(run_id: str) -> bool:
    """Whether the text names a run, as opposed to a model or a folder. Runs are often named after one of those."""
    if run_id == EXAMPLE_ID or (RUN_ID.fullmatch(run_id) and (home() / run_id / "spec.json").exists()):
        return True
    if "/" in run_id or os.path.isdir(run_id):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        return False
    return any(store.state().policy is None and store.spec().model.name != run_id for store in _named(run_id))


def open_run(run_id: str) -> RunStore:
    """The run with this id, or else the one with this name."""
    if run_id == EXAMPLE_ID:
        return open_example(home())
    folder = home() / run_id
    if RUN_ID.fullmatch(run_id) and any((folder / name).exists() for name in RUN_FILES):
        return RunStore(folder)
    named = _named(run_id)
    if len(named) > 1:
        ids = ", ".join(store.id for store in named)
        raise EnvlabError(f"{len(named)} runs are called `{run_id}`. Give the id of one: {ids}.")
    if not named:
        raise EnvlabError(f"There is no run `{run_id}` in {home()}. `envlab runs` lists those that are.")
    return named[0]


def _named(name: str) -> list[RunStore]:
    found = []
    for store in stores() if name else ():
        with suppress(EnvlabError):  # A damaged run has only its id.
            if store.state().name == name:
                found.append(store)
    return found


def episodes(run_id: str, phase: str | None = None, step: int | None = None) -> Iterator[Episode]:
    """A run's episodes, in the order in which they were logged."""
    return open_run(run_id).episodes(EpisodeFilter(phase=phase, step=step))
