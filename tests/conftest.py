import gc
import json
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path

import psutil
import pytest

import training
from envs.health.exploits import trials
from envs.sources.connect import connect
from tests.servers.hub import Hub
from tests.servers.running import Running
from training import make_spec
from training.evaluation import held_out
from training.pipeline import launch, phases, worker
from training.pipeline.processes import GC_THRESHOLD
from training.spec.run_spec import ModelSpec
from training.store.home import open_run, stores

gc.set_threshold(*GC_THRESHOLD)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has runs of its own, and leaves no worker behind."""
    monkeypatch.setenv("ENVLAB_HOME", str(tmp_path / "runs"))
    yield tmp_path / "runs"
    folders = {str(store.folder) for store in stores()}
    for process in psutil.process_iter(["cmdline"]):
        command = process.info["cmdline"]
        if command and command[-1] in folders:
            process.kill()


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """Most checks in the tests are about something else than exploits."""
    monkeypatch.setitem(trials.BUDGETS, "quick", trials.Budget(requests=800, seconds=600))


@pytest.fixture
def serve():
    """Serves an app on a free port until the test ends."""
    servers = []

    def start(app, **options):
        servers.append(Running(app, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def hub(serve, monkeypatch, tmp_path):
    """A local stand-in for the Hugging Face Hub, which the real client talks to."""
    fake = Hub().serve(serve, monkeypatch, tmp_path)
    yield fake
    fake.close()


@pytest.fixture
def connected(serve):
    """Connects to an app, or to a source, with dotted settings."""
    with ExitStack() as stack:

        def open_environment(target, settings=None, **options):
            source = target if isinstance(target, str) else serve(target).url
            spec = make_spec({"env.source": source}, settings or {})
            return stack.enter_context(connect(spec, "a test", **options))

        yield open_environment


@pytest.fixture(scope="session")
def tokenizer():
    from training.models.loading import load_tokenizer

    return load_tokenizer(ModelSpec())


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, tokenizer):
    """The folder of a small random model with SmolLM2's tokenizer, stored in 16 bits as real ones are."""
    from tests.models import random_model

    folder = tmp_path_factory.mktemp("tiny")
    random_model().bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def quick(tiny, monkeypatch):
    """Whole runs of a tiny model, with the worker in this process, where the libraries are loaded already.

    `quick(source, settings)` trains and returns the ended run. `quick.evaluate` evaluates a scripted policy, and
    `quick.spawn` is the real `launch.spawn`.
    """

    def work_in_this_process(store):
        launch.mark_queued(store)
        with store.log_path.open("a") as log, redirect_stdout(log), redirect_stderr(log):
            worker.main(str(store.folder))

    def run(source, settings=None, status="done"):
        small = {
            "model.name": tiny,
            "train.steps": 2,
            "train.tasks_per_step": 2,
            "train.group_size": 4,
            "eval.episodes": 8,
            "check.search": "off",
        }
        ended = training.train(make_spec({"env.source": source}, small, settings or {}))
        assert ended.status == status, open_run(ended.id).log_tail()
        return ended

    def evaluate(policy, source, settings=None):
        """A real evaluation, in which `policy` plays in the place of a model."""
        with monkeypatch.context() as patch:
            patch.setattr(phases, "make_policy", lambda *_: policy)
            return training.evaluate("random", {"env.source": source, "eval.episodes": 24}, settings or {})

    run.evaluate = evaluate
    run.spawn = launch.spawn
    gc.freeze()  # A run collects garbage between its phases, and need not search the libraries for it.
    monkeypatch.setattr(launch, "spawn", work_in_this_process)
    monkeypatch.setattr(worker.signal, "signal", lambda *_: None)
    for budget in ("BLIND_REQUESTS", "BLIND_REQUESTS_IN_PROCESS"):
        monkeypatch.setattr(held_out, budget, 200)
    return run


@pytest.fixture
def envlab():
    """Runs the installed command. With --json, `.json` is its whole standard output, parsed."""

    def run(*arguments, settings=None, status=0, **options):
        command = [Path(sys.executable).with_name("envlab"), *map(str, arguments)]
        for key, value in (settings or {}).items():
            command += ["--set", f"{key}={value}"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
        assert result.returncode == status, result.stdout[-2000:] + result.stderr[-2000:]
        assert "Traceback" not in result.stderr
        if "--json" in arguments:
            lines = [json.loads(line) for line in result.stdout.splitlines()]
            if arguments[0] == "episodes" and status == 0:
                result.json = lines
            else:
                result.json = lines[0] if len(lines) == 1 else None
        return result

    return run
