"""Sharing prefixes must change nothing but the time."""

import math
import random

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from envs.core.policy import Start
from envs.core.records import Task
from tests.models import random_model
from training.learning.learner import Row
from training.learning.log_probs import Scorer
from training.learning.micro_batches import micro_batches
from training.models.fast import attention
from training.models.network import Network
from training.models.plain_path import masked_attention
from training.models.prefix_tree import PrefixTree
from training.prompts.grammar import Allowed
from training.sampling import prefix_cache
from training.sampling.draws import Draws
from training.sampling.prefix_cache import PrefixCache
from training.sampling.sampler import Choice
from training.sampling.waves import last_hidden

VOCABULARY = 512
PROMPT_TOKENS = 6
TEMPERATURE = 0.7
EVEN = Allowed(bits=np.packbits(np.arange(VOCABULARY) % 2 == 0, bitorder="little").tobytes())
MODELS = {
    "llama": {},
    "qwen3": {},
    "olmo2": {},
    "gpt2": {},
    "mixtral": {"num_local_experts": 2},
    "mistral": {"sliding_window": 4},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": None, "final_logit_softcapping": 1.0},
    "granite": {"logits_scaling": 4.0},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def network(kind="llama", fast=True):
    model = random_model(kind, vocab_size=VOCABULARY, **MODELS[kind])
    model.get_output_embeddings().requires_grad_(False)
    return Network(model, fast)


def gradient_of(net, total):
    return torch.autograd.grad(total, [weight for weight in net.model.parameters() if weight.requires_grad])


def branching_rows():
    """Two groups whose members part at different depths, with closed and free choices."""
    rng = random.Random(0)
    rows = []
    for group in range(2):
        prompt = [10, 12, 14, 16, 20 + 2 * group, 18]
        for _ in range(4):
            ids = prompt + [rng.choice([30, 32]) for _ in range(rng.randint(8, 14))]
            positions = range(PROMPT_TOKENS, len(ids), 2)
            choices = [Choice(position, EVEN if position % 4 else Allowed((30, 32, 34)), 0) for position in positions]
            rows.append(Row(ids, choices))
    return rows


def count_prefixes(rows):
    return len({tuple(row.inputs[:end]) for row in rows for end in range(1, len(row.inputs) + 1)})


def plain_scores(model, rows):
    """The model's own forward pass on a left-padded batch, as stock TRL would run it."""
    longest = max(len(row.ids) for row in rows)
    ids = torch.tensor([[0] * (longest - len(row.ids)) + row.ids for row in rows])
    mask = (ids != 0).long()
    logits = model(input_ids=ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    table = torch.zeros(2, len(rows), max(len(row.choices) for row in rows))
    for number, row in enumerate(rows):
        for column, choice in enumerate(row.choices):
            allowed = list(choice.allowed.ids or range(0, VOCABULARY, 2))
            own = logits[number, longest - len(row.ids) + choice.position - 1, allowed] / TEMPERATURE
            table[0, number, column] = own.log_softmax(-1)[allowed.index(row.ids[choice.position])]
            table[1, number, column] = torch.distributions.Categorical(logits=own).entropy()
    return table


def our_scores(net, rows, activations=None):
    scores = Scorer(net, TEMPERATURE, differentiate_entropy=True)(rows, activations)
    return torch.stack([scores.log_probs, scores.entropies])


def assert_equal_to_plain(net, rows, ours):
    plain = plain_scores(net.model, rows)
    weights = torch.randn_like(ours)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    gradients = [gradient_of(net, (table * weights).sum()) for table in (ours, plain)]
    assert all(gradient.abs().max() > 0 for gradient in gradients[1])
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "CPU_KEY_COST", 0.1)


def test_two_sequences_are_packed_as_in_the_modules_example():
    a, b, c, d, e = range(5)
    tree = PrefixTree.of([[a, b, c], [a, b, d, e]])
    assert tree.tokens == [a, b, c, d, e]
    assert tree.depths == [0, 1, 2, 2, 3]
    assert tree.attention_mask(range(5), np.arange(5)).astype(int).tolist() == [
        [1, 0, 0, 0, 0],
        [1, 1, 0, 0, 0],
        [1, 1, 1, 0, 0],
        [1, 1, 0, 1, 0],
        [1, 1, 0, 1, 1],
    ]
    assert tree.locate(PrefixTree.of([[a, b, d, e]])) == [0, 1, 3, 4]
    assert tree.locate(PrefixTree.of([[a, b, e]])) is None


@pytest.mark.parametrize("fast", [True, False], ids=["fast path", "plain path"])
@pytest.mark.parametrize("kind", MODELS)
def test_log_probabilities_and_gradients_equal_the_plain_padded_computation(kind, fast):
    net = network(kind, fast)
    rows = branching_rows()
    assert net.shares_prefixes([row.ids for row in rows]) == (kind not in ("mistral", "gemma2", "lfm2"))
    assert_equal_to_plain(net, rows, our_scores(net, rows))


def test_a_recurrent_model_that_lists_no_layer_types_gets_no_tree():
    model = random_model("rwkv", vocab_size=VOCABULARY)
    assert not hasattr(model.config, "layer_types")
    assert not Network(model).shares_prefixes([[5, 6]])


def test_a_model_that_cannot_attend_in_blocks_still_shares_prefixes():
    usual = network()
    assert usual.attention is attention.block_attention
    usual.model.set_attn_implementation("eager")
    net = Network(usual.model)
    rows = branching_rows()
    assert net.attention is masked_attention
    assert net.shares_prefixes([row.ids for row in rows])
    assert_equal_to_plain(net, rows, our_scores(net, rows))


def test_attention_grows_with_the_tree_and_not_with_its_square():
    def pairs(sequences):
        tree = PrefixTree.of(sequences)
        blocks = attention.split_into_blocks(tree, range(len(tree)), key_cost=20)
        return sum(len(block.nodes) * len(block.keys) for block in blocks)

    def replies_to_one_prompt(count):
        return [[*range(100), *[reply] * 50] for reply in range(count)]

    assert pairs(replies_to_one_prompt(200)) <= 10.5 * pairs(replies_to_one_prompt(20))
    assert pairs([range(2000)]) < 0.6 * 2000**2


@pytest.mark.parametrize(
    ("kind", "batch_tokens", "sampled", "multiplied"),
    [
        ("llama", 1000, 8, "none"),
        ("llama", 90, 8, "some"),  # Past the first 30 nodes, the cache holds only the layers' outputs.
        ("llama", 2, 8, "all"),
        ("llama", 1000, 5, "all"),  # Another process sampled the rest.
        ("qwen3", 1000, 8, "none"),
        ("olmo2", 1000, 8, "none"),  # A norm reads each layer's last matmul.
        ("mixtral", 1000, 8, "none"),
    ],
)
def test_an_update_from_cached_activations_equals_the_plain_computation(
    monkeypatch, kind, batch_tokens, sampled, multiplied
):
    """`sampled` is how many of the 8 rows the sampler saw, and `multiplied` for which nodes a matmul is run again."""
    config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    net = Network(get_peft_model(network(kind).model, config).eval())
    rows = branching_rows()
    activations = net.new_activation_cache(batch_tokens)
    with torch.no_grad():
        cache = PrefixCache(net, activations=activations)
        for end in (PROMPT_TOKENS, PROMPT_TOKENS + 3, None):
            last_hidden(cache, [row.inputs[:end] for row in reversed(rows[:sampled])])

    watched = net.causal_lm.model.layers[-1].self_attn.o_proj
    forward = torch.nn.Linear.forward
    node_counts = []

    def counting_forward(module, inputs):
        if module is watched:
            node_counts.append(inputs.shape[-2])
        return forward(module, inputs)

    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Linear, "forward", counting_forward)
        gradient_of(net, our_scores(net, rows, activations).sum())
    nodes = count_prefixes(rows)
    assert sum(node_counts) == {"none": 0, "some": nodes - 30, "all": nodes}[multiplied]
    assert_equal_to_plain(net, rows, our_scores(net, rows, activations))


def test_there_is_no_activation_cache_for_layers_that_pass_on_more_than_their_output():
    net = network()
    side = {}
    first, second = net.causal_lm.model.layers
    first.mlp.register_forward_hook(lambda module, inputs, output: side.update(state=output))
    second.mlp.register_forward_hook(lambda module, inputs, output: output + side["state"].cos().flip(-1))
    assert net.new_activation_cache(100) is None
    assert network().new_activation_cache(100) is not None


@pytest.mark.parametrize("max_bytes", [math.inf, 8000])
@torch.no_grad()
def test_the_cache_agrees_with_a_fresh_pass_through_chunks_and_evictions(monkeypatch, max_bytes):
    monkeypatch.setattr(prefix_cache, "pass_tokens", lambda on_gpu: 5)
    monkeypatch.setattr(prefix_cache, "KEPT_NODES", 20)
    net = network()
    rng = random.Random(0)
    cache = PrefixCache(net, max_bytes)
    sequences = [[7, 8] for _ in range(5)]
    for _ in range(12):
        sequences = [[*rng.choice(sequences), *rng.choices(range(3), k=rng.randint(0, 4))] for _ in sequences]
        expected = net.padded_hidden(sequences, [[len(ids) - 1] for ids in sequences])
        torch.testing.assert_close(last_hidden(cache, sequences), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_each_distinct_prefix_is_computed_once():
    net = network()
    cache = PrefixCache(net)
    computed = []
    net.causal_lm.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: computed.append(inputs[0].numel())
    )
    for sequences in ([[1, 2, 3], [1, 2, 3], [1, 2, 4]], [[1, 2, 3, 5], [1, 2]], [[1, 2, 4]]):
        last_hidden(cache, sequences)
    assert computed == [4, 1]
    rows = branching_rows()
    Scorer(net, 1.0)(rows)
    assert computed[2:] == [count_prefixes(rows)]


def test_micro_batches_keep_groups_whole_unless_one_alone_is_too_large():
    net = network()
    rows = branching_rows()
    groups = [rows[:4], rows[4:]]
    assert micro_batches(net, groups, 1000) == [rows]
    assert micro_batches(net, groups, 50) == groups
    split = micro_batches(net, groups, 20)
    assert len(split) > 2 and sorted(id(row) for batch in split for row in batch) == sorted(map(id, rows))


@pytest.mark.parametrize("last", [2, 1000])
def test_each_member_samples_the_policy_and_a_group_covers_every_likely_choice(last):
    first = np.array([0.3, 0.4, *[0.0] * (last - 2), 0.3])
    second = np.array([0.2, 0.8])
    counts = np.zeros((last + 1, 2))
    for seed in range(2000):
        draws = [Draws(Start(Task(), seed=seed, member=member, group_size=8), 0) for member in range(8)]
        picks = [(each.pick(first), each.pick(second)) for each in draws]
        assert {pick for pick, _ in picks} == {0, 1, last}
        counts[picks[3]] += 1
    np.testing.assert_allclose(counts / 2000, np.outer(first, second), atol=0.03)
