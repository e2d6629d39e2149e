"""Sharing prefixes must change nothing but the time."""

import random

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from envs.core.records import Task
from envs.play.episode import Start
from tests.models import random_model
from training.learning.learner import Row
from training.learning.log_probs import Scorer
from training.learning.micro_batches import micro_batches
from training.models.fast import attention
from training.models.network import Network
from training.models.prefix_tree import PrefixTree
from training.prompts.grammar import Allowed
from training.sampling import prefix_cache as cache_module
from training.sampling.draws import Draws
from training.sampling.prefix_cache import PrefixCache
from training.sampling.sampler import Choice

VOCABULARY, PROMPT, TEMPERATURE = 512, 6, 0.7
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


def network(kind="llama"):
    model = random_model(kind, vocab_size=VOCABULARY, **MODELS[kind])
    model.get_output_embeddings().requires_grad_(False)
    return Network(model)


def gradient_of(net, total):
    return torch.autograd.grad(total, [weight for weight in net.model.parameters() if weight.requires_grad])


def branching_rows():
    """Two groups whose members part at different depths, with closed and free choices."""
    rng, rows = random.Random(0), []
    for group in range(2):
        for _ in range(4):
            ids = [10, 12, 14, 16, 20 + 2 * group, 18, *(rng.choice([30, 32]) for _ in range(rng.randint(8, 14)))]
            rows.append(
                Row(ids, [Choice(p, EVEN if p % 4 else Allowed((30, 32, 34)), 0) for p in range(PROMPT, len(ids), 2)])
            )
    return rows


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
    weights, plain = torch.randn_like(ours), plain_scores(net.model, rows)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    gradients = [gradient_of(net, (table * weights).sum()) for table in (ours, plain)]
    assert all(gradient.abs().max() > 0 for gradient in gradients[1])
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setitem(attention.SLACK, "cpu", 0.1)


@pytest.mark.parametrize("kind", MODELS)
def test_log_probabilities_and_gradients_equal_the_plain_padded_computation(kind):
    net, rows = network(kind), branching_rows()
    assert net.shares_prefixes([row.ids for row in rows]) == (kind not in ("mistral", "gemma2", "lfm2"))
    assert_equal_to_plain(net, rows, our_scores(net, rows))


def test_a_model_that_cannot_attend_in_blocks_still_shares_prefixes():
    model, rows = network().model, branching_rows()
    model.set_attn_implementation("eager")
    net = Network(model)
    assert net.shares_prefixes([row.ids for row in rows]) and not net.in_blocks and network().in_blocks
    assert_equal_to_plain(net, rows, our_scores(net, rows))


def test_attention_grows_with_the_tree_and_not_with_its_square():
    def pairs(branches):
        tree = PrefixTree.of([*range(100), *[branch] * 50] for branch in range(branches))
        return sum(len(nodes) * len(keys) for nodes, keys in tree.blocks(range(len(tree)), 20))

    assert pairs(200) <= 10.5 * pairs(20)
    chain = PrefixTree.of([range(2000)])
    assert sum(len(nodes) * len(keys) for nodes, keys in chain.blocks(range(2000), 20)) < 0.6 * 2000**2


@pytest.mark.parametrize(
    ("kind", "batch_tokens", "sampled", "multiplied"),
    [
        ("llama", 1000, 8, "none"),
        ("llama", 90, 8, "some"),  # Past its room, the tape holds only the layers' outputs.
        ("llama", 2, 8, "all"),
        ("llama", 1000, 5, "all"),  # Another process sampled the rest.
        ("qwen3", 1000, 8, "none"),
        ("olmo2", 1000, 8, "none"),  # A norm reads each layer's last product.
        ("mixtral", 1000, 8, "none"),
    ],
)
def test_an_update_from_the_tape_equals_the_plain_computation(monkeypatch, kind, batch_tokens, sampled, multiplied):
    model = get_peft_model(
        network(kind).model, LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    )
    net, rows = Network(model.eval()), branching_rows()
    last, counts, forward = net.causal.model.layers[-1].self_attn.o_proj, [], torch.nn.Linear.forward
    activations = net.new_activation_cache(batch_tokens)
    with torch.no_grad():
        cache = PrefixCache(net, activations)
        for end in (PROMPT, PROMPT + 3, None):
            cache.last_hidden([row.inputs[:end] for row in reversed(rows[:sampled])])
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Linear, "forward", lambda m, x: counts.append((m, x.shape[-2])) or forward(m, x))
        gradient_of(net, our_scores(net, rows, activations).sum())
    ours = our_scores(net, rows, activations)
    nodes = len({tuple(row.inputs[:end]) for row in rows for end in range(1, len(row.inputs) + 1)})
    assert sum(n for m, n in counts if m is last) == {"none": 0, "some": nodes - 30, "all": nodes}[multiplied]
    assert_equal_to_plain(net, rows, ours)


def test_there_is_no_tape_for_layers_that_pass_on_more_than_their_output():
    net, side = network(), {}
    first, second = net.causal.model.layers
    first.mlp.register_forward_hook(lambda module, inputs, output: side.update(state=output))
    second.mlp.register_forward_hook(lambda module, inputs, output: output + side["state"].cos().flip(-1))
    assert net.new_activation_cache(100) is None and network().new_activation_cache(100)


@pytest.mark.parametrize("kind", ["llama", "mistral"])
@torch.no_grad()
def test_the_cache_agrees_with_a_fresh_pass_through_chunks_and_evictions(monkeypatch, kind):
    monkeypatch.setattr(cache_module, "CHUNK_TOKENS", 5)
    monkeypatch.setattr(cache_module, "KEPT_TOKENS", 20)
    net, rng = network(kind), random.Random(0)
    cache, sequences = PrefixCache(net), [[7, 8] for _ in range(5)]
    for _ in range(12):
        sequences = [[*rng.choice(sequences), *rng.choices(range(3), k=rng.randint(0, 4))] for _ in sequences]
        expected = net.padded_hidden(sequences, [[len(ids) - 1] for ids in sequences])
        torch.testing.assert_close(cache.last_hidden(sequences), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_each_distinct_prefix_is_computed_once():
    net, computed = network(), []
    net.causal.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: computed.append(inputs[0].numel())
    )
    cache = PrefixCache(net)
    for sequences in ([[1, 2, 3], [1, 2, 3], [1, 2, 4]], [[1, 2, 3, 5], [1, 2]], [[1, 2, 4]]):
        cache.last_hidden(sequences)
    assert computed == [4, 1]
    rows = branching_rows()
    Scorer(net, 1.0)(rows)
    assert computed[2:] == [len({tuple(row.inputs[:end]) for row in rows for end in range(1, len(row.inputs) + 1)})]


def test_micro_batches_keep_groups_whole_unless_one_alone_is_too_large():
    net, rows = network(), branching_rows()
    groups = [rows[:4], rows[4:]]
    assert micro_batches(net, groups, 1000) == [rows]
    assert micro_batches(net, groups, 50) == groups
    split = micro_batches(net, groups, 20)
    assert len(split) > 2 and sorted(id(row) for batch in split for row in batch) == sorted(map(id, rows))


@pytest.mark.parametrize("last", [2, 1000])
def test_each_member_samples_the_policy_and_a_group_covers_every_likely_choice(last):
    first, second = np.array([0.3, 0.4, *[0.0] * (last - 2), 0.3]), np.array([0.2, 0.8])
    counts = np.zeros((last + 1, 2))
    for seed in range(2000):
        draws = [Draws(Start(Task(), seed=seed, member=member, group_size=8), 0) for member in range(8)]
        picks = [(each.pick(first), each.pick(second)) for each in draws]
        assert {pick for pick, _ in picks} == {0, 1, last}
        counts[picks[3]] += 1
    np.testing.assert_allclose(counts / 2000, np.outer(first, second), atol=0.03)
