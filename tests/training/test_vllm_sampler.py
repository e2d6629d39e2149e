"""`VllmSampler` against a stand-in engine: batches, budgets, seeds and log-probabilities."""

import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest
from accelerate import Accelerator
from trl import GRPOConfig

from envs.core.spec import ActionSpec
from envs.schema.normalise import normalise
from tests import stand_in_vllm
from tests.models import local_policy, random_model
from tests.policies import play_held_out
from tests.servers.handwritten import socket
from tests.trainers import largest_log_prob_gap, sampled_request, server_generation
from tests.training.test_trainer import WITH_TEXT
from training import make_spec
from training.models.loading import load_trainable
from training.prompts.grammar import Grammars
from training.sampling import vllm_engine, vllm_replies
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Request
from training.sampling.vllm_client import VllmClient
from training.sampling.vllm_sampler import VllmSampler


def schema_of(**properties):
    return normalise({"properties": properties, "required": list(properties)})[0]


@pytest.fixture
def start(tiny, tokenizer, monkeypatch):
    """Returns the model, its sampler, and the engine behind that."""
    engines = stand_in_vllm.install(monkeypatch, tokenizer)

    def started(settings=None):
        spec = make_spec({"model.name": tiny}, settings or {})
        model = LocalModel(load_trainable(spec.model, 0, None, store_in_16_bits=False), tokenizer, spec)
        config = GRPOConfig(use_cpu=True, bf16=False)
        with mock.patch.dict(os.environ):
            client = vllm_engine.start_vllm(model, spec, config, Accelerator(cpu=True))
        return model, VllmSampler(client, model.grammars), engines[-1]

    return started


def test_turns_with_different_schemas_go_in_one_batch_and_repeat_with_their_seeds(start):
    model, sampler, engine = start()
    schemas = [schema_of(move={"enum": [f"a{number}", "b", "c"]}) for number in range(3)] + [None]
    requests = [sampled_request(schema, seed, max_tokens=8) for seed, schema in enumerate(schemas)]
    completions = sampler.sample(requests, 0.7)
    assert [len(batch) for batch in engine.batches] == [4]
    for number, completion in enumerate(completions[:3]):
        assert json.loads(model.tokenizer.decode(completion.ids))["move"] in (f"a{number}", "b", "c")
    assert largest_log_prob_gap(model, requests, completions, 0.7) < 1e-4

    same, other = sampler.sample([sampled_request(None, seed, max_tokens=8) for seed in (3, 4)], 0.7)
    assert same.ids == completions[3].ids != other.ids


def test_forced_tokens_use_no_budget(start, monkeypatch):
    monkeypatch.setattr(vllm_replies, "SCHEMA_CHARS_PER_FORCED_TOKEN", 1000)  # The first try has too little room.
    model, sampler, engine = start()
    request = Request([5, 6], schema_of(note={"const": "a b c " * 6}, is_it_so={"type": "boolean"}), max_tokens=2)
    [completion] = sampler.sample([request], 0)
    [local] = LocalSampler(model).sample([request], 0)
    assert not (completion.cut_off or completion.closed_by_budget or local.closed_by_budget)
    assert json.loads(model.tokenizer.decode(completion.ids))["note"] == "a b c " * 6
    assert len(engine.batches) > 1


def test_a_reply_that_uses_up_its_budget_is_closed_and_still_makes_its_choices(start):
    model, sampler, _ = start()
    request = sampled_request(schema_of(why={"type": "string"}, kind={"enum": ["fruit", "tool"]}), 0, max_tokens=4)
    [completion] = sampler.sample([request], 1.0)
    assert (completion.cut_off, completion.closed_by_budget) == (False, True)
    assert json.loads(model.tokenizer.decode(completion.ids))["kind"] in ("fruit", "tool")
    assert 1 <= sum(not choice.allowed.ids for choice in completion.choices) <= 4
    assert len(completion.choices[-1].allowed.ids) == 2
    assert largest_log_prob_gap(model, [request], [completion], 1.0) < 1e-4


def test_a_reply_is_cut_off_at_the_end_of_the_context(start):
    _, sampler, _ = start({"vllm.context_length": 32})
    requests = [Request([5] * length, schema_of(why={"type": "string"})) for length in (29, 32)]
    assert [(len(each.ids), each.cut_off) for each in sampler.sample(requests, 0)] == [(3, True), (0, True)]


def test_the_engine_loads_the_files_of_the_trainers_revision(start, tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(vllm_engine, "model_folder", lambda spec: asked.append(spec.revision) or f"{tiny}/.")
    _, _, engine = start({"model.revision": "v2"})
    assert (asked, engine.options["model"]) == (["v2"], f"{tiny}/.")
    assert engine.options["max_model_len"] == 2048, "vLLM refuses more than the model's positions."


@pytest.mark.parametrize(("user_id", "is_closed"), [("a" * 128, True), ("a", False)], ids=["full", "short"])
def test_each_string_has_its_own_bound(tokenizer, user_id, is_closed):
    schema, _ = normalise({"properties": {"user_id": {"type": "string"}, "code": {"type": "string"}}})
    ids = tokenizer(json.dumps({"user_id": user_id, "code": "x = 1; " * 30}))["input_ids"]
    client = SimpleNamespace(
        max_length=4096,
        any_process=bool,
        generate=lambda prompts: [SimpleNamespace(ids=ids, log_probs=[-1.0] * len(ids))],
    )
    sampler = VllmSampler(client, Grammars(tokenizer, len(tokenizer), ActionSpec()))
    [completion] = sampler.sample([Request([1], schema)], 1.0)
    assert (completion.cut_off, completion.closed_by_budget) == (False, is_closed)


def test_through_a_server_no_rollout_continues_anothers_history(connected, tokenizer):
    """The stand-in answers as TRL's client does, with the prompt's code word."""

    def generate(prompts, **options):
        words = [tokenizer.decode(ids).rpartition("code: ")[2].split("<")[0] for ids in prompts]
        replies = [tokenizer(f'{{"kind": "fruit", "why": "{word}"}}<|im_end|>')["input_ids"] for word in words]
        return {"prompt_ids": prompts, "completion_ids": replies, "logprobs": [[[-1.0]] * len(ids) for ids in replies]}

    app = socket(turns=3, show=lambda quiz: {"code": f"w{quiz.seed}t{quiz.turn}"})
    environment = connected(app, {"env.action_schema": WITH_TEXT})
    policy = local_policy(random_model(), tokenizer, environment, 1.0)
    policy.sampler = VllmSampler(VllmClient(server_generation(generate), 2048), policy.model.grammars)
    turns = [turn for episode in play_held_out(environment, policy, 8) for turn in episode.turns]
    assert len(turns) == 24 and all(turn.action["why"] == turn.observation["code"] for turn in turns)
