"""The run called `example`: a real run that ships as text in `recording/`, so that a first visit is never empty."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from envs.core.records import Episode
from envs.core.seeds import derive
from training.spec.run_spec import RunSpec
from training.store.records import Provenance, Step
from training.store.report import Report
from training.store.run_store import RunStore

EXAMPLE_ID = "example"
RECORDING = Path(__file__).with_name("recording")
RECORDED_STATE = {
    *("created", "status", "progress", "finished", "seconds"),
    *("goal", "seeded", "horizon", "blind", "held_out"),
}
MAX_TASKS_WITH_TOKENS = 4  # Prompts and token probabilities are most of an episode's size.


def open_example(home: Path) -> RunStore:
    """Opens the example. The first time, it is loaded into a hidden folder, apart from the user's runs."""
    run_json = (RECORDING / "run.json").read_text("utf-8")
    try:
        return _open_in(home / f".example-{derive(run_json):x}", run_json)
    except OSError:  # The home is read-only.
        return _open_in(_temporary_folder(), run_json)


def is_temporary(store: RunStore, home: Path) -> bool:
    """Whether this is the example of a read-only home, whose folder is deleted when the process ends."""
    return store.id == EXAMPLE_ID and not store.folder.is_relative_to(home)


def record_example(store: RunStore) -> None:
    """Replaces the recording with a finished run."""
    shutil.rmtree(RECORDING, ignore_errors=True)
    RECORDING.mkdir()
    run = store.run().model_dump(mode="json", include={"spec", "health", "report"})
    run["provenance"] = store.provenance().model_dump()
    run["state"] = store.state().model_dump(mode="json", include=RECORDED_STATE)
    (RECORDING / "run.json").write_text(json.dumps(run, ensure_ascii=False) + "\n", "utf-8")
    _write_lines("steps.jsonl", store.steps())
    _write_lines("episodes.jsonl", _episodes_to_record(store))


def _open_in(parent: Path, run_json: str) -> RunStore:
    folder = parent / EXAMPLE_ID
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with FileLock(parent / "lock"), tempfile.TemporaryDirectory(dir=parent) as scratch:
            if not folder.exists():  # Another process may have loaded it while this one waited.
                draft = _load(json.loads(run_json), Path(scratch) / EXAMPLE_ID)
                draft.folder.rename(folder)
    return RunStore(folder)


@cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="envlab-example-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _load(recorded: dict[str, Any], folder: Path) -> RunStore:
    spec = RunSpec.model_validate(recorded["spec"])
    provenance = Provenance.model_validate(recorded["provenance"])
    store = RunStore.create(folder, spec, provenance, **recorded["state"])
    store.update(name="Example run", example=True, health=recorded["health"])
    store.log([Episode.model_validate_json(line) for line in _read_lines("episodes.jsonl")])
    for line in _read_lines("steps.jsonl"):
        store.log([], Step.model_validate_json(line))
    store.save_report(Report.model_validate(recorded["report"]))
    return store


def _episodes_to_record(store: RunStore) -> Iterator[Episode]:
    """The evaluations and baselines, and the training episodes of the first and the last step."""
    last_step = len(store.steps())
    for episode in store.episodes():
        if episode.phase == "train" and episode.step in (1, last_step):
            yield episode
        elif episode.phase in ("before", "after", "baseline"):
            yield episode if episode.group < MAX_TASKS_WITH_TOKENS else _without_tokens(episode)


def _without_tokens(episode: Episode) -> Episode:
    turns = [turn.model_copy(update={"prompt": None, "tokens": []}) for turn in episode.turns]
    return episode.model_copy(update={"turns": turns})


def _read_lines(name: str) -> list[str]:
    return (RECORDING / name).read_text("utf-8").strip().split("\n")


def _write_lines(name: str, records: Iterable[BaseModel]) -> None:
    lines = [record.model_dump_json(exclude_defaults=True) + "\n" for record in records]
    (RECORDING / name).write_text("".join(lines), "utf-8")
