"""The real engine, wherever it is installed. docs/vllm.md says how to run these on a CPU."""

import importlib.util
import json
import os
import sys

import httpx
import pytest
import torch

import training
from tests.models import random_model
from tests.servers.handwritten import socket
from tests.trainers import largest_log_prob_gap, sampled_request
from tests.training.test_trainer import WITH_TEXT
from training.models.loading import load_model
from training.pipeline import launch
from training.pipeline.replica import load_replica
from training.sampling.vllm_check import require_sync
from training.spec.run_spec import ModelSpec
from training.store.home import open_run

pytestmark = [pytest.mark.vllm, pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="It needs vLLM.")]

SERVER = os.environ.get("ENVLAB_TEST_VLLM_SERVER")
MAX_GAP = 0.25 if torch.cuda.is_available() else 0.02


@pytest.fixture
def train(serve, tokenizer, tmp_path, monkeypatch):
    """A whole run, in a worker and child processes of its own."""
    monkeypatch.delitem(sys.modules, "vllm", raising=False)  # An earlier run in this process may have hidden it.
    folder = tmp_path / "model"
    random_model(hidden_size=128, head_dim=64, num_attention_heads=2, initializer_range=0.05).save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def run(settings, is_quantised=False):
        if is_quantised:
            load_model(ModelSpec(name=str(folder), precision="4bit")).save_pretrained(folder)
        small = {
            "env.source": serve(socket(pay=lambda quiz, action, right: float(action["kind"] == "fruit"))).url,
            "env.action_schema": WITH_TEXT,
            "actions.string_tokens": 4,
            "model.name": str(folder),
            "train.backend": "vllm",
            "train.credit": "episode",
            "train.tasks_per_step": 2,
            "train.learning_rate": 0.01,
            "eval.episodes": 8,
            "check.search": "off",
        }
        ended = launch.wait(training.train(training.make_spec(small, settings)).id)
        log = open_run(ended.id).log_path.read_text()
        assert ended.status == "done" and "vLLM follows the trainer" in log, log
        assert all(step.valid_rate == 1 for step in ended.steps)
        # At this rate, weights that were a step old would be far off.
        assert max(step.logprob_gap for step in ended.steps) < MAX_GAP
        return ended

    return run


def test_a_4_bit_checkpoint_learns_with_the_weights_of_each_step(train):
    run = train({"train.steps": 8, "train.group_size": 8}, is_quantised=True)
    assert run.steps[-1].reward > run.steps[0].reward
    assert {len(episode.turns) for episode in training.episodes(run.id, "train")} == {2}


def test_a_thinking_model_is_trained_and_evaluated(train):
    run = train({"train.steps": 3, "train.group_size": 4, "actions.think_tokens": 8, "eval.backend": "vllm"})
    for phase in ("before", "train", "after"):
        assert all(turn.thinking for episode in training.episodes(run.id, phase) for turn in episode.turns)


@pytest.mark.skipif(not SERVER, reason="Set ENVLAB_TEST_VLLM_SERVER to the URL of a server that takes weights.")
def test_a_server_samples_as_the_trainer_scores(tmp_path, monkeypatch):
    """Without a GPU, TRL cannot send weights. Its transfer is then left out, which the check has to notice."""
    from trl.generation.vllm_client import VLLMClient

    if not torch.cuda.is_available():
        for name in ("init_communicator", "update_named_params"):
            monkeypatch.setattr(VLLMClient, name, lambda *_, **__: None)
    name = httpx.get(f"{SERVER}/v1/models", trust_env=False).json()["data"][0]["root"]
    replica = load_replica(training.make_spec({"model.name": name, "vllm.server_url": SERVER}), None, None, tmp_path)

    text_first = WITH_TEXT | {"properties": dict(reversed(WITH_TEXT["properties"].items()))}
    requests = [sampled_request(schema, seed, 8) for seed, schema in enumerate([WITH_TEXT, text_first, None] * 2)]
    completions = replica.sampler.sample(requests, 0.8)
    assert largest_log_prob_gap(replica.model, requests, completions, 0.8) < MAX_GAP
    for request, completion in zip(requests, completions, strict=True):
        if request.schema:
            assert set(json.loads(replica.model.tokenizer.decode(completion.ids))) == {"kind", "why"}

    if torch.cuda.is_available():
        require_sync(replica.model, replica.sampler.client)
    else:
        with pytest.raises(training.EnvlabError, match="does not follow the weights"):
            require_sync(replica.model, replica.sampler.client)
