"""Kills, a full disk and a lost machine. Nothing may be lost."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import training
from tests.servers.handwritten import socket
from training.pipeline import launch
from training.store import storage
from training.store.home import open_run
from training.store.monitor import Stopped

SETTINGS = {
    "train.steps": 4,
    "train.checkpoint_every": 2,
    "sft.teacher": "oracle",
    "sft.episodes": 2,
    "eval.episodes": 2,
}
# Loads the libraries once, and forks a real worker for each of KILL_POINTS. Each resumes where the last was killed.
KILLER = """
import gc, importlib, json, os, signal, sys
gc.disable()
from training.pipeline.worker_main import skip_openenv_web_interface
skip_openenv_web_interface()
import envs.bundled.base, training.pipeline.loop, training.pipeline.warm_start
from training.evaluation import held_out
from training.pipeline import launch
from training.pipeline import worker
from training.store.home import open_run

held_out.BLIND_REQUESTS_IN_PROCESS = 200
store = open_run(sys.argv[1])
for module, name, condition in json.loads(sys.argv[2]):
    gc.freeze()
    if (pid := os.fork()) == 0:
        launch.mark_queued(store)
        *owners, last = name.split(".")
        owner = importlib.import_module(module)
        for each in owners:
            owner = getattr(owner, each)
        real = getattr(owner, last)

        def dying(*a, **k):
            if eval(condition):
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*a, **k)

        setattr(owner, last, dying)
        sys.stdout = sys.stderr
        worker.main(str(store.folder))
        os._exit(0)
    status = os.waitpid(pid, 0)[1]
    print(json.dumps([status, store.state().progress.phase, store.state().status]), flush=True)
"""
# The phase, and the function at whose first call that meets the condition (on its arguments `a`) the worker is killed.
KILL_POINTS = [
    ("check", "training.pipeline.check_phase", "examine", "True"),
    ("baseline", "training.pipeline.run_context", "RunContext.log", "a[3] == 'blind'"),
    ("before", "training.store.run_store", "RunStore.log_held_out", "True"),
    ("teacher", "training.pipeline.phases", "successes", "True"),
    ("sft", "training.store.run_store", "RunStore.copy_adapter", "True"),
    ("train", "training.store.run_store", "RunStore.complete_checkpoint", "a[1] == 2"),
    ("train", "training.pipeline.loop", "StepLog.begin", "a[1] == 4"),
    ("train", "torch", "save", "'checkpoint-4' in str(a[1])"),
    ("train", "training.store.run_store", "RunStore.copy_adapter", "True"),
    ("after", "training.pipeline.run_context", "RunContext.log", "True"),
]


def weights(run_id):
    return load_file(open_run(run_id).adapter / "adapter_model.safetensors")


def transcript(run_id):
    return [(e.phase, e.step, e.task, e.actions) for e in training.episodes(run_id)]


def test_a_worker_killed_in_each_phase_and_in_mid_checkpoint_ends_as_an_unbroken_one(quick, monkeypatch):
    unbroken = quick("triage", SETTINGS)
    with monkeypatch.context() as idle:
        idle.setattr(launch, "spawn", lambda store: None)
        broken = quick("triage", SETTINGS, "queued")
    command = [sys.executable, "-c", KILLER, broken.id, json.dumps([point[1:] for point in KILL_POINTS])]
    killed = subprocess.run(command, capture_output=True, text=True)
    expected = [[signal.SIGKILL, phase, "failed"] for phase, *_ in KILL_POINTS]
    assert [json.loads(line) for line in killed.stdout.splitlines()] == expected, killed.stderr[-3000:]
    run = training.resume(broken.id)
    assert (run.status, [step.step for step in run.steps]) == ("done", [1, 2, 3, 4])
    assert transcript(run.id) == transcript(unbroken.id)
    torch.testing.assert_close(weights(run.id), weights(unbroken.id), atol=1e-5, rtol=0)


FILLER = """
import contextlib, json, os, pathlib, shutil, sys, psutil, training
home = pathlib.Path(os.environ["ENVLAB_HOME"])
run = training.wait(training.train(training.make_spec(json.loads(sys.argv[1]))).id)
psutil.wait_procs(psutil.Process().children())
with contextlib.suppress(OSError):  # The run must still open when the room that it gave back is taken too.
    (home / "ballast").write_bytes(bytes(2**25))
run = training.wait(run.id)
print(json.dumps([run.status, run.error]))
(home / "ballast").unlink()
shutil.copytree(home, sys.argv[2])
"""
BALLAST = """
import os, pathlib
calls = []
def fill(completions):
    calls.append(1)
    if len(calls) == 3 and os.path.ismount(os.environ["ENVLAB_HOME"]):
        try:
            pathlib.Path(os.environ["ENVLAB_HOME"], "ballast").write_bytes(bytes(2**25))
        except OSError:
            pass
    return [0] * len(completions)
"""


def test_a_disk_that_really_fills_is_named_and_the_run_resumes(quick, serve, tiny, home, tmp_path):
    (tmp_path / "ballast.py").write_text(BALLAST)
    settings = {"env.source": serve(socket()).url, "model.name": tiny, "reward.shaping": f"{tmp_path}/ballast.py:fill"}
    settings |= {"train.steps": 4, "train.checkpoint_every": 2, "eval.episodes": 2, "check.search": "off"}
    home.mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**24), "--tmpfs", home]
    said = subprocess.check_output([*small_disk, sys.executable, "-c", FILLER, json.dumps(settings), tmp_path / "copy"])
    assert json.loads(said) == ["failed", "The disk is full. The checkpoints are kept: free some space, and resume."]
    shutil.copytree(tmp_path / "copy", home, dirs_exist_ok=True)
    [run] = training.list_runs()
    assert open_run(run.id).checkpoint_steps() == [2]
    assert [step.step for step in training.resume(run.id).steps] == [1, 2, 3, 4]


def test_runs_come_back_from_storage_after_the_disk_is_lost(quick, home, tmp_path, monkeypatch):
    from training.pipeline.loop import StepLog

    home.mkdir()
    (home / "issues.csv").write_text("title,label\n" + "".join(f"Issue {n},{n % 2}\n" for n in range(16)))
    settings = {"env.data": str(home / "issues.csv"), "train.steps": 4, "train.checkpoint_every": 1}
    unbroken = weights(quick("triage", settings).id)
    monkeypatch.setenv("ENVLAB_STORAGE", str(tmp_path / "bucket"))
    begin = StepLog.begin

    def interrupted(self, step):
        if step == 3:
            shutil.copytree(tmp_path / "bucket", tmp_path / "at the restart")
            raise Stopped
        return begin(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(StepLog, "begin", interrupted)
        run = quick("triage", settings, "stopped")
    shutil.rmtree(home)
    backups = tmp_path / "at the restart"
    monkeypatch.setenv("ENVLAB_STORAGE", str(backups))
    (backups / run.id / "state-99999990.zip").write_bytes(b"cut off")
    (backups / "hopeless").mkdir()
    (backups / "hopeless" / "state-00000001.zip").write_bytes(b"cut off")
    assert storage.restore() == ["hopeless"]
    [back] = training.list_runs()
    assert (back.status, back.error, len(back.steps)) == ("stopped", "The machine was restarted.", 2)
    assert training.resume(run.id).status == "done"
    torch.testing.assert_close(weights(run.id), unbroken, atol=1e-6, rtol=0)
    assert len(list((backups / run.id).glob("state-*"))) == len(list((backups / run.id).glob("checkpoints/*"))) == 1
    launch.delete(run.id)
    assert not (backups / run.id).exists()


def test_a_secret_in_an_error_reaches_neither_the_run_nor_its_log(quick, tmp_path, monkeypatch, home):
    monkeypatch.setenv("ENVLAB_API_KEY", "sk-sesame")
    (tmp_path / "loud.py").write_text(
        "import os\ndef pay(**kwargs):\n    raise ValueError(os.environ['ENVLAB_API_KEY'])\n"
    )
    run = quick("triage", {"reward.functions": f"{tmp_path}/loud.py:pay"}, "failed")
    assert "ValueError: [ENVLAB_API_KEY]" in run.error
    assert not any(b"sk-sesame" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parents[1].glob("stored/format-*")), ids=lambda path: path.name
)
def test_a_run_of_each_released_format_opens_whole(folder, home, tmp_path):
    """Never change these folders. `expected.json` holds the run and its episodes as they read when stored."""
    shutil.copytree(folder, home / folder.name)
    expected = json.loads((folder / "expected.json").read_text())
    run = training.get_run(folder.name)

    def kept(old, new):
        if isinstance(old, dict):
            return all(kept(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(kept, old, new))
        return old == new

    assert kept(expected["run"], run.model_dump(mode="json"))
    assert kept(expected["episodes"], [each.model_dump(mode="json") for each in training.episodes(run.id)])
    assert training.compare(f"{run.id}:before", run.id).delta == run.report.delta
    assert all(training.export(run.id, kind, tmp_path) for kind in ("report", "jsonl", "csv", "spec"))
