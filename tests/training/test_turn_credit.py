"""Turn credit: returns, advantages, and the gradient of merged rows."""

import copy

import pytest
import torch

from envs.core.noise import Noise
from envs.core.records import Episode, Turn
from envs.core.spec import RewardSpec
from tests.models import TOOL_TEMPLATE
from tests.servers.games import Corridor
from tests.servers.handwritten import socket
from tests.trainers import WatchedLearner, adapted_model, flat, plain_log_probabilities, relative_error
from training.learning.returns import discounted_returns
from training.learning.states import States
from training.learning.turn_credit import credit_turns
from training.pipeline.crediting import Crediting
from training.pipeline.rollouts import play_step
from training.sampling.local_model import LocalModel
from training.sampling.local_policy import LocalPolicy
from training.sampling.local_sampler import LocalSampler
from training.sampling.sampler import Sample


def episode(*visits, group=0, scored=True):
    """Each visit is a place and the reward of the move made there."""
    turns = [
        Turn(observation={"at": at}, action={}, reward=reward, sample=Sample([1], [2], [])) for at, reward in visits
    ]
    score = sum(reward for _, reward in visits) if scored else None
    return Episode(task="", group=group, end_reason="done", turns=turns, score=score)


def advantages(episodes, history=0, discount=0.9, scale="none"):
    credit_turns(episodes, States(history), RewardSpec(), discount, scale)
    return [[turn.advantage for turn in each.turns] for each in episodes]


def test_a_return_is_the_turns_reward_and_the_discounted_rest():
    episodes = [episode(("a", 0.5), ("b", 0), ("c", 1)), episode(("a", 0))]
    assert discounted_returns(episodes, RewardSpec(), 0.5) == [[0.75, 0.5, 1], [0]]


def test_putting_off_a_loss_earns_nothing():
    soon, late = advantages([episode(("a", -1)), episode(("a", 0), ("b", 0), ("c", -1))])
    assert soon[0] == late[0] == 0


def test_a_turn_is_compared_with_visits_to_its_state_in_any_group():
    episodes = [
        episode(("north", 5), ("junction", 0.9), group=0),
        episode(("junction", 0.6), group=1),
        episode(("south", 0), ("east", 0), ("junction", 0), group=2),
    ]
    assert [turns[-1] for turns in advantages(episodes)] == pytest.approx([0.4, 0.1, -0.5])


def test_where_no_state_recurs_a_turn_is_compared_with_its_group():
    episodes = [episode(("a", 1)), episode(("b", 0)), episode(("c", 7), group=1), episode(("d", 7), group=1)]
    assert advantages(episodes) == [[0.5], [-0.5], [0], [0]]


def test_with_history_in_view_equal_observations_are_different_states():
    def played():
        return [episode(("red", 0), ("door", 1)), episode(("blue", 0), ("door", 0), group=1)]

    assert advantages(played(), history=0)[0][1] == 0.5
    assert advantages(played(), history=None)[0][1] == pytest.approx(0.05)  # Only its own first turn is left.


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1000, 0), (1, -50), (3, 1e4)])
def test_the_unit_and_offset_of_a_final_reward_change_no_advantage(scale, offset):
    def scaled(scale, offset):
        episodes = [episode(("a", 0), ("b", scale + offset)), episode(("a", offset)), episode(("b", offset))]
        return [each for turns in advantages(episodes, scale="group") for each in turns]

    assert scaled(scale, offset) == pytest.approx(scaled(1, 0))
    assert any(scaled(1, 0))


def test_an_unscored_episode_is_no_row_and_no_baseline():
    episodes = [episode(("a", 1)), episode(("a", 0)), episode(("a", 100), scored=False)]
    assert len(credit_turns(episodes, States(0), RewardSpec(), 0.9, "none")) == 2
    assert [each.turns[0].advantage for each in episodes] == [0.5, -0.5, None]


TEXT = {"actions.format": "text", "actions.patterns": {"I say {kind}.": {}}, "actions.max_tokens": 8}


@pytest.mark.parametrize(
    "settings",
    [{}, {"prompt.history": None}, {"train.batch_tokens": 30}, {"actions.format": "tools"}, TEXT],
    ids=["json", "whole history", "micro-batches", "tools", "text"],
)
def test_merged_rows_and_targets_have_the_gradient_of_plain_unmerged_ones(connected, tokenizer, tmp_path, settings):
    small = {
        "env.max_turns": 3,
        "prompt.history": 0,
        "train.credit": "turn",
        "train.search": 300,
        "train.exploration": 0,
        "train.tasks_per_step": 3,
        "train.group_size": 6,
        "train.options.max_grad_norm": 0,
    }
    environment = connected(socket(game=Corridor, doors=2), small | settings)
    spec = environment.spec
    if spec.actions.format == "tools":
        tokenizer = copy.copy(tokenizer)
        tokenizer.chat_template = TOOL_TEMPLATE
    weights = adapted_model()
    plain = copy.deepcopy(weights)
    model = LocalModel(weights, tokenizer, spec)
    learner = WatchedLearner(model, spec, tmp_path)
    policy = LocalPolicy(model, environment, spec, 1.0, LocalSampler(model, learner.activations))
    episodes = play_step(environment, policy, spec, 1, 3, lambda ended: None).episodes
    rows, targets, _ = Crediting(environment, policy, spec, Noise())(episodes, 1, lambda ended: None)
    learner.update(rows, targets)

    def reply_log_probs(of_rows):
        chosen = plain_log_probabilities(plain, of_rows, 1.0).chosen
        return torch.stack([part.sum() for part in chosen.split([len(row.choices) for row in of_rows])])

    assert len(rows) == sum(len(each.turns) for each in episodes) and targets
    if spec.actions.format != "text":  # A random model's free text never repeats.
        assert len({tuple(row.ids) for row in rows}) < len(rows)
    choices = sum(len(row.choices) for row in rows)
    loss = -(torch.tensor([row.advantage for row in rows]) * reply_log_probs(rows)).sum() / choices
    for target in targets:
        expected_utility = (torch.tensor(target.utilities) * reply_log_probs(target.rows).double().exp()).sum()
        loss = loss - target.weight * expected_utility.log() / len(targets)
    expected = flat(torch.autograd.grad(loss, [weight for weight in plain.parameters() if weight.requires_grad]))
    assert relative_error(learner.gradients[0], expected) < 1e-4
