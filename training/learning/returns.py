"""Each turn's part in an episode's reward, and its discounted return.

The return of turn t is G_t = r_t + discount * G_(t+1).

Discounting would pay a policy for putting a bad ending off, perhaps for ever. So the last reward of each episode is
measured from the worst last reward of the step. That adds one constant to every episode and changes no ranking. No
ending is then negative, so none is worth delaying, and an offset in the final reward changes no advantage.
"""

from collections.abc import Sequence

from envs.core.records import Episode
from envs.core.scoring import Floors
from envs.core.spec import RewardSpec


def invalid_turn_reward(episodes: Sequence[Episode], spec: RewardSpec) -> float:
    """What training pays for an invalid turn: `invalid_penalty` less than the worst valid one, and never above 0."""
    return Floors().including(episodes, spec).invalid_turn - spec.invalid_penalty


def turn_rewards(episode: Episode, spec: RewardSpec, invalid_turn: float) -> list[float]:
    """Each turn's share of the episode's own rewards, under `reward.reduce`."""
    paid = [invalid_turn if turn.error else turn.reward for turn in episode.turns]
    if spec.reduce == "last":
        return [0.0] * len(paid)
    count = sum(reward is not None for reward in paid) if spec.reduce == "mean" else 1
    return [0.0 if reward is None else reward / count for reward in paid]


def adding_up_to(rewards: Sequence[float], total: float) -> list[float]:
    """The rewards, with the last one also paid what belongs to no turn: reward functions, shaping and any cap."""
    return [*rewards[:-1], total - sum(rewards[:-1])]


def discounted_returns(episodes: Sequence[Episode], spec: RewardSpec, discount: float) -> list[list[float]]:
    """The return of each turn of each episode. The episodes are scored, and carry their shaping."""
    invalid_turn = invalid_turn_reward(episodes, spec)
    rewards = [
        adding_up_to(turn_rewards(episode, spec, invalid_turn), episode.training_reward or 0.0) for episode in episodes
    ]
    # With a discount of 0, a turn's return is its own reward, and nothing can be put off.
    worst_ending = min((own[-1] for own in rewards), default=0.0) if discount else 0.0
    returns = []
    for own in rewards:
        backwards = [own[-1] - worst_ending]
        for reward in reversed(own[:-1]):
            backwards.append(reward + discount * backwards[-1])
        returns.append(backwards[::-1])
    return returns
