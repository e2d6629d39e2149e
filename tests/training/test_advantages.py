"""Advantages depend on how rewards compare, and not on their offset or their unit."""

from types import SimpleNamespace

import pytest
import torch

from tests.trainers import GROUP_SIZE, TreeRun
from training.learning import grpo
from training.learning.grpo import Batch, TreeGRPOTrainer

# The groups: ordinary, with an unscored row, of a smaller spread, tied, with one score, and with none.
REWARDS = [0, 1, 1, 1, None, 0, 0.25, 0.5, 0.5, 1, 1, 1, None, 1, None, None, None, None]


def expected_advantages(rewards, scale_rewards):
    """The definition, in float64 and with no epsilon."""
    table = torch.tensor([torch.nan if each is None else each for each in rewards], dtype=torch.float64)
    groups = table.view(-1, GROUP_SIZE)
    advantages = groups - groups.nanmean(1, keepdim=True)
    if scale_rewards == "batch":
        advantages /= table[~table.isnan()].std()
    if scale_rewards == "group":
        degrees_of_freedom = (~groups.isnan()).sum(1, keepdim=True) - 1
        advantages /= (advantages.square().nansum(1, keepdim=True) / degrees_of_freedom).sqrt()
    return advantages.nan_to_num().flatten()


@pytest.fixture
def advantages(tokenizer, tmp_path):
    def of(rewards, scale_rewards):
        run = TreeRun(tokenizer, tmp_path, rewards, options={"scale_rewards": scale_rewards}).train()
        return torch.tensor(run.trainer.batch.advantages, dtype=torch.float64)

    return of


@pytest.mark.parametrize("scale_rewards", ["group", "batch", "none"])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-6), (1e9, 1), (-3e14, 1e12)])
def test_a_shift_or_a_scale_leaves_the_advantages(advantages, scale_rewards, shift, scale):
    moved = [None if reward is None else shift + scale * reward for reward in REWARDS]
    unit = scale if scale_rewards == "none" else 1
    found = advantages(moved, scale_rewards) / unit
    torch.testing.assert_close(found, expected_advantages(REWARDS, scale_rewards), rtol=3e-4, atol=1e-6)


def test_each_group_may_have_its_own_offset_and_unit(advantages):
    found = advantages([0, 1, 1, 0, 1e-6, 1e-6, 1e9, 1e9 + 1, 1e9 + 1], "group").view(3, GROUP_SIZE)
    assert found[0].tolist() == found[1].tolist() == found[2].tolist()
    assert found[0, 0] < -1


@pytest.mark.parametrize("scale_rewards", ["group", "batch", "none"])
def test_a_tie_up_to_rounding_has_no_advantage(advantages, scale_rewards):
    found = advantages([0.1 + 0.2, 0.3, 0.3, 0.9, 0.9, 0.9, 0, 1, 1], scale_rewards)
    assert found[:6].tolist() == [0] * 6
    assert found[6] < -0.5


def test_false_means_no_scaling_as_it_does_in_trl(advantages):
    assert advantages([0, 6, 6], False).tolist() == [-4, 2, 2]


def test_processes_share_one_scale_for_the_batch(monkeypatch):
    shares = [[10, 11, None], [12, 14, 14]]
    monkeypatch.setattr(grpo, "gather_object", lambda own: shares[0] + shares[1])

    def handed_to_trl(rank):
        trainer = SimpleNamespace(
            batch=Batch([], shares[rank]),
            accelerator=SimpleNamespace(process_index=rank),
            num_generations=GROUP_SIZE,
            scale_rewards="batch",
        )
        return TreeGRPOTrainer._reward(trainer)

    assert [handed_to_trl(0), handed_to_trl(1)] == [[0, 0.25, None], [0.5, 1, 1]]
