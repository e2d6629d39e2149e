"""The user's own rewards: weights, task rewards, and shaping."""

import re
from pathlib import Path

import pytest

import training
from envs.play.baselines import Script
from tests.policies import play_held_out, scores
from tests.servers.handwritten import socket
from training.pipeline.play import Game

FUNCTIONS = """
def by_level(completions, level, **kwargs):
    return [each * completion[0]["content"].count("fruit") for completion, each in zip(completions, level)]

async def flattery(prompts):
    return [100.0 if prompt[0]["role"] == "user" else None for prompt in prompts]

def tokens(completion_ids):
    return [len(ids) for ids in completion_ids]

def broken(completions, **kwargs):
    return [1.0]

def nonsense(completions, **kwargs):
    return [float("nan")] * len(completions)
"""


@pytest.fixture
def own(tmp_path):
    """Gives the reference to one of the `FUNCTIONS`, by name."""
    (tmp_path / "rewards.py").write_text(FUNCTIONS)
    return lambda name: f"{tmp_path / 'rewards.py'}:{name}"


def test_weights_scale_named_parts(connected):
    spam = Script(({"action_type": "close_spam"},))
    [plain] = play_held_out(connected("triage"), spam, 1)
    [weighted] = play_held_out(connected("triage", {"reward.weights.harm": 4}), spam, 1)
    assert [turn.reward for turn in weighted.turns] == [-1 if turn.reward < 0 else 1 for turn in plain.turns]
    health = training.check(training.make_spec({"reward.weights.hram": 4}))
    assert "names hram, which no turn had" in health.summary


def test_a_task_reward_gets_the_tasks_columns_and_scores_an_environment_that_pays_nothing(connected, own):
    settings = {"env.tasks": [{"level": 3}], "reward.functions": own("by_level"), "reward.weights.by_level": 2}
    assert scores(connected(socket(pay=lambda *_: None), settings), Script(({"kind": "fruit"},)), 2) == [6, 6]
    assert scores(connected(socket(), {"reward.functions": own("nonsense")}), count=2) == [None, None]
    with pytest.raises(training.EnvlabError, match="gave 1 rewards for 6 episodes"):
        scores(connected(socket(), {"reward.functions": own("broken")}))


def test_functions_of_one_name_in_two_files_both_pay(connected, tmp_path):
    for name, paid in (("acc", 10), ("fmt", 0.5)):
        (tmp_path / f"{name}.py").write_text(
            f"def reward(completions, **kwargs):\n    return [{paid}] * len(completions)\n"
        )
    both = {"reward.functions": [f"{tmp_path}/acc.py:reward", f"{tmp_path}/fmt.py:reward"]}
    [episode] = play_held_out(connected(socket(pay=lambda *_: None), both), count=1)
    assert (episode.score, episode.extra) == (10.5, {"acc.reward": 10, "fmt.reward": 0.5})
    weighted = both | {"reward.weights": {"reward": 2, "fmt.reward": 4}}
    assert scores(connected(socket(pay=lambda *_: None), weighted), count=1) == [22]


def test_the_manuals_example_pays_the_answer_and_nothing_else(connected, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "own-python.md").read_text("utf-8")
    (tmp_path / "rewards.py").write_text(re.search(r"```python\n(import json.*?)```", manual, re.DOTALL)[1])
    (tmp_path / "tasks.csv").write_text("question,answer\n6 times 7,42\n")
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    app = socket(turns=1, pay=lambda *_: None, documents={"/schema": {"action": schema}})
    settings = {"env.tasks": str(tmp_path / "tasks.csv"), "reward.functions": f"{tmp_path}/rewards.py:exact"}
    environment = connected(app, settings)
    said = ("42", " 42 ", "41 42 43", "420", "")
    assert [scores(environment, Script(({"answer": text},)), 1)[0] for text in said] == [1, 1, 0, 0, 0]


def test_shaping_is_logged_apart_and_never_enters_evaluation(quick, serve, own):
    run = quick(serve(socket()).url, {"reward.shaping": own("flattery"), "reward.format_bonus": 0.5})
    assert run.steps[0].shaping_parts == {"flattery": 100, "format_bonus": 0.5}
    assert max(run.steps[0].reward, run.report.before.mean, run.report.after.mean) <= 2


def test_a_function_is_given_the_token_ids_that_a_model_wrote(serve, tiny, own):
    settings = {"env.source": serve(socket(turns=1)).url, "model.name": tiny, "reward.functions": own("tokens")}
    game = Game(training.make_spec(settings))
    game.let_play(tiny)
    assert game.episode.extra["tokens"] > 0


def test_replies_that_do_not_parse_are_counted_penalised_and_diagnosed(quick, serve):
    run = quick(serve(socket()).url, {"actions.grammar": False, "actions.max_tokens": 8, "train.steps": 3})
    assert sum(run.steps[0].faults.values()) == 24
    assert run.steps[0].shaping == pytest.approx(-0.3)
    assert "cut_off" in {diagnosis.id for diagnosis in run.diagnoses}


@pytest.mark.parametrize("reference", ["nowhere.py:f", "math:nothing", "f"])
def test_a_function_that_cannot_be_loaded_is_refused_before_a_run(reference):
    with pytest.raises(training.EnvlabError, match="reward function"):
        training.train(training.make_spec({"reward.shaping": reference}))
