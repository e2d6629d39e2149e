"""The one owner of a run's folder, which is the only link between the worker and its viewers."""

import json
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, TypeVar

import psutil
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise
from envs.core.records import Episode
from envs.core.secrets import redact
from envs.health.report import Health
from training.spec.run_spec import RunSpec
from training.store import database
from training.store.database import ORDERS, DamagedRun, EpisodeFilter, Listed
from training.store.records import Ending, Provenance, Run, State, Step
from training.store.report import Report

Model = TypeVar("Model", bound=BaseModel)
COMPLETE = "complete"
PROBES = EpisodeFilter(phase="check", policy="probe")
LOCAL_STATE = ("name", "status", "error", "pid", "process_started", "queued_at", "stop_requested", "job")
RESERVE, RESERVE_BYTES = ".reserve", 2**20
_STEPS = TypeAdapter(list[Step])


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, "utf-8")
    partial.replace(path)


def _is_alive(pid: int | None, started: float | None) -> bool:
    """The start time tells the worker from a later process with its number."""
    try:
        process = psutil.Process(pid or -1)
        return abs(process.create_time() - (started or 0)) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


class RunStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self.id = folder, folder.name
        self.log_path, self.adapter, self.checkpoints = (
            folder / "worker.log",
            folder / "adapter",
            folder / "checkpoints",
        )
        self.start, self.sft = folder / "start", folder / "sft"  # the adapters before SFT, and after it

    @classmethod
    def create(cls, folder: Path, spec: RunSpec, provenance: Provenance, **state: Any) -> "RunStore":
        """The folder gets its name only once it is whole."""
        draft = cls(folder.with_name(f".{folder.name}.{os.getpid()}"))
        draft.folder.mkdir(parents=True)
        draft.save_spec(spec, provenance)
        database.create(draft.folder / "run.db")
        draft.update(name=spec.name, **state)
        draft.log_path.touch()
        return cls(draft.folder.rename(folder))

    def _database(self) -> AbstractContextManager[sqlite3.Connection]:
        return database.transaction(self.folder / "run.db")

    def _read(self, name: str, kind: type[Model]) -> Model:
        try:
            stored = json.loads((self.folder / name).read_text("utf-8"))
            return kind.model_validate({key: value for key, value in stored.items() if key in kind.model_fields})
        except (OSError, ValueError, AttributeError) as error:
            raise DamagedRun(f"Cannot read {name} of the run {self.id}: {str(error).splitlines()[0]}") from error

    def spec(self) -> RunSpec:
        return self._read("spec.json", RunSpec)

    def provenance(self) -> Provenance:
        return self._read("spec.json", Provenance)

    def report(self) -> Report | None:
        return self._read("eval_report.json", Report) if (self.folder / "eval_report.json").exists() else None

    def save_report(self, report: Report) -> None:
        write_whole(self.folder / "eval_report.json", report.model_dump_json(indent=2))

    def state(self) -> State:
        """A run whose worker has died is failed, whatever it last wrote."""
        state = self._stored_state()
        if state.is_live and not _is_alive(state.pid, state.process_started):
            # The worker may have finished between the read and the look at its process.
            state = self._stored_state()
            if state.is_live and not _is_alive(state.pid, state.process_started):
                state.status = "failed"
                state.error = "The worker died without a word, perhaps for lack of memory. Resume to go on."
        return state

    def _stored_state(self) -> State:
        with self._database() as connection:
            rows = connection.execute("SELECT key, value FROM state WHERE key NOT IN ('health', 'action_schema')")
            return State.model_validate({key: json.loads(value) for key, value in rows})

    def update(self, **values: Any) -> None:
        with self._database() as connection:
            rows = [(key, to_json(value).decode()) for key, value in values.items()]
            connection.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", rows)

    def copy_database(self, target: Path) -> None:
        """A consistent copy in one closed file, while the run goes on."""
        target.unlink(missing_ok=True)
        with self._database() as connection, closing(sqlite3.connect(target)) as copy:
            connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def revive(self) -> None:
        """Makes a copy the run itself. Whatever process had it was on a machine that is gone."""
        with closing(sqlite3.connect(self.folder / "run.db")) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        if self._stored_state().is_live:
            self.update(status="stopped", error="The machine was restarted.", pid=None)

    def absorb(self, copy: Path) -> Ending | None:
        """Takes on what a copy of this run has logged elsewhere, and returns its ending if it has ended."""
        with closing(sqlite3.connect(copy)) as theirs, self._database() as ours:
            told = {key: json.loads(value) for key, value in theirs.execute("SELECT key, value FROM state")}
            own = [row for row in ours.execute("SELECT key, value FROM state") if row[0] in LOCAL_STATE]
            with theirs:
                theirs.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", own)
            theirs.backup(ours)
        return None if State.model_validate(told).is_live else Ending(status=told["status"], error=told.get("error"))

    def _value(self, key: str) -> Any:
        with self._database() as connection:
            row = connection.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
        return row and json.loads(row[0])

    def health(self) -> Health | None:
        return (stored := self._value("health")) and Health.model_validate(stored)

    def action_schema(self) -> dict[str, Any] | None:
        """The environment's own schema when the run began."""
        return self._value("action_schema")

    def run(self) -> Run:
        """Without diagnoses, which are not stored. `training.get_run` adds them."""
        state = self.state()
        return Run(
            id=self.id,
            **{key: value for key, value in state if key in Run.model_fields},
            spec=self.spec(),
            health=self.health(),
            report=self.report(),
            steps=self.steps(),
        )

    def log_tail(self, size: int = 4000) -> str:
        if not self.log_path.exists():
            return ""
        with self.log_path.open("rb") as log:
            start = log.seek(max(0, self.log_path.stat().st_size - size))
            text = redact(log.read().decode(errors="replace"))
        return text.partition("\n")[2] if start else text

    def steps(self) -> list[Step]:
        with self._database() as connection:
            rows = connection.execute("SELECT data FROM steps ORDER BY step").fetchall()
        return _STEPS.validate_json(f"[{','.join(data for (data,) in rows)}]")

    def log(self, episodes: list[Episode], step: Step | None = None, replacing: EpisodeFilter | None = None) -> None:
        """Writes a step with its episodes, or an evaluation in place of an unfinished one: all or nothing."""
        identity = TaskIdentity(Noise.model_validate(self._value("noise") or {}))
        with self._database() as connection:
            if replacing:
                database.delete_episodes(connection, *replacing.sql())
            database.insert_episodes(connection, episodes, identity)
            if step:
                connection.execute("INSERT OR REPLACE INTO steps VALUES (?, ?)", (step.step, step.model_dump_json()))
            _count_revision(connection)

    def log_held_out(self, step: int, mean: float | None) -> None:
        self.update(held_out=self._stored_state().held_out | {step: mean})
        self.log([])

    def rewind(self, step: int) -> None:
        """Forgets what was logged after a step, so that a resumed run logs each step once."""
        held_out = {at: mean for at, mean in self._stored_state().held_out.items() if at <= step}
        with self._database() as connection:
            connection.execute("DELETE FROM steps WHERE step > ?", (step,))
            database.delete_episodes(connection, "phase IN ('train', 'during') AND step > ?", [step])
            _count_revision(connection)
        self.update(held_out=held_out)

    def episodes(self, wanted: EpisodeFilter | None = None) -> Iterator[Episode]:
        where, values = (wanted or EpisodeFilter()).sql()
        with self._database() as connection:
            query = f"SELECT data FROM episodes JOIN transcripts USING (id) WHERE {where} ORDER BY id"
            for (data,) in connection.execute(query, values):
                yield database.read_transcript(data)

    def episode(self, number: int) -> Episode | None:
        with self._database() as connection:
            row = connection.execute("SELECT data FROM transcripts WHERE id = ?", (number,)).fetchone()
        return row and database.read_transcript(row[0])

    def page(
        self, wanted: EpisodeFilter, order: str = "logged", skip: int = 0, size: int = 25
    ) -> tuple[list[Listed], int]:
        """Some of the matching episodes, and how many match in all."""
        where, values = wanted.sql()
        with self._database() as connection:
            query = f"SELECT * FROM episodes WHERE {where} ORDER BY {ORDERS[order]} LIMIT ? OFFSET ?"
            rows = [Listed(*row) for row in connection.execute(query, [*values, size, skip])]
            return rows, connection.execute(f"SELECT count(*) FROM episodes WHERE {where}", values).fetchone()[0]

    def families(self) -> list[str]:
        with self._database() as connection:
            return sorted(name for (name,) in connection.execute("SELECT DISTINCT family FROM episodes LIMIT 200"))

    def probes(self) -> list[Episode]:
        """The check's own play, from which the run knows its environment."""
        return list(self.episodes(PROBES))

    def keep_probes(self, probes: list[Episode], noise: Noise) -> None:
        self.update(noise=noise)
        with self._database() as connection:
            database.index_openings(connection, TaskIdentity(noise))
        self.log([episode.model_copy(update={"policy": PROBES.policy}) for episode in probes], replacing=PROBES)

    def met_in_training(self, evaluation: EpisodeFilter) -> set[int]:
        """The groups of an evaluation whose first observation a training episode had too."""
        where, values = evaluation.sql()
        met = "SELECT 1 FROM episodes AS met WHERE met.opening = episodes.opening AND met.phase IN ('train', 'teacher')"
        with self._database() as connection:
            rows = connection.execute(f'SELECT "group" FROM episodes WHERE {where} AND EXISTS ({met})', values)
            return {group for (group,) in rows}

    def first_adapter(self) -> Path | None:
        """The adapter that GRPO begins with, if it is not a new one."""
        return next((folder for folder in (self.sft, self.start) if folder.exists()), None)

    def keep_adapter(self, source: Path, target: Path) -> None:
        """The folder appears whole, or not at all."""
        draft = target.with_name(f".{target.name}")
        for folder in (draft, target):
            shutil.rmtree(folder, ignore_errors=True)
        draft.mkdir()
        for file in source.glob("adapter_*"):
            shutil.copyfile(file, draft / file.name)
        draft.rename(target)

    def save_spec(self, spec: RunSpec, provenance: Provenance) -> None:
        stored = spec.model_dump(mode="json") | provenance.model_dump()
        write_whole(self.folder / "spec.json", json.dumps(stored, indent=2, ensure_ascii=False))

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"checkpoint-{step}"

    def last_checkpoint(self) -> Path | None:
        steps = self.checkpoint_steps()
        return self.checkpoint(steps[-1]) if steps else None

    def checkpoint_steps(self) -> list[int]:
        """Only those that were written to the end."""
        names = (marker.parent.name for marker in self.checkpoints.glob(f"checkpoint-*/{COMPLETE}"))
        return sorted(int(found[1]) for name in names if (found := re.fullmatch(r"checkpoint-(\d+)", name)))

    def hold_reserve(self) -> None:
        """Sets room aside, so that a run on a full disk can still say that it is."""
        (self.folder / RESERVE).write_bytes(bytes(RESERVE_BYTES))

    def free_room(self) -> None:
        (self.folder / RESERVE).unlink(missing_ok=True)
        for folder in self.checkpoints.glob("checkpoint-*"):
            if not (folder / COMPLETE).exists():
                shutil.rmtree(folder, ignore_errors=True)

    def seal_checkpoint(self, step: int, keep: int) -> None:
        (self.checkpoint(step) / COMPLETE).touch()
        for old in self.checkpoint_steps()[:-keep]:
            (self.checkpoint(old) / COMPLETE).unlink()
            shutil.rmtree(self.checkpoint(old))


def _count_revision(connection: sqlite3.Connection) -> None:
    connection.execute("INSERT INTO state VALUES ('revision', 1) ON CONFLICT (key) DO UPDATE SET value = value + 1")
