"""The sampler and TRL's trainer together, on a tiny model and real servers."""

import copy
import dataclasses

import pytest
import torch

from envs.core.records import Episode, Turn
from envs.play.baselines import Oracle
from tests.models import local_policy, random_model
from tests.policies import Rule, play_held_out, training_rewards
from tests.servers.handwritten import socket
from tests.trainers import WatchedLearner, plain_log_probabilities, relative_error, stock_gradients
from training import make_spec
from training.learning.advantages import group_advantages
from training.learning.config import advantage_scale
from training.learning.credit import credit_episodes
from training.learning.grpo import GrpoLearner
from training.models.loading import with_new_adapter
from training.pipeline.rollouts import play_groups, play_step
from training.sampling.local_model import LocalModel
from training.sampling.local_policy import LocalPolicy
from training.sampling.local_sampler import LocalSampler

SMALL = {"train.steps": 1, "train.tasks_per_step": 2, "train.group_size": 4, "actions.string_tokens": 4}
NO_GRAMMAR = {"actions.grammar": False, "actions.max_tokens": 8}
WITH_TEXT = {
    "type": "object",
    "properties": {"kind": {"enum": ["animal", "fruit", "vehicle"]}, "why": {"type": "string"}},
    "required": ["kind", "why"],
}


def no_watch(ended):
    pass


class Step:
    """One real training step, keeping what the learner was given and the gradient that came of it."""

    def __init__(self, environment, tokenizer, tmp_path, edit=None):
        """`edit` changes the rows between sampling and the update."""
        spec = environment.spec
        weights = with_new_adapter(random_model(), spec.model, 0)
        for name, weight in weights.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.05)
        self.initial_model = copy.deepcopy(weights)
        model = LocalModel(weights, tokenizer, spec)
        self.learner = WatchedLearner(model, spec, tmp_path)
        sampler = LocalSampler(model, self.learner.activations)
        policy = LocalPolicy(model, environment, spec, spec.train.temperature, sampler)
        self.episodes = play_step(environment, policy, spec, 1, 2, no_watch).episodes
        self.rows = credit_episodes(self.episodes, advantage_scale(spec))
        if edit:
            self.rows = edit(self.rows)
        self.metrics = self.learner.update(self.rows)
        [self.gradient] = self.learner.gradients
        self.batches = self.learner.batches


@pytest.fixture
def step(connected, tokenizer, tmp_path):
    def take_step(app, settings=None, edit=None):
        return Step(connected(app, SMALL | (settings or {})), tokenizer, tmp_path, edit)

    return take_step


@pytest.mark.parametrize(
    ("settings", "is_cached"),
    [
        ({}, True),
        ({}, False),
        (NO_GRAMMAR, True),
        (NO_GRAMMAR, False),
        ({"train.temperature": 0.6}, False),
        ({"train.credit": "step"}, True),
        ({"train.credit": "step", "prompt.history": 1}, False),
    ],
)
def test_sampler_and_trainer_agree_with_each_other_and_with_a_plain_forward_pass(step, settings, is_cached):
    """With the activation cache, the learner reads the sampler's activations. Without it, it computes them anew."""
    settings = settings | {"env.action_schema": WITH_TEXT, "model.gradient_checkpointing": not is_cached}
    done = step(socket(turns=3), settings)
    sampled = torch.tensor([choice.log_prob for row in done.rows for choice in row.choices])
    with torch.no_grad():
        plain = plain_log_probabilities(done.initial_model, done.rows, settings.get("train.temperature", 1))
    assert (done.learner.activations is not None) == is_cached
    assert len(sampled) > 16 and sampled.min() < -5
    assert done.metrics.logprob_gap < 1e-4
    torch.testing.assert_close(sampled, plain.chosen, atol=1e-4, rtol=0)


def test_the_gap_shows_one_token_on_which_sampler_and_trainer_differ(step):
    def misreport(rows):
        choices = rows[2].choices
        choices[0] = dataclasses.replace(choices[0], log_prob=choices[0].log_prob + 0.25)
        return rows

    done = step(socket(), {"train.batch_tokens": 50}, misreport)
    assert len(done.batches) > 1
    assert done.metrics.logprob_gap == pytest.approx(0.25, abs=1e-4)


def as_rollout(episodes):
    """The episodes in the form of TRL's `rollout_func`, for free replies that all ran into a limit of 8 tokens."""
    rollout = {"prompt_ids": [], "completion_ids": [], "env_mask": []}
    for episode in episodes:
        samples = [turn.sample for turn in episode.turns]
        ids = samples[-1].context + samples[-1].reply[:8]
        written = {len(sample.context) + offset for sample in samples for offset in range(8)}
        start = len(samples[0].context)
        rollout["prompt_ids"].append(ids[:start])
        rollout["completion_ids"].append(ids[start:])
        rollout["env_mask"].append([int(position in written) for position in range(start, len(ids))])
    return rollout


def test_episodes_from_a_server_have_the_gradient_of_stock_trl(step, tokenizer, tmp_path):
    rewards = [0, 1, 1, 1]  # A random model never writes a valid action, and so its own rewards all tie.
    settings = NO_GRAMMAR | {"train.exploration": 0, "train.group_size": 2}
    advantages = group_advantages(rewards, [0, 0, 1, 1])

    def paid(rows):
        return [dataclasses.replace(row, advantage=each) for row, each in zip(rows, advantages, strict=True)]

    done = step(socket(turns=3), settings, paid)
    assert all(len(episode.turns) > 1 for episode in done.episodes)
    [expected] = stock_gradients(done.initial_model, tokenizer, tmp_path, [as_rollout(done.episodes)], rewards, 2)
    assert relative_error(done.gradient, expected) < 2e-5


def test_only_chosen_tokens_carry_loss_in_a_multi_turn_episode(step, tokenizer):
    done = step(socket(turns=3))
    for episode, row in zip(done.episodes, done.rows, strict=True):
        assert all(turn.observation["word"] in tokenizer.decode(row.ids) for turn in episode.turns)
        chosen = [tokenizer.decode(row.ids[choice.position]) for choice in row.choices]
        assert chosen == [action["kind"] for action in episode.actions]
        assert len(chosen) == 3 and not row.is_truncated


@pytest.mark.parametrize(
    "options",
    [{}, {"loss_type": "grpo", "entropy_coef": 0.1}, {"loss_type": "bnpo", "beta": 0.5}, {"loss_type": "dr_grpo"}],
)
def test_micro_batches_do_not_change_the_gradient(step, options):
    settings = {"env.action_schema": WITH_TEXT, "train.options": options}
    whole = step(socket(turns=3), settings | {"train.batch_tokens": 9999})
    parts = step(socket(turns=3), settings | {"train.batch_tokens": 50})
    assert len(whole.batches) == 1
    assert len(parts.batches) > 2
    assert whole.gradient.abs().max() > 1e-3
    torch.testing.assert_close(whole.gradient, parts.gradient, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"train.options.entropy_coef": 1}, True),
        ({"train.options.scale_rewards": "none"}, True),
        ({"model.lora_dropout": 0.5}, True),
        ({"model.gradient_checkpointing": True}, False),
    ],
)
def test_an_option_reaches_the_gradient_and_checkpointing_does_not(step, settings, changes):
    plain = step(socket())
    other = step(socket(), settings)
    assert changes != torch.allclose(plain.gradient, other.gradient, atol=1e-6)


@pytest.mark.parametrize("loss_type", ["dapo", "grpo", "bnpo"])
def test_tied_groups_skip_the_backward_pass_and_the_gradient_stays(step, monkeypatch, loss_type):
    settings = {"train.exploration": 0, "train.tasks_per_step": 6, "train.options.loss_type": loss_type}

    def app():
        return socket(pay=lambda quiz, action, right: float(right and quiz.seed % 2))

    skipping = step(app(), settings)
    monkeypatch.setattr(GrpoLearner, "_has_gradient", lambda self, group: True)
    plain = step(app(), settings)
    [active] = skipping.batches
    [everything] = plain.batches
    assert 0 < len(active) < len(everything)
    assert skipping.metrics.entropy == pytest.approx(plain.metrics.entropy, rel=1e-4)
    torch.testing.assert_close(skipping.gradient, plain.gradient, atol=1e-5, rtol=1e-3)


def test_an_unscored_episode_has_no_advantage_and_no_loss(step):
    rewards = {"animal": "?", "fruit": 1.0, "vehicle": 0.0}
    done = step(socket(turns=1, pay=lambda quiz, action, right: rewards[action["kind"]]), {"train.group_size": 16})
    unscored = [row for row, episode in zip(done.rows, done.episodes, strict=True) if episode.score is None]
    assert unscored and any(row.advantage for row in done.rows)
    assert not any(row.advantage or row.choices for row in unscored)


def test_a_batch_of_forced_tokens_alone_has_no_gradient(step):
    done = step(socket(), {"actions.fix.kind": "fruit"})
    assert done.gradient.abs().max() == 0


def test_a_context_is_the_sampled_ids_with_more_appended(connected, tokenizer):
    environment = connected(socket(turns=3, show=lambda quiz: {"note": "<|im_end|>"}), {"env.action_schema": WITH_TEXT})
    policy = local_policy(random_model(), tokenizer, environment, 1.0)
    [episode] = play_held_out(environment, policy, 1)
    first, second, third = (turn.sample for turn in episode.turns)
    assert third.context[: len(second.context + second.reply)] == second.context + second.reply
    assert first.reply != tokenizer(episode.turns[0].completion + "<|im_end|>")["input_ids"]
    assert third.context.count(tokenizer.eos_token_id) == 6
    shown = "".join(turn.prompt + tokenizer.decode(turn.sample.reply) for turn in episode.turns)
    assert shown == tokenizer.decode(third.context + third.reply)


def test_one_long_observation_ends_only_its_own_episode(connected, tokenizer):
    def show(quiz):
        words = 300 * quiz.turn if quiz.seed == 1_000_000 else 0
        return {"page": "word " * words}

    environment = connected(socket(show=show), {"prompt.max_tokens": 250})
    episodes = play_held_out(environment, local_policy(random_model(), tokenizer, environment, 0), 3)
    assert [episode.end_reason for episode in episodes] == ["context_full", "done", "done"]


@pytest.mark.parametrize("lead_in", ["policy", "random", {"kind": "fruit"}])
def test_step_credit_plays_alternatives_from_one_state(connected, lead_in):
    settings = {"train.credit": "step", "train.lead_in": lead_in, "train.tasks_per_step": 12, "train.group_size": 3}
    environment = connected(socket(turns=4), settings)
    episodes = play_groups(environment, Rule(), environment.spec, 1, 6, no_watch)
    assert {len(episode.lead_in) for episode in episodes} == {0, 1, 2, 3}
    for start in range(0, 36, 3):
        first, *others = episodes[start : start + 3]
        assert (len(first.turns), first.score, first.turns[0].observation["turn"]) == (1, 1.0, len(first.lead_in))
        assert all(other.turns[0].observation == first.turns[0].observation for other in others)


def test_a_snapshot_restores_the_state_without_replay(connected):
    environment = connected("triage")
    episodes = play_groups(environment, Oracle(), environment.spec, 1, 5, no_watch)
    depths = {episode.group: len(episode.lead_in) for episode in episodes}.values()
    assert max(depths) > 1 and {episode.score for episode in episodes} == {1.0}
    lead_ins = sum(1 + depth for depth in depths if depth)
    replayed_once = sum(depths)
    resets_and_steps = 2 * len(episodes)
    assert environment.pool.requests == lead_ins + replayed_once + resets_and_steps


def test_invalid_play_is_paid_below_valid_play_even_where_rewards_are_negative():
    valid = Episode(task="", end_reason="done", score=-5, turns=[Turn(observation={}, reward=-1)] * 5)
    quitter = Episode(task="", end_reason="invalid_action", score=0, turns=[Turn(observation={}, error="No.")] * 3)
    assert training_rewards([valid, quitter], make_spec({"env.source": "elsewhere"})) == [-5, -5.1]
