"""Following a job and sending its run back, when the Hub does something unusual. No job trains here."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import training
from training.hub import relay, uploader
from training.pipeline import job
from training.store.monitor import EndedElsewhere, Monitor
from training.store.records import Provenance
from training.store.run_store import RunStore

REPOSITORY = "ada/envlab-job-run"


@pytest.fixture
def stored(hub):
    """Makes a run whose job is under way, on the user's side or on the job's."""
    hub.repos["datasets", REPOSITORY] = {}

    def create(folder, **state):
        spec = training.make_spec({"job.flavor": "l4x4", "job.timeout_minutes": 5, "job.sync_seconds": 1})
        store = RunStore.create(folder / "run", spec, Provenance(), job_repository=REPOSITORY, attempt=1, **state)
        store.log_path.touch()
        return store

    return create


@pytest.fixture
def billed(hub):
    """The process of job 0, whose stage has a name that the client does not know."""
    hub.running_stage = "STARTING"
    (hub.folder / "job-0").mkdir()
    (hub.folder / "job-0" / "log").write_text("Its last words\n")
    hub.processes.append(
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"], start_new_session=True)
    )
    return hub.processes[0]


def test_a_job_at_an_unknown_stage_is_followed_until_its_run_ends(stored, billed, home, tmp_path, monkeypatch):
    store = stored(home, job="0")
    was_running = []

    def end_at_the_third_pause(monitor, seconds):
        was_running.append(billed.poll() is None)
        if len(was_running) == 3:
            uploader.Uploader(stored(tmp_path / "job", status="done"), REPOSITORY).finish()

    monkeypatch.setattr(relay, "_sleep_unless_stopped", end_at_the_third_pause)
    relay.relay(store, Monitor(store))
    assert was_running == [True] * 3 and billed.poll() == -9 and store.state().job is None


def test_a_job_at_an_unknown_stage_is_cancelled_by_stop(stored, billed, home):
    relay.cancel(stored(home, job="0"))
    assert billed.poll() == -9


def test_an_unknown_stage_is_not_followed_past_the_timeout(stored, billed, home, monkeypatch):
    monkeypatch.setattr(relay, "_timeout_seconds", lambda spec: 0)
    store = stored(home, job="0")
    with pytest.raises(training.EnvlabError, match="The job ended as STARTING before the run did"):
        relay.relay(store, Monitor(store))
    assert billed.poll() == -9 and "Its last words" in store.log_tail()


def test_a_job_whose_card_torch_cannot_use_ends_at_once_and_says_why(stored, billed, home, tmp_path, monkeypatch):
    remote = stored(home, status="stopped")
    monkeypatch.setattr(job, "why_gpu_is_unused", lambda: "The driver is too old.")
    job.main(REPOSITORY)
    assert remote.state().pid is None
    store = stored(tmp_path / "laptop", job="0")
    with pytest.raises(EndedElsewhere, match=r"The job on l4x4 was ended at once\. The driver is too old"):
        relay.relay(store, Monitor(store))


def worker_for(seconds, on_wait):
    """A worker that ends after these seconds, on a clock that only waiting for it moves."""
    worker = SimpleNamespace(now=0)

    def wait(timeout):
        worker.now += timeout
        on_wait(worker.now)

    worker.wait = wait
    worker.poll = lambda: 0 if worker.now >= seconds else None
    return worker


def test_a_job_that_syncs_every_second_stays_within_the_commits_of_an_hour(stored, home, hub):
    hub.commits_left = 127  # The bundle took one.
    store = stored(home, status="stopped")
    sender = uploader.Uploader(store, REPOSITORY)
    sender.follow(worker_for(3600, on_wait=lambda now: store.log_path.write_text(f"At {now:.0f}")))
    sender.finish()
    assert 0 < hub.commits_left < 20
    assert hub.repos["datasets", REPOSITORY]["attempt-1/worker.log"] == b"At 3600"


def test_a_rate_limit_slows_the_uploads_and_does_not_lose_the_last(stored, home, hub, monkeypatch):
    hub.commits_left = 0
    sender = uploader.Uploader(stored(home, status="done"), REPOSITORY)
    times = []
    sender.follow(worker_for(600, on_wait=times.append))
    assert times == [1, 301, 601]

    refusals = []

    def lift_at_the_third(error):
        refusals.append(str(error))
        hub.commits_left = int(len(refusals) == 3)

    monkeypatch.setattr(uploader, "MAX_OUTAGE_SECONDS", 0)
    monkeypatch.setattr(uploader.logger, "warning", lift_at_the_third)
    sender.finish()
    assert "attempt-1/run.db" in hub.repos["datasets", REPOSITORY]
    assert refusals[0].endswith("(128 per hour). That is its rate limit. Try again later.")
