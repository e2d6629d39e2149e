"""How a worker starts, stops and ends, without a model."""

import errno
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

import training
from training.pipeline import child_training, launch
from training.pipeline.failures import ending_for
from training.pipeline.run_context import RunContext
from training.store.monitor import EndedElsewhere, Monitor, Stopped
from training.store.records import Ending, Provenance
from training.store.run_store import RunStore

IMPORT_OPENENV = """
import runpy, sys
runpy.run_path(sys.argv[1])["skip_openenv_web_interface"]()
import openenv.core.env_server as server
assert server.create_web_interface_app is None and "gradio" not in sys.modules
import envs.bundled.base
"""
# It has the command line of a worker of envlab 0.1, and like one takes SIGTERM as a request to stop.
WORKER_OF_0_1 = """
# from training.runs.worker import main
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
print("ready", flush=True)
time.sleep(60)
sys.exit(1)
"""


@pytest.fixture
def store(home):
    created = RunStore.create(home / "run", training.make_spec({}), Provenance())
    launch.mark_queued(created)
    return created


def test_openenv_imports_without_its_web_interface_and_without_gradio():
    subprocess.run([sys.executable, "-c", IMPORT_OPENENV, launch.WORKER_SCRIPT], check=True)


def test_a_worker_that_envlab_0_1_started_is_stopped_by_a_signal(store):
    with subprocess.Popen([sys.executable, "-c", WORKER_OF_0_1], stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        store.update(pid=worker.pid, process_started=psutil.Process(worker.pid).create_time())
        training.stop(store.id)
        assert worker.wait() == 0


@pytest.fixture
def train_in_child(store, monkeypatch):
    """Runs the worker's side of training, with a line of Python as the child."""

    def run(code):
        def start(config, *arguments):
            return subprocess.Popen([sys.executable, "-c", f"import pathlib, sys, time; {code}", *arguments])

        monkeypatch.setattr(child_training, "start_processes", start)
        with ExitStack() as resources:
            child_training.train_in_child_processes(RunContext(store, Monitor(store), resources))

    return run


def test_a_child_process_tells_the_worker_how_training_ended(train_in_child):
    ending = Ending(status="stopped", error="The server is away.")
    with pytest.raises(EndedElsewhere) as raised:
        train_in_child(f"pathlib.Path(sys.argv[1]).write_text({ending.model_dump_json()!r}); sys.exit(1)")
    assert raised.value.ending == ending
    with pytest.raises(training.EnvlabError, match="A process of the run failed"):
        train_in_child("sys.exit(1)")


def test_a_child_process_that_ignores_a_stop_is_ended(train_in_child, store, monkeypatch):
    monkeypatch.setattr(child_training, "MAX_STOP_SECONDS", 0.1)
    store.request_stop()
    with pytest.raises(Stopped):
        train_in_child("time.sleep(60)")


def caused_by(cause):
    error = training.EnvlabError("Cannot write.")
    error.__cause__ = cause
    return error


def sqlite_full_error():
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.Error) as raised:
        connection.execute("CREATE TABLE too_large (value)")
    return raised.value


@pytest.mark.parametrize(
    ("error", "is_full"),
    [
        (OSError(errno.ENOSPC, "in another language"), True),
        (caused_by(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))), True),
        (caused_by(sqlite_full_error()), True),
        (OSError(errno.EACCES, os.strerror(errno.EACCES)), False),
        (training.EnvlabError("The server says: No space left on device, API quota exceeded."), False),
    ],
)
def test_a_full_disk_is_told_by_the_errors_code_and_not_by_its_words(store, error, is_full):
    assert ending_for(error, store).error.startswith("The disk is full") == is_full
