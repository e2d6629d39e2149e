"""Presets, memory, precision, and several processes."""

import dataclasses
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import training
from envs.core.ports import free_port
from tests.servers.handwritten import socket
from tests.servers.running import has_logged, until
from training.hub import distribution
from training.learning.log_probs import Scorer
from training.models import memory
from training.models.loading import load_model
from training.spec import presets, trl_options
from training.spec.gpus import Gpu
from training.spec.run_spec import ModelSpec
from training.spec.settings import SETTINGS, command
from training.store.home import open_run

GB = 2**30


@pytest.mark.parametrize(
    ("gigabytes", "model", "precision"),
    [(0, "SmolLM2-135M", "auto"), (15, "Qwen3-4B", "4bit"), (22, "Qwen3-4B", "auto"), (79, "Qwen3-8B", "auto")],
)
def test_the_preset_follows_the_hardware_and_yields_to_the_user(monkeypatch, gigabytes, model, precision):
    monkeypatch.setattr(presets, "local_gpu", lambda: Gpu("a card", gigabytes * GB, True) if gigabytes else None)
    spec = training.make_spec({})
    assert model in spec.model.name and spec.model.precision == precision
    assert command(spec) == "envlab train --env triage"
    assert training.make_spec({"model.name": "mine"}).model.name == "mine"
    assert "SmolLM2" in training.make_spec({"preset": "cpu"}).model.name
    assert "Qwen3-8B" in training.make_spec({"job.flavor": "a100-large"}).model.name


def test_a_model_that_cannot_fit_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    shape = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_attention_heads": 32}
    (tmp_path / "config.json").write_text(
        json.dumps(shape | {"num_key_value_heads": 8, "vocab_size": 151936, "tie_word_embeddings": False})
    )
    monkeypatch.setattr("training.models.backend.local_gpu", lambda: Gpu("a card", 15 * GB, has_bf16=True))
    settings = {"model.name": str(tmp_path), "train.backend": "transformers"}
    with pytest.raises(training.EnvlabError, match=r"needs about 1[789]\.\d GB of the 15 GB of the GPU.*4bit"):
        training.train(training.make_spec(settings))
    in_4_bits = training.make_spec(settings, {"model.precision": "4bit"})
    memory.require_room(in_4_bits)
    assert 6 * GB < memory.estimate(in_4_bits).needed < 15 * GB


def test_a_cpu_needs_half_the_room_for_weights_stored_in_16_bits(tmp_path):
    shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "num_attention_heads": 32}
    needed = {}
    for dtype in ("float32", "bfloat16"):
        (tmp_path / "config.json").write_text(json.dumps(shape | {"vocab_size": 49152, "dtype": dtype}))
        needed[dtype] = memory.estimate(training.make_spec({"model.name": str(tmp_path)})).needed
    assert needed["float32"] - needed["bfloat16"] == pytest.approx(2 * 1.71e9, rel=0.01)


def test_out_of_memory_keeps_the_last_step_and_a_resume_takes_a_smaller_batch(quick, serve, monkeypatch):
    forward = Scorer.forward
    batch_sizes = []

    def failing_at_the_third_call(scorer, rows, activations=None):
        batch_sizes.append(len(rows))
        if len(batch_sizes) == 3:
            torch.empty(2**60, dtype=torch.uint8)
        return forward(scorer, rows, activations)

    monkeypatch.setattr(Scorer, "forward", failing_at_the_third_call)
    run = quick(serve(socket()).url, {"train.steps": 4}, "failed")
    assert "Out of memory" in run.error and "`train.batch_tokens`" in run.error
    assert open_run(run.id).checkpoint_steps() == [2]
    with pytest.raises(training.EnvlabError, match="cannot change in a resume"):
        training.resume(run.id, {"seed": 5})
    resumed = training.resume(run.id, {"train.batch_tokens": 50})
    assert (resumed.status, len(resumed.steps)) == ("done", 4)
    assert batch_sizes[-1] < batch_sizes[0]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (torch.OutOfMemoryError("Whatever its words."), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (ValueError("Free memory on device (1.0/80.0 GiB) on startup is less than desired."), True),
        (RuntimeError("The shapes do not match."), False),
        (training.EnvlabError("The server says that it is out of memory."), False),
    ],
    ids=repr,
)
def test_running_out_of_memory_is_told_from_other_errors(error, expected):
    assert memory.is_out_of_memory(error) == expected


@pytest.mark.parametrize("kind", ["bf16", "4bit", "quantised already"])
def test_a_run_in_lower_precision_trains_its_adapter(quick, serve, tiny, tokenizer, tmp_path, kind, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    settings = {"model.precision": kind, "model.gradient_checkpointing": True}
    if kind == "quantised already":
        load_model(ModelSpec(name=tiny, precision="4bit")).save_pretrained(tmp_path / "small")
        tokenizer.save_pretrained(tmp_path / "small")
        settings = {"model.name": str(tmp_path / "small")}
    run = quick(serve(socket()).url, settings)
    assert all(step.valid_rate == 1 and step.logprob_gap < 0.1 for step in run.steps)
    model = load_model(run.spec.model, open_run(run.id).adapter)
    assert (torch.bfloat16 if kind == "bf16" else torch.uint8) in {weight.dtype for weight in model.parameters()}
    assert any(weight.abs().max() > 0 for name, weight in model.named_parameters() if "lora_B" in name)


def test_the_options_that_envlab_knows_are_trls():
    from trl import GRPOConfig

    known = {field.name for field in dataclasses.fields(GRPOConfig)}
    assert {*trl_options.PASSED, *trl_options.IGNORED} - known == set()
    assert set(trl_options.OWNED.values()) <= set(SETTINGS)
    for name, words in (("top_p", "would ignore"), ("betta", "Did you mean beta"), ("num_generations", "group_size")):
        with pytest.raises(training.EnvlabError, match=words):
            training.make_spec({f"train.options.{name}": 1})


def test_jobs_and_spaces_install_the_packages_extras():
    project = tomllib.loads((distribution.PACKAGES / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["gpu"] == distribution.GPU_REQUIREMENTS


@pytest.fixture
def config(tmp_path):
    """Writes Accelerate's config for two CPU processes, and returns its path."""

    def write(**more):
        path = tmp_path / f"accelerate{more.get('machine_rank', '')}.yaml"
        path.write_text(json.dumps({"distributed_type": "MULTI_CPU", "num_processes": 2, **more}))
        return str(path)

    return write


def test_two_processes_learn_what_one_does_through_a_stop_and_a_second_machine(serve, tiny, config, quick, monkeypatch):
    held = {"at": 3}

    def fault(count, message, game):
        return "late" if held["at"] and has_logged(held["at"]) else None

    app = socket(sessions=4, fault=fault, pay=lambda quiz, action, right: float(action["kind"] == "fruit"))
    settings = {
        "env.source": serve(app).url,
        "model.name": tiny,
        "train.steps": 10,
        "train.tasks_per_step": 2,
        "train.group_size": 4,
        "train.learning_rate": 0.01,
        "train.batch_tokens": 40,
        "train.exploration": 0.01,
        "train.replace_tied": 1,
        "eval.episodes": 8,
        "check.search": "off",
    }
    with monkeypatch.context() as detached:
        detached.setattr(training.pipeline.launch, "spawn", quick.spawn)
        run = training.train(training.make_spec(settings, {"train.accelerate_config": config()}))

        def has_three_steps_or_failed():
            latest = training.get_run(run.id)
            return len(latest.steps) >= 3 or latest.status == "failed"

        until(has_three_steps_or_failed, 300)
        processes = psutil.Process(training.get_run(run.id).pid).children(recursive=True)
        assert training.wait(training.stop(run.id).id).status == "stopped", open_run(run.id).log_tail()
        assert len(processes) >= 3 and not psutil.wait_procs(processes, 10)[1]

        held["at"] = None
        two_machines = {"num_machines": 2, "main_process_ip": "127.0.0.1", "main_process_port": free_port()}
        config(**two_machines)
        second_config = config(**two_machines, machine_rank=1)
        other = subprocess.Popen([Path(sys.executable).with_name("envlab"), "join", second_config])
        run = training.wait(training.resume(run.id).id)
        assert (run.status, other.wait(60)) == ("done", 0), open_run(run.id).log_tail()
    assert re.search(r"digests (\w+), \1\.", open_run(run.id).log_path.read_text())
    assert [step.step for step in run.steps] == list(range(1, 11)) and app.state.most_open <= 4
    assert any(episode.group >= 2 for episode in training.episodes(run.id, "train"))
    assert run.spec.train.credit == "turn" and any(step.targets for step in run.steps)
    assert run.report.after.mean == 2 > run.report.before.mean
    alone = quick(settings["env.source"], settings)
    together, single = (load_file(open_run(each.id).adapter / "adapter_model.safetensors") for each in (run, alone))
    torch.testing.assert_close(together, single, atol=2e-3, rtol=0)


def test_groups_are_never_split_between_processes(config):
    with pytest.raises(training.EnvlabError, match="multiple of the 2 processes"):
        training.train(training.make_spec({"train.accelerate_config": config(), "train.tasks_per_step": 3}))
