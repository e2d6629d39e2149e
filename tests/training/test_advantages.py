"""Advantages depend on how rewards compare, and not on their offset or their unit."""

import pytest
import torch

from training import make_spec
from training.learning.advantages import group_advantages
from training.learning.config import advantage_scale

GROUP_SIZE = 3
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


def advantages(rewards, scale_rewards):
    spec = make_spec({"env.source": "unused", "train.options.scale_rewards": scale_rewards})
    groups = [row // GROUP_SIZE for row in range(len(rewards))]
    return torch.tensor(group_advantages(rewards, groups, advantage_scale(spec)), dtype=torch.float64)


@pytest.mark.parametrize("scale_rewards", ["group", "batch", "none"])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-6), (1e9, 1), (-3e14, 1e12)])
def test_a_shift_or_a_scale_leaves_the_advantages(scale_rewards, shift, scale):
    moved = [None if reward is None else shift + scale * reward for reward in REWARDS]
    unit = scale if scale_rewards == "none" else 1
    found = advantages(moved, scale_rewards) / unit
    torch.testing.assert_close(found, expected_advantages(REWARDS, scale_rewards), rtol=3e-4, atol=1e-6)


def test_each_group_may_have_its_own_offset_and_unit():
    found = advantages([0, 1, 1, 0, 1e-6, 1e-6, 1e9, 1e9 + 1, 1e9 + 1], "group").view(3, GROUP_SIZE)
    torch.testing.assert_close(found[1:], found[0].expand(2, -1), rtol=1e-12, atol=0)
    assert found[0, 0] < -1


@pytest.mark.parametrize("scale_rewards", ["group", "batch", "none"])
def test_a_tie_up_to_rounding_has_no_advantage(scale_rewards):
    found = advantages([0.1 + 0.2, 0.3, 0.3, 0.9, 0.9, 0.9, 0, 1, 1], scale_rewards)
    assert found[:6].tolist() == [0] * 6
    assert found[6] < -0.5


def test_false_means_no_scaling_as_it_does_in_trl():
    assert advantages([0, 6, 6], False).tolist() == [-4, 2, 2]


def test_groups_may_differ_in_size_and_need_not_be_adjacent():
    assert group_advantages([1, 5, 3, 6, 7], [0, 1, 0, 1, 1], "none") == [-1, -1, 1, 0, 1]
