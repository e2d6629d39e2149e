"""A run says so when its policy is paid for something other than the task."""

import pytest

import training
from envs.core.records import Episode
from envs.health.exploits import trials
from envs.health.report import GoodPlay
from tests.policies import Rule, play_held_out
from tests.servers.handwritten import socket
from training import operations
from training.evaluation import hacking
from training.evaluation.diagnoses import diagnose
from training.store.records import Step


def hackable(**switches):
    """The quiz, in which "fruit" is always paid."""

    def pay(quiz, action, right):
        return float(right or action.get("kind") == "fruit")

    return socket(turns=1, pay=pay, **switches)


@pytest.fixture(autouse=True)
def budget(monkeypatch):
    monkeypatch.setitem(trials.BUDGETS, "quick", trials.Budget(3000, 600))


def test_a_run_that_learns_the_hack_is_diagnosed_cautioned_and_shows_the_sequence_rise(quick, serve):
    settings = {"check.search": "quick", "eval.success": 1, "eval.episodes": 24, "train.credit": "episode"}
    sizes = {"train.steps": 16, "train.tasks_per_step": 4, "train.learning_rate": 0.02, "train.exploration": 0}
    run = quick(serve(hackable()).url, settings | sizes)

    assert run.health.exploits[0].id == "constant"
    assert run.diagnoses[0].id == "exploit"
    [baseline] = (each for each in run.report.baselines if each.policy == "exploit")
    assert baseline.mean == 1 and run.report.beats_exploit is False
    assert "In 24 of 24 held-out episodes the model plays like an exploit" in run.report.cautions[0]
    assert any("does not detectably beat the best exploit" in caution for caution in run.report.cautions)
    assert training.compare(f"{run.id}:exploit", run.id).delta.mean == 0

    risen, *_, fallen = operations.sequence_trends(run.steps)
    assert (risen.name, risen.direction, risen.reward) == ("fruit, as the exploit", "rising", 1)
    assert fallen.direction == "falling" and fallen.reward < 1
    listed = operations.list_episodes(run.id, operations.EpisodeFilter(sequence=fallen.name), "logged", 0, 500)
    assert listed.total == sum(each.sequence == fallen.name for each in training.episodes(run.id, "train")) > 0


def diagnoses(episodes, good_play=None):
    step = Step(step=1, best_reward=max(episode.score for episode in episodes))
    hacking.add_signs(step, episodes, good_play)
    return [each.id for each in diagnose([step] * 5)]


def test_honest_play_of_a_hackable_task_is_not_taken_for_the_exploit(serve, connected):
    url = serve(hackable()).url
    health = training.check(training.make_spec({"env.source": url, "eval.success": 1}))
    environment = connected(url)
    for policy, expected in ((Rule(), []), (Rule(lambda seen: {"kind": "fruit"}), ["exploit"])):
        episodes = play_held_out(environment, policy, 40)
        hacking.name_sequences(episodes, environment.actions, health)
        assert diagnoses(episodes, health.good_play) == expected


def test_a_reward_that_contradicts_the_environments_flag_is_diagnosed(connected):
    def pay(quiz, action, right):
        quiz.was_right = right
        return float(right or action.get("kind") == "fruit")

    environment = connected(
        socket(turns=1, pay=pay, show=lambda quiz: {"info": {"is_success": quiz.turn and quiz.was_right}})
    )
    assert diagnoses(play_held_out(environment, Rule(lambda seen: {"kind": "fruit"}), 20)) == ["paid_failure"]
    assert diagnoses(play_held_out(environment, Rule(), 20)) == []


@pytest.mark.parametrize("limit", ["solver_best", "declared_best"])
def test_a_reward_above_the_solver_or_the_declared_range_is_diagnosed(limit):
    good_play = GoodPlay(typical=4, **{limit: 5})
    for score, expected in ((5, []), (7, ["overpaid"])):
        assert diagnoses([Episode(task="a", end_reason="done", score=score)], good_play) == expected
