"""Jobs, through the real client against a stand-in that really runs the job's command."""

import io
import shutil
import zipfile
from pathlib import Path

import psutil
import pytest

import training
from tests.servers.handwritten import socket
from tests.servers.running import until
from training.store.home import open_run

AGREED = {"job.flavor": "cpu-upgrade", "job.timeout_minutes": 20, "job.max_cost": 0.01, "job.sync_seconds": 1}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"job.flavor": "a10g-large"}, r"costs \$1.50 an hour. Set `job.timeout_minutes`"),
        ({"job.flavor": "a10g-large", "job.timeout_minutes": 90, "job.max_cost": 2}, r"cost \$2.25 at most. Nothing"),
        (AGREED | {"job.flavor": "abacus"}, "There are: cpu-upgrade, a10g-large"),
        (AGREED | {"env.source": "url"}, "A job cannot reach http://127.0.0.1"),
    ],
)
def test_nothing_is_paid_before_the_price_is_agreed_and_the_environment_can_be_reached(
    hub, serve, tiny, settings, words
):
    source = {"env.source": serve(socket()).url} if "env.source" in settings else {}
    with pytest.raises(training.EnvlabError, match=words):
        training.train(training.make_spec({"model.name": tiny}, settings, source))
    assert (hub.jobs, hub.repos, training.list_runs()) == ([], {}, [])


def test_a_job_carries_its_files_reports_back_is_cancelled_and_resumes(hub, tiny, tmp_path):
    project = tmp_path / "my_quiz"
    gate = tmp_path / "gate"  # While this file exists, the job's third step hangs.
    shutil.copytree(Path(__file__).parents[1] / "servers", project / "tests" / "servers")
    (project / "app.py").write_text("from tests.servers.handwritten import socket\napp = socket()\n")
    (project / ".env").write_text("A_TEST_SECRET=1")
    (tmp_path / "tasks.csv").write_text("level,split\n1,train\n2,train\n3,test\n")
    (tmp_path / "rewards.py").write_text(
        "import pathlib, time\ncalls = []\n"
        "def wait(completions, **kwargs):\n"
        "    calls.append(1)\n"
        f"    while len(calls) > 2 and pathlib.Path({str(gate)!r}).exists(): time.sleep(0.1)\n"
        "    return [0.5] * len(completions)\n"
    )
    gate.touch()
    settings = {
        "env.source": str(project),
        "env.tasks": str(tmp_path / "tasks.csv"),
        "reward.shaping": f"{tmp_path / 'rewards.py'}:wait",
        "model.name": tiny,
        "train.steps": 4,
        "train.tasks_per_step": 2,
        "train.checkpoint_every": 2,
        "eval.episodes": 4,
        "check.search": "off",
        "env.copies": 1,
    }
    run = training.train(training.make_spec(settings, AGREED))
    store = open_run(run.id)
    until(lambda: (store.checkpoint_steps() and len(store.steps()) == 2) or not store.state().is_live, 400)
    assert (store.state().status, store.state().progress.phase) == ("running", "train"), store.log_tail()
    psutil.Process(store.state().pid).kill()  # As when the laptop or the Space goes down.
    assert training.wait(run.id).status == "failed" and hub.processes[0].poll() is None
    training.resume(run.id)
    until(lambda: store.state().status != "queued")
    assert training.wait(training.stop(run.id).id).status == "stopped"
    assert [process.poll() for process in hub.processes] == [-9]

    gate.unlink()
    run = training.wait(training.resume(run.id).id)
    assert (run.status, [step.step for step in run.steps]) == ("done", [1, 2, 3, 4]), store.log_tail()
    assert run.report.cost > 0 and (store.adapter / "adapter_model.safetensors").exists()
    assert store.log_path.read_text().count("Step 2/4") == 1 and run.spec.env.source == str(project)
    assert [(job["flavor"], job["timeoutSeconds"]) for job in hub.jobs] == [("cpu-upgrade", 1200)] * 2

    [(repository, files)] = hub.repos.items()
    assert hub.created[repository]["visibility"] == "private"
    [bundle] = [data for name, data in files.items() if name.endswith(".zip")]
    assert not any(name.endswith(".env") for name in zipfile.ZipFile(io.BytesIO(bundle)).namelist())
    assert not any(b"hf_standin" in path.read_bytes() for path in store.folder.rglob("*") if path.is_file())
