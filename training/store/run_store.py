"""`RunStore`: all that is read from or written to one run."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Self, Unpack

from pydantic import TypeAdapter

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise
from envs.core.records import Episode
from envs.health.report import Health
from training.spec.run_spec import RunSpec
from training.store import database, episode_tables
from training.store.database import Condition, EpisodeFilter
from training.store.episode_tables import Page, Parsed
from training.store.records import Provenance, Run, Step
from training.store.run_folder import RunFolder
from training.store.state import State, StateChanges, count_revision, read_row, read_state, write_rows

PROBES = EpisodeFilter(phase="check", policy="probe")
_STEPS = TypeAdapter(list[Step])


class RunStore(RunFolder):
    """A run's files, and the state, steps and episodes in its database.

    It holds nothing in memory and no open connection, so any number of threads and processes may each have one.
    """

    @classmethod
    def create(cls, folder: Path, spec: RunSpec, provenance: Provenance, **state: Unpack[StateChanges]) -> Self:
        """Creates a run. It is built under a hidden name, so that no reader finds it half made."""
        draft = cls(folder.with_name(f".{folder.name}.{os.getpid()}"))
        draft.folder.mkdir(parents=True)
        draft.save_spec(spec, provenance)
        database.create(draft.database_path)
        state.setdefault("name", spec.name)
        draft.update(**state)
        draft.log_path.touch()
        return cls(draft.folder.rename(folder))

    def transaction(self) -> AbstractContextManager[Connection]:
        return database.transaction(self.database_path)

    def run(self) -> Run:
        """The run without its diagnoses, which are not stored. `training.get_run` adds them."""
        state = self.state()
        return Run(
            id=self.id,
            name=state.name,
            status=state.status,
            error=state.error,
            pid=state.pid,
            created=state.created,
            policy=state.policy,
            job=state.job,
            progress=state.progress,
            spec=self.spec(),
            health=self.health(),
            plan=state.plan,
            screening=state.screening,
            report=self.report(),
            steps=self.steps(),
            published=state.published,
        )

    def state(self) -> State:
        """The run's current state. If its worker has died it is failed, whatever the worker last wrote."""
        state = self.stored_state()
        if state.is_live and not state.process():
            # The worker may have finished between the read and the look at its process.
            state = self.stored_state()
            if state.is_live and not state.process():
                state.status = "failed"
                state.error = "The worker died without a word, perhaps for lack of memory. Resume to go on."
        state.stop_requested = self.is_stop_requested()
        return state

    def stored_state(self) -> State:
        """The state as it was last written."""
        with self.transaction() as connection:
            return read_state(connection)

    def update(self, **changes: Unpack[StateChanges]) -> None:
        """Writes some fields of the state, and leaves the others as they are."""
        with self.transaction() as connection:
            write_rows(connection, changes)

    def health(self) -> Health | None:
        with self.transaction() as connection:
            stored = read_row(connection, "health")
        return Health.model_validate(stored) if stored else None

    def action_schema(self) -> dict[str, Any] | None:
        """The environment's own action schema when the run began."""
        with self.transaction() as connection:
            return read_row(connection, "action_schema")

    def log(self, episodes: list[Episode], step: Step | None = None, replacing: EpisodeFilter | None = None) -> None:
        """Writes episodes and a step's metrics in one transaction, after deleting the episodes in `replacing`."""
        with self.transaction() as connection:
            noise = Noise.model_validate(read_row(connection, "noise") or {})
            if replacing:
                episode_tables.delete(connection, replacing.condition())
            episode_tables.insert(connection, episodes, TaskIdentity(noise))
            if step:
                connection.execute("INSERT OR REPLACE INTO steps VALUES (?, ?)", (step.step, step.model_dump_json()))
            count_revision(connection)

    def log_held_out(self, step: int, mean: float | None) -> None:
        """Records the mean score of the held-out evaluation after a step."""
        with self.transaction() as connection:
            write_rows(connection, {"held_out": read_state(connection).held_out | {step: mean}})
            count_revision(connection)

    def log_probes(self, probes: list[Episode], noise: Noise) -> None:
        """Records the episodes that the check played, and the noisy observation fields that it found in them."""
        with self.transaction() as connection:
            write_rows(connection, {"noise": noise})
            episode_tables.rehash_openings(connection, TaskIdentity(noise))
        self.log([episode.model_copy(update={"policy": PROBES.policy}) for episode in probes], replacing=PROBES)

    def rewind(self, step: int) -> None:
        """Deletes what was logged after a step, so that a resumed run logs each step once."""
        with self.transaction() as connection:
            connection.execute("DELETE FROM steps WHERE step > ?", [step])
            episode_tables.delete(connection, Condition("phase IN ('train', 'during') AND step > ?", [step]))
            held_out = read_state(connection).held_out
            write_rows(connection, {"held_out": {at: mean for at, mean in held_out.items() if at <= step}})
            count_revision(connection)

    def steps(self) -> list[Step]:
        with self.transaction() as connection:
            rows = [data for [data] in connection.execute("SELECT data FROM steps ORDER BY step")]
        return _STEPS.validate_json(f"[{','.join(rows)}]")

    def episodes(self, wanted: EpisodeFilter | None = None, parsed: Parsed | None = None) -> Iterator[Episode]:
        """The matching episodes, in the order in which they were logged. Those in `parsed` are not read again."""
        with self.transaction() as connection:
            yield from episode_tables.select(connection, (wanted or EpisodeFilter()).condition(), parsed)

    def episode(self, number: int) -> Episode | None:
        """The episode whose row has this `id`."""
        with self.transaction() as connection:
            found = list(episode_tables.select(connection, Condition("id = ?", [number])))
        return found[0] if found else None

    def page(self, wanted: EpisodeFilter, order: str = "logged", skip: int = 0, size: int = 25) -> Page:
        """Some of the matching episodes without their transcripts, and how many match in all."""
        with self.transaction() as connection:
            return episode_tables.select_page(connection, wanted.condition(), order, skip, size)

    def families(self) -> list[str]:
        """The task families that the logged episodes belong to."""
        with self.transaction() as connection:
            return episode_tables.select_families(connection)

    def logged_steps(self) -> list[int]:
        with self.transaction() as connection:
            rows = connection.execute("SELECT DISTINCT step FROM episodes WHERE phase = 'train' ORDER BY step")
            return [step for [step] in rows]

    def probes(self) -> list[Episode]:
        """The episodes that the check played."""
        return list(self.episodes(PROBES))

    def met_in_training(self, evaluation: EpisodeFilter) -> set[int]:
        """The groups of an evaluation whose first observation a training episode had too."""
        with self.transaction() as connection:
            return episode_tables.select_groups_seen_in_training(connection, evaluation.condition())
