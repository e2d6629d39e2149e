"""The update against two references: TRL's unmodified trainer, and formulas on plain padded logits."""

from dataclasses import replace

import pytest
import torch

from benchmarks.plain_loss import plain_loss
from tests.trainers import END, GROUP_SIZE, TreeRun, flat, plain_log_probabilities, relative_error, stock_gradients
from training.models.fast.activation_cache import ActivationCache
from training.sampling.local_sampler import LocalSampler

# The second group is tied. The others span 0 to 1, so rescaling leaves them alone and TRL's epsilon acts alike.
REWARDS = [0, 1, 1, 1, 1, 1, 0.25, 0, 1, 1, 0, 0]
TOLERANCE = 2e-5
SPLIT = {"train.batch_tokens": 40}
CLOSED_AND_FREE = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["animal", "fruit", "vehicle"]},
        "why": {"type": "string"},
        "sure": {"type": "boolean"},
    },
    "required": ["kind", "why", "sure"],
}


@pytest.fixture
def passes(monkeypatch):
    """For each pass of the update while there is an activation cache, whether it read from it."""
    replayed = []
    replaying = ActivationCache.replaying

    def spy(cache, tree, device):
        replayed.append(cache.covers(tree))
        return replaying(cache, tree, device)

    monkeypatch.setattr(ActivationCache, "replaying", spy)
    return replayed


def assert_equals_stock(run):
    expected = stock_gradients(
        run.initial_model,
        run.tokenizer,
        run.folder,
        run.rollouts,
        run.rewards,
        GROUP_SIZE,
        temperature=run.spec.train.temperature,
        **run.options,
    )
    errors = [relative_error(*pair) for pair in zip(run.learner.gradients, expected, strict=True)]
    assert len(errors) == run.spec.train.steps
    assert all(error < TOLERANCE for error in errors), errors


@pytest.mark.parametrize("turns", [1, 3])
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("is_cached", [False, True])
def test_two_steps_have_the_gradients_of_stock_trl(tokenizer, tmp_path, passes, turns, is_split, is_cached):
    batch_tokens = (8 + 8 * turns) if is_split else 9999
    run = TreeRun(tokenizer, tmp_path, REWARDS, {"train.steps": 2, "train.batch_tokens": batch_tokens}, turns=turns)
    if not is_cached:
        run.learner.activations = None
    passes.clear()
    run.train()
    assert any(passes) == is_cached
    backward_passes = len(run.learner.batches)
    assert (backward_passes > 2) == is_split
    assert any(0 in mask for mask in run.rollouts[0]["env_mask"]) == (turns > 1)
    assert_equals_stock(run)


@pytest.mark.parametrize(
    "options",
    [
        *({"loss_type": name} for name in ("grpo", "bnpo", "dr_grpo", "cispo", "sapo", "vespo")),
        {"loss_type": "luspo", "importance_sampling_level": "sequence"},
        {"scale_rewards": "batch"},
        {"scale_rewards": "none"},
        {"beta": 0.5},  # The KL term has a gradient from the second step on.
        {"entropy_coef": 0.5},
        {"mask_truncated_completions": True},
        {"mask_truncated_completions": True, "entropy_coef": 0.5},
    ],
    ids=str,
)
def test_an_option_has_the_gradient_that_it_has_in_stock_trl(tokenizer, tmp_path, options):
    settings = SPLIT | {"train.steps": 2 if "beta" in options else 1, "train.temperature": 0.7}
    run = TreeRun(tokenizer, tmp_path, REWARDS, settings, options, turns=3).train()
    assert {ids[-1] == END for ids in run.rollouts[0]["completion_ids"]} == {False, True}
    assert_equals_stock(run)


def test_a_masked_truncated_row_is_not_explored_and_has_no_entropy(tokenizer, tmp_path):
    settings = {"train.exploration": 0.3}
    options = {"mask_truncated_completions": True}
    # These rows have no end token, and so each is truncated.
    run = TreeRun(tokenizer, tmp_path, [0, 1, 1], settings, options, schema=CLOSED_AND_FREE).train()
    assert all(row.choices[0].allowed.ids for row in run.rows)
    assert run.learner.gradients[0].abs().max() == 0
    assert run.metrics.entropy == 0


def loss_by_formula(run, weight):
    assert {len(choice.allowed.ids) for row in run.rows for choice in row.choices} >= {0, 2, 3}
    scores = plain_log_probabilities(run.initial_model, run.rows, run.spec.train.temperature)
    return plain_loss(scores, run.rows, weight)


@pytest.mark.parametrize(
    ("rewards", "settings"),
    [
        ([1] * 6, {}),
        ([1] * 6, SPLIT | {"model.gradient_checkpointing": True, "train.temperature": 0.7}),
        ([0, 1, 1, 1, 1, 1], SPLIT),
    ],
    ids=["alone", "alone, split and uncached", "with advantages"],
)
def test_exploration_has_the_value_and_the_gradient_of_its_formula(tokenizer, tmp_path, rewards, settings):
    settings = settings | {"train.exploration": 0.3}
    run = TreeRun(tokenizer, tmp_path, rewards, settings, turns=2, schema=CLOSED_AND_FREE).train()
    loss = loss_by_formula(run, 0.3)
    weights = [weight for weight in run.initial_model.parameters() if weight.requires_grad]
    expected = flat(torch.autograd.grad(loss, weights))
    assert run.metrics.loss == pytest.approx(loss.item(), rel=1e-4)
    assert relative_error(run.learner.gradients[0], expected) < TOLERANCE


def test_a_step_may_have_any_number_of_rows_each_with_its_own_advantage(tokenizer, tmp_path):
    run = TreeRun(tokenizer, tmp_path, [0] * 9, SPLIT, turns=2, schema=CLOSED_AND_FREE)
    run.sampler = LocalSampler(run.model, run.learner.activations)
    advantages = [2.0, -0.5, 0.0, 0.25, 1.5, -3.0, 0.75]
    run.rows = [replace(row, advantage=each) for row, each in zip(run.sample_rows(1), advantages, strict=False)]
    run.learner.update(run.rows)
    weights = [weight for weight in run.initial_model.parameters() if weight.requires_grad]
    expected = flat(torch.autograd.grad(loss_by_formula(run, 0), weights))
    assert relative_error(run.learner.gradients[0], expected) < TOLERANCE
