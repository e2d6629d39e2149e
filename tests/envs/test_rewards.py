"""How a server's rewards are read, whatever their form, and become a score."""

import pytest

from envs.core.records import Turn, score
from envs.sources.replies import read_reply
from tests.policies import play_held_out, scores
from tests.servers.handwritten import http, socket


@pytest.mark.parametrize(
    ("reward", "total", "parts", "note"),
    [
        ({"value": 0.5, "style": 0.1}, 0.5, {"style": 0.1}, "its `value`"),
        ({"score": 1, "breakdown": {"a": 0.75, "b": 0.25}}, 1.0, {"a": 0.75, "b": 0.25}, "its `score`"),
        ({"total": 0, "reason": "wrong"}, 0.0, {}, "its `total`"),
        ({"speed": 0.25, "style": 0.5}, 0.75, {"speed": 0.25, "style": 0.5}, "the sum"),
    ],
)
def test_a_reward_object_gives_its_total_or_its_sum_and_says_which(connected, reward, total, parts, note):
    turn = play_held_out(connected(http(pay=lambda *_: reward)), count=1)[0].turns[0]
    assert (turn.reward, turn.parts) == (total, parts)
    assert note in read_reply({"reward": reward}).reward_note


@pytest.mark.parametrize(
    "extra",
    [
        {"info": {"reward_breakdown": {"style": 0.5}}},
        {"metadata": {"rewards": {"style": 0.5}}},
        {"reward_parts": {"style": 0.5}},
    ],
)
def test_reward_parts_are_kept_and_stay_out_of_the_observation(connected, extra):
    inside = http(show=lambda quiz: extra)
    beside = http(
        shape=lambda seen, reward=None, done=None: {"observation": seen, "reward": reward, "done": done, **extra}
    )
    for app in (inside, beside):
        turn = play_held_out(connected(app), count=1)[0].turns[1]
        assert turn.parts == {"style": 0.5}
        assert set(turn.observation) == {"word", "shelf", "turn"}


@pytest.mark.parametrize("reward", [float("nan"), float("inf"), "1.0", [1], None, {"a": float("nan")}])
def test_a_malformed_or_missing_reward_leaves_the_episode_unscored(connected, reward):
    assert scores(connected(socket(pay=lambda *_: reward)), count=2) == [None, None]


@pytest.mark.parametrize(("reduce", "expected"), [("sum", 1.0), ("mean", 1.0), ("last", 1.0)])
def test_a_null_reward_adds_nothing(connected, reduce, expected):
    app = socket(turns=3, pay=lambda quiz, action, right: 1.0 if quiz.turn == 1 else None)
    assert scores(connected(app, {"reward.reduce": reduce}), count=1) == [expected]


def test_an_episode_cut_before_its_reward_scores_zero_and_is_not_left_unscored(connected):
    app = socket(turns=9, pay=lambda quiz, action, right: 1.0 if quiz.turn == 8 else None)
    [episode] = play_held_out(connected(app, {"env.max_turns": 3}), count=1)
    assert (episode.end_reason, episode.score, len(episode.turns)) == ("max_turns", 0.0, 3)


def test_an_invalid_turn_counts_in_the_mean():
    turns = [Turn(observation={}, reward=1.0), Turn(observation={}, error="No."), Turn(observation={}, reward=0.5)]
    assert [score(turns, reduce) for reduce in ("sum", "mean", "last")] == [1.5, 0.5, 0.5]


def test_no_action_is_sent_after_done(connected):
    app = socket(turns=2)
    play_held_out(connected(app), count=1)
    assert app.state.seen["step", 1_000_000] == 2
