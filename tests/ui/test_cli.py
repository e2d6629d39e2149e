"""The installed `envlab` command."""

import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from PIL import Image

import training
from envs.core.ports import free_port
from tests.servers.handwritten import socket
from tests.servers.running import has_logged, until
from tests.ui.hostile import HOSTILE, hostile_run
from training.spec.settings import read_toml

ENVLAB = Path(sys.executable).with_name("envlab")


def test_smollm2_really_improves_on_a_server_that_it_knows_only_by_url(envlab, serve):
    url = serve(socket(turns=1)).url
    run = envlab("train", "--env", url, "--json", settings={"train.steps": 7, "check.search": "off"}).json
    report, steps = run["report"], run["steps"]
    assert (run["status"], report["verdict"], report["paired"], report["beats_blind"]) == (
        "done",
        "improved",
        True,
        True,
    )
    assert report["delta"]["low"] > 0 and report["delta"]["mean"] >= 0.3
    assert [step["step"] for step in steps] == list(range(1, 8))
    assert all(step["valid_rate"] == 1 and step["logprob_gap"] < 1e-3 and step["seconds"] > 0 for step in steps)
    assert run["diagnoses"] == []


def test_ctrl_c_stops_at_a_checkpoint_and_resume_finishes_from_any_folder(envlab, serve, tiny, tmp_path):
    for name in ("training", "envs", "ui"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise RuntimeError('This is the user\\'s own package.')")
    slow = {"on": True}
    url = serve(socket(fault=lambda *_: "late" if slow["on"] and has_logged(1) else None)).url
    (tmp_path / "spec.toml").write_text(f'[env]\nsource = "{url}"\n[model]\nname = "{tiny}"\n[train]\nsteps = 99\n')
    sets = ["--set", "train.steps=8", "--set", "eval.episodes=4", "--set", "train.tasks_per_step=1"]
    sets += ["--set", "check.search=off"]
    process = subprocess.Popen(
        [ENVLAB, "train", "spec.toml", *sets, "--json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job would inherit it ignored.
    )
    until(lambda: any(run.steps for run in training.list_runs()) or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    stopped = json.loads(output)
    assert (stopped["status"], process.returncode) == ("stopped", 1) and f"envlab resume {stopped['id']}" in errors
    slow["on"] = False
    assert len(envlab("resume", stopped["id"], "--json", cwd=tmp_path).json["steps"]) == 8
    episodes = envlab("episodes", stopped["id"], "--json").json
    assert {episode["phase"] for episode in episodes} == {"check", "baseline", "before", "train", "after"}
    assert {"observation", "completion", "action", "reward"} <= set(episodes[-1]["turns"][0])


def test_a_detached_run_is_listed_and_can_be_stopped(envlab, tiny):
    run = envlab("train", "--detach", "--json", settings={"model.name": tiny}).json
    assert run["status"] in ("queued", "running") and run["pid"]
    assert [each["id"] for each in envlab("runs", "--json").json] == [run["id"]]
    assert envlab("stop", run["id"], "--json").json["status"] == "stopped"
    assert "stopped" in envlab("show", run["id"]).stdout


def test_policies_are_evaluated_and_compared_on_the_same_tasks_whatever_the_seed(envlab):
    blind, oracle = (
        envlab("eval", "--env", "triage", "--policy", policy, "--json", settings={"seed": seed}).json
        for seed, policy in enumerate(("blind", "oracle"))
    )
    assert blind["report"]["after"]["mean"] <= 0.4 and oracle["report"]["after"]["mean"] == 1
    report = envlab("compare", blind["id"], oracle["id"], "--json").json
    assert (report["verdict"], report["paired"], report["n"], report["differences"]) == (
        "improved",
        True,
        48,
        {"seed": [0, 1]},
    )
    assert envlab("compare", oracle["id"], blind["id"]).stdout.startswith("Worse")


def test_serve_gives_a_server_that_passes_the_check(envlab):
    port = free_port()
    process = subprocess.Popen([ENVLAB, "serve", "triage", "--port", str(port)], stderr=subprocess.PIPE, text=True)
    try:
        assert any("Uvicorn running" in line for line in process.stderr)
        assert httpx.get(f"http://127.0.0.1:{port}/health").is_success
        health = envlab("check", f"0.0.0.0:{port}/docs", "--json", settings={"check.search": "off"}).json
    finally:
        process.kill()
        process.wait()
    assert (health["dialect"], health["trainable"], health["sound"]) == ("websocket", True, True)
    assert envlab("check", f"localhost:{port}", "--json", status=1).json["trainable"] is False


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("train --env trage", 1, "Did you mean `triage`"),
        ("train --env localhost:{port}", 1, "Nothing answers"),
        ("train --set train.stesp=3", 1, "Did you mean `train.steps`"),
        ("train --set train.steps", 1, "needs a value"),
        ("train --set model.name=./no/such/model", 1, "neither a folder nor a Hub id"),
        ("train --set model.name=nobody/no-such-model", 1, "Cannot find the model"),
        ("train missing.toml", 1, "Cannot read the spec"),
        ("eval --env localhost:{port} --policy oracle", 1, "has no oracle"),
        ("show nothing", 1, "There is no run"),
        ("export example --as pdf", 1, "The formats are"),
        ("train --stpes 3", 2, "No such option"),
    ],
)
def test_bad_input_is_a_plain_message_and_makes_no_run(envlab, monkeypatch, arguments, status, words):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = envlab(*arguments.format(port=free_port()).split(), "--json", status=status)
    assert words in result.stderr and words in result.json["error"]
    assert training.list_runs() == []


@pytest.mark.parametrize(
    ("module", "light"), [("ui.cli", "torch gradio openenv"), ("ui.dashboard", "torch transformers openenv")]
)
def test_nothing_heavy_loads_at_start(module, light):
    script = f"import sys, {module}; print([name for name in {light.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_run_exports_as_pictures_lines_and_a_spec(envlab, tmp_path):
    paths = {
        kind: envlab("export", "example", "--as", kind, "--out", tmp_path).stdout.split()
        for kind in ("png", "jsonl", "spec")
    }
    assert [Path(path).name for path in paths["png"]] == ["reward.png", "loss.png"]
    assert all(Image.open(path).size == (1200, 675) for path in paths["png"])
    lines = Path(paths["jsonl"][0]).read_text().splitlines()
    assert [json.loads(line)["score"] for line in lines] == [episode.score for episode in training.episodes("example")]
    assert training.make_spec(read_toml(Path(paths["spec"][0]))) == training.get_run("example").spec


def test_a_spreadsheet_gets_no_formula_and_keeps_negative_numbers(home):
    episodes, steps = (
        list(csv.DictReader(path.open(newline=""))) for path in training.export(hostile_run(home), "csv")
    )
    assert (episodes[0]["completion"], episodes[0]["score"], len(steps)) == (f"'{HOSTILE}", "-1.0", 2)
    assert not any(cell.startswith(("=", "+", "@")) for row in episodes + steps for cell in row.values())
