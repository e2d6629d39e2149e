"""The folder that holds all runs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from training.store.database import EpisodeFilter
from training.store.example import EXAMPLE_ID, open_example
from training.store.run_store import RunStore

RUN_ID = re.compile(r"\w[\w.-]{0,120}")


def home() -> Path:
    return Path(os.environ.get("ENVLAB_HOME") or "runs").expanduser().resolve()


def stores() -> list[RunStore]:
    """Newest first."""
    folders = {path.parent for name in ("run.db", "spec.json") for path in home().glob(f"*/{name}")}
    return [RunStore(folder) for folder in sorted(folders, reverse=True) if RUN_ID.fullmatch(folder.name)]


def is_run(run_id: str) -> bool:
    return run_id == EXAMPLE_ID or bool(RUN_ID.fullmatch(run_id) and (home() / run_id / "spec.json").exists())


def open_run(run_id: str) -> RunStore:
    if run_id == EXAMPLE_ID:
        return open_example(home())
    if not (RUN_ID.fullmatch(run_id) and any((home() / run_id / name).exists() for name in ("spec.json", "run.db"))):
        raise EnvlabError(f"There is no run `{run_id}` in {home()}. `envlab runs` lists those that are.")
    return RunStore(home() / run_id)


def episodes(run_id: str, phase: str | None = None, step: int | None = None) -> Iterator[Episode]:
    """A run's logged episodes, in order."""
    return open_run(run_id).episodes(EpisodeFilter(phase=phase, step=step))
