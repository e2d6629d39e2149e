"""The command for a first GPU, rehearsed on the CPU at a tiny shape."""

import json
import sys
import time
from functools import partial

import psutil
import pytest
import torch

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import checks
from benchmarks.gpu.results import Report, Result, append_result
from benchmarks.gpu.setup import Setup, find_shape
from benchmarks.gpu.supervisor import Job, run_jobs
from tests.servers.running import until
from training.models import loading
from training.models.prefix_tree import PrefixTree
from training.spec.presets import PRESETS
from training.spec.run_spec import ModelSpec

SMALL = ["train.tasks_per_step=1", "train.group_size=2", "train.cache_gigabytes=0.0002"]


def run_check(name, setup):
    """In this process, where the libraries are loaded already."""
    checks.run_check(name, setup, partial(append_result, setup.scratch / f"{name}.jsonl"))
    return setup.results_of(name)


def statuses(results):
    return [result.status for result in results]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    setup = Setup(device="cpu", shape=find_shape("tiny"), assignments=SMALL, scratch=tmp_path_factory.mktemp("gpu"))
    assert statuses(run_check("model", setup)) == ["measured", "measured"]
    return setup


@pytest.fixture
def setup(written, tmp_path):
    (tmp_path / "model").symlink_to(written.model_folder)
    return written.model_copy(update={"scratch": tmp_path})


@pytest.mark.parametrize("name", ["gradient", "gradient-4bit"])
def test_the_gradient_in_bf16_is_within_its_rounding_and_the_planted_fault_is_not(setup, monkeypatch, name):
    monkeypatch.setattr(loading, "_compute_dtype", lambda spec: torch.bfloat16)  # as on a GPU, also with 4 bits
    results = run_check(name, setup)
    assert statuses(results) == ["passed"] * 5, results
    *_, update, fault = results
    assert 0.001 < update.figures["noise"] < 0.05
    assert fault.figures["error"] > 5 * fault.figures["tolerance"]


def test_a_fault_that_shows_only_in_longer_sequences_fails_the_gradient_check(setup, monkeypatch):
    attention_mask = PrefixTree.attention_mask

    def loses_the_first_key(tree, nodes, keys):
        mask = attention_mask(tree, nodes, keys)
        mask[mask.sum(-1) > 8, 0] = False
        return mask

    monkeypatch.setattr(PrefixTree, "attention_mask", loses_the_first_key)
    assert statuses(run_check("gradient", setup))[:4] == ["passed", "failed", "failed", "failed"]


def test_envlab_is_timed_both_ways_against_the_quicker_of_stock_trls(setup):
    stock = run_check("stock", setup)
    kernels, *ours = run_check("speed", setup)
    assert kernels.status == "passed" and statuses(stock + ours) == ["measured"] * 8
    assert [result.name for result in ours] == [result.name for result in stock]
    quickest = max(result.figures["update"] for result in stock if result.name.startswith("free text"))
    assert ours[0].figures["update_ratio"] == ours[0].figures["update"] / quickest


def test_the_peak_is_judged_by_the_estimate(setup, monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.peak_memory.peak_resident_bytes", lambda: 2**40)  # This process's is no guide.
    [result] = run_check("memory", setup)
    assert (result.name, result.status) == ("2 contexts of 252 tokens", "failed")
    assert 0 < result.figures["estimate"] < result.figures["peak"]


def test_a_whole_run_trains_the_random_model(setup, quick):
    assert statuses(run_check("run", setup)) == ["passed"]


def test_a_check_for_cuda_fails_on_a_cpu(setup, monkeypatch):
    monkeypatch.setattr(loading, "uses_gpu", lambda: False)
    [result] = run_check("gradient", setup.model_copy(update={"device": "cuda"}))
    assert result.status == "failed" and "would compute on cpu" in result.summary


def test_each_presets_shape_is_kept():
    for settings in PRESETS.values():
        assert json.loads(find_shape(settings.get("model.name", ModelSpec().name)).read_text())["hidden_size"] > 500


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no GPU"),
        (["--cpu", "--shape", "Qwen/Unknown"], "Qwen3-8B"),
        (["--cpu", "--set", "train.stepz=1"], "train.steps"),
        (["--cpu", "--seconds", "0"], "at least 1"),
        (["--cpu", "--out", f"{__file__}/out"], "Cannot write"),
    ],
)
def test_the_command_says_why_it_cannot_start(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(command, "local_gpu", lambda: None)
    assert command.main(arguments) == 2
    assert message in capsys.readouterr().err


def job(name, then="", **options):
    """One that reports a result, and then runs some Python."""
    line = json.dumps({"name": "early", "status": "passed", "summary": "a | b", "check": name, "device": "cuda"})
    code = f"import os, subprocess, sys, time\nprint({line!r}, file=open(sys.argv[1], 'a'), flush=True)\n{then}"
    return Job(name, [sys.executable, "-S", "-c", code], **options)


def supervised(jobs, folder, seconds):
    report = Report(folder / "report.json", {})
    run_jobs(jobs, time.monotonic() + seconds, folder, folder / "log", report)
    report.finish()
    return json.loads(report.path.read_text())


def test_a_check_that_dies_or_hangs_loses_no_result_and_leaves_no_process(tmp_path):
    pid = tmp_path / "pid"
    detach = "subprocess.Popen(['sleep', '60'], start_new_session=True).pid"
    jobs = [
        job("killed", "os.kill(os.getpid(), 9)"),
        job("hangs", f"print({detach}, file=open({str(pid)!r}, 'w'), flush=True); time.sleep(60)"),
        job("exits", "sys.exit(3)", weight=20),
        job("fine", weight=20),
    ]
    report = supervised(jobs, tmp_path, seconds=30)
    assert report["verdict"] == "Failed: killed, hangs, exits." and not report["cuda_passed"]
    assert [each["check"] for each in report["results"] if each["status"] == "passed"] == [each.check for each in jobs]
    assert report["seconds"]["hangs"] < 10
    orphan = int(pid.read_text())
    until(
        lambda: all(each.pid != orphan or each.info["status"] == "zombie" for each in psutil.process_iter(["status"]))
    )


def test_nothing_runs_once_the_weights_have_failed(tmp_path):
    report = supervised([job("model", "sys.exit(1)", is_needed=True), job("speed")], tmp_path, seconds=30)
    assert report["results"][-1]["summary"] == "Not run, since model failed."


@pytest.mark.parametrize(
    ("device", "status", "left_out", "verdict"),
    [
        ("cuda", "passed", [], "CUDA passed."),
        ("cuda", "skipped", [], "CUDA passed. Skipped: vllm."),
        ("cuda", "passed", ["speed"], "Nothing failed. Not asked for: speed."),
        ("cuda", "failed", [], "Failed: vllm."),
        ("cpu", "passed", [], "Nothing failed. This ran on a CPU, and says nothing about CUDA."),
    ],
)
def test_only_a_whole_run_on_a_gpu_says_that_cuda_passed(tmp_path, device, status, left_out, verdict):
    report = Report(tmp_path / "report.json", {}, left_out)
    report.add(Result("a sync", status, "", {"gap": float("nan")}, "vllm", device))
    early = json.loads(report.path.read_text())
    assert not early["cuda_passed"] and early["results"][0]["figures"] == {"gap": None}
    report.finish()
    final = json.loads(report.path.read_text())
    assert (final["verdict"], final["cuda_passed"]) == (verdict, verdict.startswith("CUDA passed"))
