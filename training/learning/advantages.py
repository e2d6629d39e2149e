"""GRPO's advantages: how much better each episode did than the others of its group."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, get_args

from envs.core.errors import EnvlabError
from envs.core.records import ROUNDING
from training.spec.run_spec import RunSpec

Scale = Literal["group", "batch", "none"]  # TRL's `scale_rewards`
EPSILON = 1e-4


def advantage_scale(spec: RunSpec) -> Scale:
    """The `scale_rewards` of `train.options`, for which TRL also takes a boolean."""
    given = spec.train.options.get("scale_rewards", "group")
    if isinstance(given, bool):
        return "group" if given else "none"
    if given not in get_args(Scale):
        raise EnvlabError(f"`train.options.scale_rewards` is {given!r}. Set it to group, batch or none.")
    return given


def is_tied(rewards: Sequence[float | None]) -> bool:
    """Whether the rewards are equal but for rounding, at whatever scale."""
    scored = _scored(rewards) or [0.0]
    return max(scored) - min(scored) <= ROUNDING * max(map(abs, scored))


def group_advantages(rewards: Sequence[float | None], groups: Sequence[int], scale: Scale = "group") -> list[float]:
    """Returns one advantage for each reward. `groups` gives each reward's group; groups may differ in size.

        advantage = (reward - mean of its group) / (std + EPSILON * (max - min))

    The divisor is taken over the group, over the whole step with "batch", and is 1 with "none". This is TRL's formula,
    except that TRL's epsilon is absolute, and so mutes small rewards. Here neither the offset nor the unit of the
    rewards changes an advantage. An unscored episode (None) and a tied group have none.
    """
    members = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)

    step_divisor = _divisor(rewards) if scale == "batch" else 1.0
    advantages = [0.0] * len(rewards)
    for indices in members.values():
        own = [rewards[index] for index in indices]
        if is_tied(own):
            continue
        # Measured from the lowest reward, so that a large offset costs no precision.
        lowest = min(_scored(own))
        mean = statistics.fmean(reward - lowest for reward in _scored(own))
        divisor = _divisor(own) if scale == "group" else step_divisor
        for index, reward in zip(indices, own, strict=True):
            if reward is not None:
                advantages[index] = (reward - lowest - mean) / divisor
    return advantages


def _scored(rewards: Sequence[float | None]) -> list[float]:
    return [float(reward) for reward in rewards if reward is not None]


def _divisor(rewards: Sequence[float | None]) -> float:
    scored = _scored(rewards)
    if len(scored) < 2:
        return 1.0
    return statistics.stdev(scored) + EPSILON * (max(scored) - min(scored))
