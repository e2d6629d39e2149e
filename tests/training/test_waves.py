"""Every architecture samples what its own forward pass would, in batches, and within the cache's memory."""

import sys

import pytest
import torch

import training
from envs.core.policy import Start
from envs.core.records import Task
from tests.models import ARCHITECTURES, random_model
from training.models.memory import GB
from training.sampling.batch_cache import Abilities, BatchCache, NoCache
from training.sampling.draws import Draws
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Request

GROUP = 4
# The keys and the quotes are forced, so the members of a group fall out of step.
SCHEMA = {
    "type": "object",
    "properties": {
        "verdict": {"enum": ["yes", "certainly not at all"]},
        "why": {"type": "string"},
        "sure": {"type": "boolean"},
    },
    "required": ["verdict", "why", "sure"],
    "additionalProperties": False,
}


def sampler_of(kind, tokenizer, cache_bytes=GB):
    spec = training.make_spec({"train.cache_gigabytes": cache_bytes / GB})
    return LocalSampler(LocalModel(random_model(kind, **ARCHITECTURES[kind]), tokenizer, spec))


def requests_for(lengths, schema=None, max_tokens=6):
    """A group for each length of prompt."""
    return [
        Request(
            list(range(100 * seed + 100, 100 * seed + 100 + length)),
            schema,
            draws=Draws(Start(Task(), seed=seed, member=member, group_size=GROUP), 0),
            max_tokens=max_tokens,
        )
        for seed, length in enumerate(lengths)
        for member in range(GROUP)
    ]


def passes_of(sampler):
    """From now on, collects the shape of each forward pass."""
    shapes = []
    sampler.batch_cache  # noqa: B018  Its trials are no part of sampling.
    embeddings = sampler.network.causal_lm.get_input_embeddings()
    embeddings.register_forward_hook(lambda module, inputs, output: shapes.append(inputs[0].shape))
    return shapes


@pytest.mark.parametrize("kind", ARCHITECTURES)
@torch.no_grad()
def test_each_choice_has_the_probability_that_the_models_own_pass_gives_it(kind, tokenizer):
    sampler = sampler_of(kind, tokenizer)
    requests = requests_for([3, 21], SCHEMA) + requests_for([5, 70])  # The shortest grow past a window of 8.
    for request, completion in zip(requests, sampler.sample(requests, 1.0), strict=True):
        ids = request.context + completion.ids
        logits = sampler.network.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
        assert len(completion.choices) >= 3
        for choice in completion.choices:
            own = logits[choice.position - 1]
            allowed = torch.from_numpy(choice.allowed.mask(len(own)))
            expected = float(own[ids[choice.position]] - own[allowed].logsumexp(0))
            assert choice.log_prob == pytest.approx(expected, abs=2e-3)
    assert isinstance(sampler.batch_cache, NoCache if kind == "rwkv" else BatchCache)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "gemma3_text", "gemma4_text", "granitemoehybrid", "phi3"])
def test_a_prompt_is_read_once_for_its_group_and_each_later_token_once(kind, tokenizer):
    sampler = sampler_of(kind, tokenizer)
    shapes = passes_of(sampler)
    sampler.sample(requests_for([40, 38]), 1.0)
    assert sampler.batch_cache.abilities == Abilities(padding=True, chunks=True)
    assert shapes == [(2, 40), *[(2 * GROUP, 1)] * 5]


@pytest.mark.parametrize("kind", ["llama", "qwen3_5_text"])
def test_a_small_cache_gives_the_same_replies_in_waves_and_is_never_exceeded(kind, tokenizer):
    def replies(sampler):
        return [each.ids for each in sampler.sample(requests_for([20, 25, 30, 12], max_tokens=30), 1.0)]

    roomy = sampler_of(kind, tokenizer)
    budget = 3 * roomy.network.cache_size.sequence_bytes(60)
    small = sampler_of(kind, tokenizer, budget)
    tree, batch = small.tree_cache, small.batch_cache
    held = []

    def measure(module, inputs, output):
        size = small.network.cache_size
        held.append(max(len(tree.tree) * size.token_bytes, len(output) * size.sequence_bytes(batch.width + 1)))

    small.network.causal_lm.get_input_embeddings().register_forward_hook(measure)
    assert replies(small) == replies(roomy)
    assert budget / 2 < max(held) <= budget


@pytest.mark.parametrize("kind", ["llama", "qwen3_5_text"])
def test_a_sequence_larger_than_the_cache_is_still_sampled(kind, tokenizer):
    replies = [
        [each.ids for each in sampler_of(kind, tokenizer, size).sample(requests_for([30]), 1.0)] for size in (1, GB)
    ]
    assert replies[0] == replies[1]


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_the_python_that_a_token_takes_does_not_grow_with_the_context(kind, tokenizer):
    sampler = sampler_of(kind, tokenizer)

    def lines(context, max_tokens):
        count = 0

        def trace(frame, event, argument):
            nonlocal count
            count += 1
            return trace

        sampler.release()
        requests = requests_for([context, context], max_tokens=max_tokens)
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            sampler.sample(requests, 1.0)
        finally:
            sys.settrace(previous)
        return count

    lines(20, 2)
    short, long = (lines(context, 12) - lines(context, 4) for context in (20, 1500))
    assert long < 1.1 * short
