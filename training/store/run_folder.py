"""The plain files of a run: its spec, report, log, adapters and checkpoints."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from envs.core.errors import EnvlabError
from envs.core.secrets import redact
from training.spec.run_spec import RunSpec
from training.store.database import DamagedRun
from training.store.records import GreedyReplies, Provenance
from training.store.report import Report

Model = TypeVar("Model", bound=BaseModel)
COMPLETE = "complete"  # An empty file of this name is written last into each checkpoint.
RESERVE_BYTES = 2**20


class RunFolder:
    """Knows where each file of a run is, and writes each so that a killed process leaves no part of one in use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.database_path = folder / "run.db"
        self.spec_path = folder / "spec.json"
        self.report_path = folder / "eval_report.json"
        self.log_path = folder / "worker.log"
        self.start = folder / "start"  # the adapter that the run continues from
        self.sft = folder / "sft"  # the adapter after SFT
        self.adapter = folder / "adapter"  # the adapter after GRPO
        self.checkpoints = folder / "checkpoints"
        self._replies_path = folder / "before_replies.json"
        self._stop_path = folder / ".stop"
        self._reserve_path = folder / ".reserve"

    def spec(self) -> RunSpec:
        return self._read(self.spec_path, RunSpec)

    def provenance(self) -> Provenance:
        return self._read(self.spec_path, Provenance)

    def save_spec(self, spec: RunSpec, provenance: Provenance) -> None:
        stored = spec.model_dump(mode="json") | provenance.model_dump()
        write_atomically(self.spec_path, json.dumps(stored, indent=2, ensure_ascii=False))

    def report(self) -> Report | None:
        return self._read(self.report_path, Report) if self.report_path.exists() else None

    def save_report(self, report: Report) -> None:
        write_atomically(self.report_path, report.model_dump_json(indent=2))

    def greedy_replies(self) -> GreedyReplies | None:
        return self._read(self._replies_path, GreedyReplies) if self._replies_path.exists() else None

    def save_greedy_replies(self, replies: GreedyReplies) -> None:
        write_atomically(self._replies_path, replies.model_dump_json())

    def log_tail(self, size: int = 4000) -> str:
        """The whole lines in the last `size` bytes of the worker's log, without secrets."""
        if not self.log_path.exists():
            return ""
        start = max(0, self.log_path.stat().st_size - size)
        with self.log_path.open("rb") as log:
            log.seek(start)
            text = redact(log.read().decode(errors="replace"))
        return text.partition("\n")[2] if start else text

    def request_stop(self) -> None:
        """Creates the stop file. The worker looks for it between turns, and then ends at a checkpoint."""
        try:
            self._stop_path.touch()
        except OSError as error:
            raise EnvlabError(f"Cannot ask the run {self.id} to stop: {error.strerror} ({self.folder}).") from error

    def is_stop_requested(self) -> bool:
        return self._stop_path.exists()

    def clear_stop_request(self) -> None:
        self._stop_path.unlink(missing_ok=True)

    def first_adapter(self) -> Path | None:
        """The adapter that GRPO begins with, or None if it begins with a new one."""
        return next((folder for folder in (self.sft, self.start) if folder.exists()), None)

    def copy_adapter(self, source: Path, target: Path) -> None:
        """Copies PEFT's files from `source`. The folder `target` appears complete or not at all."""
        draft = target.with_name(f".{target.name}")
        for folder in (draft, target):
            shutil.rmtree(folder, ignore_errors=True)
        draft.mkdir()
        for file in source.glob("adapter_*"):
            shutil.copyfile(file, draft / file.name)
        draft.rename(target)

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"checkpoint-{step}"

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a complete checkpoint, in order."""
        markers = self.checkpoints.glob(f"checkpoint-*/{COMPLETE}")
        matches = [re.fullmatch(r"checkpoint-(\d+)", marker.parent.name) for marker in markers]
        return sorted(int(match[1]) for match in matches if match)

    def last_checkpoint(self) -> Path | None:
        steps = self.checkpoint_steps()
        return self.checkpoint(steps[-1]) if steps else None

    def complete_checkpoint(self, step: int, keep: int) -> None:
        """Marks a checkpoint as fully written, and deletes all but the latest `keep`."""
        (self.checkpoint(step) / COMPLETE).touch()
        for old in self.checkpoint_steps()[:-keep]:
            (self.checkpoint(old) / COMPLETE).unlink()  # First, so that a half-deleted one is never resumed from.
            shutil.rmtree(self.checkpoint(old))

    def reserve_space(self) -> None:
        """Sets disk space aside, so that a run which fills the disk can still record that."""
        self._reserve_path.write_bytes(bytes(RESERVE_BYTES))

    def free_space(self) -> None:
        """Gives back the reserved space, and deletes incomplete checkpoints."""
        self._reserve_path.unlink(missing_ok=True)
        for folder in self.checkpoints.glob("checkpoint-*"):
            if not (folder / COMPLETE).exists():
                shutil.rmtree(folder, ignore_errors=True)

    def _read(self, path: Path, model: type[Model]) -> Model:
        """Reads those keys of a JSON file that are fields of `model`."""
        try:
            stored = json.loads(path.read_text("utf-8"))
            return model.model_validate({key: value for key, value in stored.items() if key in model.model_fields})
        except (OSError, ValueError, AttributeError) as error:
            first_line = str(error).partition("\n")[0]
            raise DamagedRun(f"Cannot read {path.name} of the run {self.id}: {first_line}") from error


def write_atomically(path: Path, text: str) -> None:
    """Writes a file so that a reader sees the old contents or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, "utf-8")
    draft.replace(path)
