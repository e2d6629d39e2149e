"""A run's folder and database, without a model."""

import os
import sqlite3
from contextlib import closing

import pytest

import training
from envs.core.records import Episode, Turn
from training.pipeline import launch
from training.store import episode_tables, mirror
from training.store.database import EpisodeFilter
from training.store.records import Ending, Progress, ProgressChanges, Provenance, Step
from training.store.run_store import RunStore
from training.store.state import State, StateChanges


def episode(word, step=1):
    turn = Turn(observation={"word": word}, completion="{}", action={}, reward=1.0)
    return Episode(phase="train", step=step, task=word, score=1.0, end_reason="done", turns=[turn])


def job_copy(store, folder):
    """A copy of the run, as a job unpacks it."""
    folder.mkdir()
    mirror.closed_files(store, folder)
    return RunStore(folder)


@pytest.fixture
def store(home):
    """A live run that this process owns."""
    created = RunStore.create(home / "run", training.make_spec({}), Provenance())
    launch.mark_queued(created)
    return created


def test_the_typed_keywords_are_the_fields_of_their_records():
    assert set(ProgressChanges.__annotations__) == set(Progress.model_fields)
    writable = set(State.model_fields) - {"revision", "stop_requested"}
    assert set(StateChanges.__annotations__) == writable | {"health", "action_schema"}


def test_a_stop_is_seen_by_every_reader_until_the_run_is_queued_again(store):
    assert not store.state().stop_requested
    training.stop(store.id)  # This process owns the run, and must not be signalled.
    assert RunStore(store.folder).state().stop_requested
    launch.mark_queued(store)
    assert not store.state().stop_requested


def test_the_messages_that_envlab_0_1_left_in_a_stopped_run_are_ignored(store):
    with closing(sqlite3.connect(store.database_path)) as connection, connection:
        rows = [("stop_requested", "true"), ("ending", '{"status": "stopped", "error": null}')]
        connection.executemany("INSERT INTO state VALUES (?, ?)", rows)
    assert not store.state().stop_requested


def test_a_jobs_steps_and_episodes_replace_the_local_ones_and_can_be_searched(store, tmp_path):
    store.log([episode("apple")], Step(step=1))
    store.log([episode("stale", step=2)], Step(step=2, reward=0.0))
    remote = job_copy(store, tmp_path / "job")
    remote.rewind(1)
    remote.log([episode("pear", step=2)], Step(step=2, reward=1.0))
    for _ in range(2):
        assert mirror.merge_database(store, remote.database_path) is None
    assert [step.reward for step in store.steps()] == [None, 1.0]
    assert [each.task for each in store.episodes()] == ["apple", "pear"]
    found = {word: store.page(EpisodeFilter(text=word)).total for word in ("apple", "stale", "pear")}
    assert found == {"apple": 1, "stale": 0, "pear": 1}

    remote.update(status="failed", error="No luck.", pid=1)
    assert mirror.merge_database(store, remote.database_path) == Ending(status="failed", error="No luck.")
    assert (store.state().status, store.state().pid) == ("queued", os.getpid())


def test_a_stop_and_a_rename_are_not_lost_when_a_jobs_database_is_merged(store, tmp_path, monkeypatch):
    remote = job_copy(store, tmp_path / "job")
    launch.rename(store.id, "Renamed")
    copy_episodes = episode_tables.copy_from

    def stop_in_mid_merge(*arguments):
        training.stop(store.id)
        copy_episodes(*arguments)

    monkeypatch.setattr(episode_tables, "copy_from", stop_in_mid_merge)
    mirror.merge_database(store, remote.database_path)
    assert (store.state().stop_requested, store.state().name) == (True, "Renamed")
