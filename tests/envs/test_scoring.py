"""The environment's failure is never a score, and not playing is never a gain."""

import itertools

import pytest
from fastapi.responses import PlainTextResponse
from hypothesis import given
from hypothesis import strategies as st

from envs.core.records import Decision, Episode, Turn
from envs.core.scoring import Floors, Rank, rank, set_scores
from envs.core.spec import RewardSpec
from envs.play.baselines import Script, best_of
from tests.policies import Apologising, Rule, play_held_out, training_rewards
from tests.servers import standard
from tests.servers.handwritten import http, socket
from tests.servers.quiz import KINDS, best_action, wrong_action
from training import make_spec
from training.pipeline.rollouts import play_groups

turns = st.one_of(
    st.builds(Turn, observation=st.just({}), reward=st.none() | st.floats(-1e9, 1e9)),
    st.just(Turn(observation={}, error="No.")),
)
episodes = st.builds(
    Episode,
    task=st.just("t"),
    end_reason=st.sampled_from(["done", "max_turns", "invalid_action", "context_full", "lost"]),
    turns=st.lists(turns, min_size=1, max_size=4),
)


@given(st.lists(episodes, min_size=2, max_size=6), st.sampled_from(["sum", "mean", "last"]), st.floats(0, 100))
def test_whatever_the_rewards_no_episode_outranks_one_that_got_further(group, reduce, bonus):
    spec = make_spec({"env.source": "elsewhere", "reward.reduce": reduce, "reward.format_bonus": bonus})
    set_scores(group, spec.reward, Floors())
    rewards = training_rewards(group, spec)
    assert all(episode.score is None for episode in group if episode.end_reason == "lost")
    scored = [index for index, episode in enumerate(group) if episode.score is not None]
    for lower, higher in itertools.permutations(scored, 2):
        if rank(group[lower], spec.reward) < rank(group[higher], spec.reward):
            assert group[lower].score <= group[higher].score
            assert rewards[lower] < rewards[higher]


def paid(*rewards, end_reason="done"):
    return Episode(task="t", end_reason=end_reason, turns=[Turn(observation={}, reward=each) for each in rewards])


def test_the_maze_in_the_explanation_of_the_rule_scores_as_it_says():
    gives_up = Episode(task="t", end_reason="invalid_action", turns=[Turn(observation={}, error="No.")] * 3)
    group = [
        paid(-1, -1, 4),
        paid(*[-1] * 8, 4),
        paid(*[-1] * 10, end_reason="max_turns"),
        gives_up,
        paid(-1, end_reason="lost"),
    ]
    set_scores(group, RewardSpec(), Floors())
    assert [episode.score for episode in group] == [2, -4, -10, -10, None]
    assert [episode.capped_from for episode in group] == [None, None, None, 0, None]


def test_a_cap_flattens_scores_but_training_keeps_the_order_of_unfinished_play():
    group = [paid(-1), paid(2, 3, end_reason="max_turns"), paid(1, 1, end_reason="max_turns")]
    spec = make_spec({"env.source": "elsewhere"})
    set_scores(group, spec.reward, Floors())
    assert [(episode.score, episode.capped_from) for episode in group] == [(-1, None), (-1, 5), (-1, 2)]
    assert training_rewards(group, spec) == pytest.approx([-1, -1.1, -4.1])


def test_where_lasting_is_the_aim_a_cut_episode_keeps_what_it_earned():
    group = [paid(-1), paid(2, 3, end_reason="max_turns")]
    spec = RewardSpec(cut_short="earned")
    set_scores(group, spec, Floors())
    assert [episode.score for episode in group] == [-1, 5]
    assert rank(group[1], spec) is Rank.FINISHED


def test_rewards_that_cancel_tie_with_zero():
    group = [paid(0.1, 0.2, -0.3), paid(0.0)]
    set_scores(group, RewardSpec(), Floors())
    assert [episode.score for episode in group] == [0, 0]


def waiting():
    """Right costs 1 and wrong 5. `wait` pays nothing, and the episode goes on."""

    def pay(quiz, action, right):
        quiz.turns = float("inf") if action["kind"] == "wait" else 0
        if action["kind"] == "wait":
            return None
        return -1 if right else -5

    schema = {"type": "object", "properties": {"kind": {"enum": ["wait", *KINDS]}}, "required": ["kind"]}
    return socket(pay=pay, documents={"/schema": {"action": schema}})


class OneKindForEachMember:
    """The first member of a group waits, and each of the others names another kind."""

    def act(self, episodes):
        kinds = ["wait", *KINDS]
        return [Decision.of({"kind": kinds[episode.start.member]}) for episode in episodes]


@pytest.mark.parametrize("settings", [{"train.credit": "step"}, {"env.max_turns": 1}, {}])
def test_waiting_is_trained_below_the_costliest_answer(connected, settings):
    environment = connected(waiting(), settings | {"train.group_size": 4, "train.tasks_per_step": 1})
    group = play_groups(environment, OneKindForEachMember(), environment.spec, 1, 1, lambda ended: None)
    wait, *answers = training_rewards(group, environment.spec)
    assert sorted(answers) == [-5, -5, -1]
    assert wait == pytest.approx(-5.1)


def test_the_blind_search_does_not_choose_waiting(connected):
    environment = connected(waiting(), {"env.max_turns": 2})
    candidates = [Script(({"kind": kind},)) for kind in ("wait", *KINDS)]
    best, played = best_of(environment, candidates, environment.tasks.held_out(12), 48)
    assert best != 0
    assert {episode.score for episode in played[0]} == {-5}


def test_apologising_on_some_tasks_costs_as_much_as_the_worst_answer(connected):
    environment = connected(socket(turns=1, pay=lambda quiz, action, right: right - 10))
    rules = [lambda seen: None, best_action, wrong_action]
    policy = Apologising(lambda seen: rules[seen["shelf"] % 3](seen))
    played = play_held_out(environment, policy, 18)
    outcomes = {(episode.end_reason, episode.score) for episode in played}
    assert outcomes == {("invalid_action", -10), ("done", -9), ("done", -10)}


def broken_grader(quiz, action, right):
    raise RuntimeError("The judge's key has expired.")


@pytest.mark.parametrize("settings", [{}, {"env.max_turns": 1}])
@pytest.mark.parametrize(
    ("app", "words"),
    [
        (lambda: standard.standard(pay=broken_grader), "The judge's key has expired."),
        (lambda: http(sessions=True, gate=lambda path, _: path == "/step" and PlainTextResponse("", 500)), "HTTP 500"),
    ],
    ids=["socket", "http"],
)
def test_an_error_that_every_action_draws_leaves_the_episode_unscored(connected, app, words, settings):
    played = play_held_out(connected(app(), settings), count=2)
    assert [(episode.end_reason, episode.score) for episode in played] == [("lost", None)] * 2
    assert words in played[0].detail


def test_an_error_that_another_action_avoids_is_the_policys(connected):
    def pay(quiz, action, right):
        return broken_grader(quiz, action, right) if action["kind"] == "fruit" else float(right)

    played = play_held_out(connected(standard.standard(pay=pay)), Rule(lambda seen: {"kind": "fruit"}), 2)
    assert [(episode.end_reason, episode.score) for episode in played] == [("invalid_action", 0)] * 2


def test_an_error_that_passes_is_not_the_policys_and_the_episode_is_replayed(connected):
    failures = []

    def pay(quiz, action, right):
        return broken_grader(quiz, action, right) if failures and failures.pop() else float(right)

    environment = connected(standard.standard(pay=pay))
    failures += [True] * 3
    [episode] = play_held_out(environment, count=1)
    assert (episode.score, episode.replays) == (2, 1)
