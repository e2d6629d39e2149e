import itertools
import random

import pytest

from envs.bundled import load
from envs.bundled.base import create_app
from envs.bundled.triage.queue import SCENARIOS, generate_queue, wordings
from envs.core.policy import Start
from envs.core.records import Task, mean_score
from envs.core.spec import EnvSpec
from envs.play.baselines import Oracle, Script, blind_candidates, play_each
from envs.play.episode import play
from tests.policies import play_held_out


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_oracle_scores_one_and_no_blind_policy_passes_four_tenths(connected, scenario):
    environment = connected("triage", {"env.tasks": [scenario]})
    good = play_held_out(environment, Oracle(), 200)
    assert {episode.score for episode in good} == {1.0}
    look = {"action_type": "query_history"}
    constants = blind_candidates(environment, good)
    candidates = [*constants, *(Script((look, script.actions[0])) for script in constants)]
    results = play_each(environment, candidates, environment.tasks.held_out(100))
    assert max(map(mean_score, results)) <= 0.4


def test_release_week_needs_every_kind_of_action(connected):
    episodes = play_held_out(connected("triage", {"env.tasks": ["release_week"]}), Oracle(), 50)
    assert len({action["action_type"] for episode in episodes for action in episode.actions}) == 9


def test_every_class_has_enough_wordings_and_the_splits_share_none():
    train = wordings("train")
    test = wordings("test")
    for name in set(train) - {"parts", "sites"}:
        assert len(set(train[name] + test[name])) >= 25
    train_texts = {text for texts in train.values() for text in texts}
    test_texts = {text for texts in test.values() for text in texts}
    assert not train_texts & test_texts


def test_held_out_issues_never_occur_in_training(connected):
    environment = connected("triage")
    training = play(environment, Oracle(), [Start(environment.tasks.training(0, index)) for index in range(500)])
    held_out = play_held_out(environment, Oracle(), 200)

    def issues(episodes):
        return {turn.observation["issue"] for episode in episodes for turn in episode.turns}

    assert not issues(training) & issues(held_out)


@pytest.mark.parametrize("split", ["train", "test"])
def test_no_issue_names_its_answer(split):
    for scenario, seed in itertools.product(SCENARIOS, range(200)):
        for item in generate_queue(scenario, random.Random(seed), split):
            text = item.shown.get("issue", "").lower()
            assert not any(word in text for word in ("bug", "feature", "question", "spam", "request_info"))


def test_merging_a_failing_pull_request_is_punished_in_its_own_part(connected):
    seed = next(
        seed
        for seed in range(99)
        if generate_queue("release_week", random.Random(f"release_week {seed}"), "train")[0].kind == "failing"
    )
    start = Start(Task({"scenario": "release_week"}, seed), max_turns=1)
    [turn] = play(connected("triage"), Script(({"action_type": "merge_pr"},)), [start])[0].turns
    assert (turn.reward, turn.parts) == (-0.5, {"decision": 0.0, "harm": -0.5})


@pytest.mark.parametrize("action", [{"action_type": "label"}, {"action_type": "wait", "label": "bug"}])
def test_each_action_takes_only_its_own_field(connected, action):
    for environment in (connected("triage"), connected(create_app(load(EnvSpec())))):
        assert environment.actions.problem(action)
        assert "`label`" in play_held_out(environment, Script((action,)), 1)[0].turns[0].error
