"""One real recorded run, shipped as text, so that a first visit is never empty."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from envs.core.records import Episode
from envs.core.seeds import derive
from training.spec.run_spec import RunSpec
from training.store.records import Provenance, Step
from training.store.report import Report
from training.store.run_store import RunStore

EXAMPLE_ID = "example"
RECORDING = Path(__file__).with_name("recording")
TASKS_WITH_TOKENS = 4
KEPT_STATE = {"created", "status", "progress", "finished", "seconds", "seeded", "horizon", "blind", "held_out"}


def open_example(home: Path) -> RunStore:
    """Loads the recording into a store of its own, out of the way of the user's runs."""
    text = (RECORDING / "run.json").read_text("utf-8")
    shelf = home / f".example-{derive(text):x}"
    try:
        return _open_in(shelf, text)
    except OSError:
        return _open_in(_temporary_shelf(), text)  # The home is read-only.


def _open_in(shelf: Path, text: str) -> RunStore:
    folder = shelf / EXAMPLE_ID
    if not folder.exists():
        shelf.mkdir(parents=True, exist_ok=True)
        with FileLock(shelf / "lock"), tempfile.TemporaryDirectory(dir=shelf) as scratch:
            if not folder.exists():
                _load(json.loads(text), Path(scratch) / EXAMPLE_ID).folder.rename(folder)
    return RunStore(folder)


def is_temporary(store: RunStore, home: Path) -> bool:
    """Whether this is the example of a read-only home, whose folder goes when the process ends."""
    return store.id == EXAMPLE_ID and not store.folder.is_relative_to(home)


@cache
def _temporary_shelf() -> Path:
    shelf = tempfile.mkdtemp(prefix="envlab-example-")
    atexit.register(shutil.rmtree, shelf, ignore_errors=True)
    return Path(shelf)


def _load(recorded: dict[str, Any], folder: Path) -> RunStore:
    spec, provenance = (RunSpec.model_validate(recorded["spec"]), Provenance.model_validate(recorded["provenance"]))
    store = RunStore.create(folder, spec, provenance, example=True, health=recorded["health"], **recorded["state"])
    store.update(name="Example run")
    store.log([Episode.model_validate_json(line) for line in _lines("episodes.jsonl")])
    for line in _lines("steps.jsonl"):
        store.log([], Step.model_validate_json(line))
    store.save_report(Report.model_validate(recorded["report"]))
    return store


def _lines(name: str) -> list[str]:
    return (RECORDING / name).read_text("utf-8").strip().split("\n")


def _without_tokens(episode: Episode) -> Episode:
    turns = [turn.model_copy(update={"prompt": None, "tokens": []}) for turn in episode.turns]
    return episode.model_copy(update={"turns": turns})


def record_example(store: RunStore) -> None:
    """Replaces the recording with a finished run. Of training, only the first and last step's episodes stay."""
    shutil.rmtree(RECORDING, ignore_errors=True)
    RECORDING.mkdir()
    steps, run = store.steps(), store.run().model_dump(mode="json", include={"spec", "health", "report"})
    run |= {
        "provenance": store.provenance().model_dump(),
        "state": store.state().model_dump(mode="json", include=KEPT_STATE),
    }
    kept = (
        e
        for e in store.episodes()
        if e.phase in ("before", "after", "baseline") or (e.phase == "train" and e.step in (1, len(steps)))
    )
    kept = (e if e.phase == "train" or e.group < TASKS_WITH_TOKENS else _without_tokens(e) for e in kept)
    (RECORDING / "run.json").write_text(json.dumps(run, ensure_ascii=False) + "\n", "utf-8")
    for name, records in (("steps.jsonl", steps), ("episodes.jsonl", kept)):
        lines = (record.model_dump_json(exclude_defaults=True) + "\n" for record in records)
        (RECORDING / name).write_text("".join(lines), "utf-8")
