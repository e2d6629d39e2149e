"""vLLM is given the fitted budgets, and a string that fills its own is recorded."""

import json
from types import SimpleNamespace

import pytest

from envs.core.spec import ActionSpec
from envs.schema.normalise import normalise
from training.prompts.grammar import Grammars
from training.sampling.sampler import Request
from training.sampling.vllm_sampler import VllmSampler

SCHEMA, _ = normalise({"properties": {"user_id": {"type": "string"}, "code": {"type": "string"}}})


@pytest.mark.parametrize(("user_id", "is_closed"), [("a" * 128, True), ("a", False)], ids=["full", "short"])
def test_each_string_has_its_own_bound(tokenizer, user_id, is_closed):
    ids = tokenizer(json.dumps({"user_id": user_id, "code": "x = 1; " * 30}))["input_ids"]
    generation = SimpleNamespace(generate=lambda prompts, **options: (None, [ids], [[[-1.0]] * len(ids)]))
    sampler = VllmSampler(generation, Grammars(tokenizer, len(tokenizer), ActionSpec()))
    [completion] = sampler.sample([Request([1], SCHEMA)], 1.0)
    assert (completion.cut_off, completion.closed_by_budget) == (False, is_closed)
    assert generation.max_completion_length > 512
