"""Runs with vLLM, against stand-ins: the preflight, the trial of a sync, the fallback, and evaluation."""

import json
import re
import subprocess

import pytest
from fastapi import FastAPI

import training
from envs.core.ports import free_port
from tests import stand_in_vllm
from tests.servers.handwritten import socket
from training.models import backend, memory
from training.pipeline import child_training, phases, preflight
from training.sampling import vllm_server
from training.spec.gpus import JOB_CARDS
from training.store.home import open_run, stores
from training.store.monitor import Stopped

SMALL = {
    "env.action_schema": {"properties": {"kind": {"enum": ["animal", "fruit", "vehicle"]}}, "required": ["kind"]},
    "train.credit": "episode",
    "train.group_size": 2,
    "eval.episodes": 2,
}
REASONS = {
    "start": "could not start .*not supported",
    "names": "could not take the model's weights .*no module or parameter",
    "deaf": "does not follow the weights",
}


def stop(run):
    raise Stopped


@pytest.fixture
def quiz(serve):
    return serve(socket(turns=1)).url


@pytest.fixture
def auto_picks_vllm(monkeypatch):
    monkeypatch.setattr(backend, "local_gpu", lambda: JOB_CARDS["l4"])
    for module in (backend, preflight):
        monkeypatch.setattr(module, "installed", lambda package: True)


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"model": "org/other"}, "serves org/other, and not"),
        ({"development": False}, "not run in development mode.*VLLM_SERVER_DEV_MODE=1 vllm serve"),
        ({"weight_transfer_config": None}, "no weight transfer engine.*--weight-transfer-config"),
        ({"model_config": {"logprobs_mode": "raw_logprobs"}}, "log-probabilities"),
        ({"model_config": {"logprobs_mode": "processed_logprobs", "max_model_len": 512}}, "holds 512 tokens"),
        ({"structured_outputs_config": {"backend": "xgrammar"}}, "with xgrammar"),
        ({"health": 503}, "not healthy"),
        ({}, "is ready, but .* no GPU"),
        ("no vLLM", "lists no model"),
        ("down", "does not answer"),
    ],
)
def test_a_server_that_cannot_serve_is_found_before_a_run_is_created(serve, tiny, monkeypatch, server, message):
    monkeypatch.setattr(vllm_server, "local_gpu", lambda: None)
    if server == "down":
        url = f"http://127.0.0.1:{free_port()}"
    else:
        url = serve(FastAPI() if server == "no vLLM" else stand_in_vllm.server(**{"model": tiny} | server)).url
    settings = {"env.source": "triage", "model.name": tiny, "vllm.server_url": f"{url}/v1/"}
    with pytest.raises(training.EnvlabError, match=message):
        training.train(training.make_spec(settings))
    assert not stores()


def test_a_job_asks_the_server_itself_before_anything_else(quick, tiny, monkeypatch):
    settings = {"model.name": tiny, "vllm.server_url": f"http://127.0.0.1:{free_port()}"}
    assert preflight.for_training(training.make_spec({"env.source": "triage", "job.flavor": "l4x1"}, settings))
    monkeypatch.setattr(preflight, "for_training", lambda spec: spec)  # A job starts the worker directly.
    run = quick("triage", settings, status="failed")
    assert "does not answer" in run.error and not open_run(run.id).state().finished


def test_a_server_alone_is_enough_on_a_small_card():
    spec = training.make_spec({"preset": "gpu_16", "vllm.server_url": "http://127.0.0.1:8000"})
    assert backend.uses_vllm(spec) and spec.model.precision == "4bit"


def test_a_4_bit_model_has_vllm_where_a_whole_copy_fits(tmp_path):
    shape = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_attention_heads": 32}
    config = shape | {"num_key_value_heads": 8, "vocab_size": 151936}
    (tmp_path / "config.json").write_text(json.dumps(config))
    spec = training.make_spec({"model.name": str(tmp_path), "model.precision": "4bit"})
    assert backend.uses_vllm(spec, JOB_CARDS["a100"]) and memory.vllm_shortage(spec, JOB_CARDS["a100"]) is None
    assert "vllm.memory_share" in memory.vllm_shortage(spec, JOB_CARDS["l4"])
    memory.require_room(spec, JOB_CARDS["l4"])
    with pytest.raises(training.EnvlabError, match=r"vllm\.memory_share"):
        memory.require_room(backend.with_backend(spec, "vllm"), JOB_CARDS["l4"])

    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "awq"}}))
    assert not backend.uses_vllm(spec, JOB_CARDS["a100"])
    with pytest.raises(training.EnvlabError, match="cannot dequantise"):
        memory.require_room(backend.with_backend(spec, "vllm"), JOB_CARDS["a100"])


@pytest.mark.parametrize("fault", REASONS)
def test_a_run_that_asks_for_vllm_fails_before_its_first_evaluation(quick, quiz, tokenizer, monkeypatch, fault):
    stand_in_vllm.install(monkeypatch, tokenizer, fault)
    run = quick(quiz, SMALL | {"train.backend": "vllm"}, status="failed")
    assert re.search(REASONS[fault] + ".*`train.backend` set to transformers", run.error)
    assert open_run(run.id).state().finished == ["check"]


def test_auto_falls_back_and_says_so(quick, quiz, tokenizer, monkeypatch, auto_picks_vllm):
    stand_in_vllm.install(monkeypatch, tokenizer, "names")
    run = quick(quiz, SMALL | {"train.steps": 1})
    assert run.spec.train.backend == "transformers" and len(run.steps) == 1
    [caution] = [caution for caution in run.report.cautions if "not with vLLM" in caution]
    assert "no module or parameter" in caution


def test_auto_falls_back_when_the_trials_process_crashes(quick, quiz, monkeypatch, auto_picks_vllm):
    monkeypatch.setattr(child_training, "start_processes", lambda *_, **__: subprocess.Popen(["false"]))
    monkeypatch.setattr(phases, "evaluate_baselines", stop)
    run = quick(quiz, SMALL, status="stopped")
    assert run.spec.train.backend == "transformers" and "crashed" in open_run(run.id).state().cautions[0]


def test_all_evaluations_use_one_engine_and_a_comparison_says_when_two_differ(quick, quiz, tokenizer, monkeypatch):
    plain = quick(quiz, SMALL | {"train.steps": 1})
    engines = stand_in_vllm.install(monkeypatch, tokenizer)
    run = quick(quiz, SMALL | {"train.backend": "vllm", "eval.every": 1, "train.learning_rate": 0.05})
    assert run.spec.eval.backend == "vllm"
    assert len(engines) == 4  # the trial, before, training with its evaluation, and after
    assert all(any(params.temperature == 0 for batch in engine.batches for params in batch) for engine in engines[1:])
    assert max(step.logprob_gap for step in run.steps) < 1e-3
    assert "reused from earlier runs" not in open_run(run.id).log_path.read_text()
    assert any("different engines" in caution for caution in training.compare(plain.id, run.id).cautions)

    again = training.evaluate(run.id)
    assert again.status == "done" and len(engines) == 5
    assert not any("different engines" in caution for caution in training.compare(run.id, again.id).cautions)
    played = [[episode.actions for episode in training.episodes(each.id, "after")] for each in (run, again)]
    assert played[0] == played[1]
