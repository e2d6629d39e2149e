"""`train.leave_out` keeps the tasks that are always or never solved out of training."""

import pytest

import training
from tests.projects import write
from tests.servers.handwritten import socket
from training.pipeline import screening
from training.store.home import open_run
from training.store.monitor import Stopped

REWARD = """
    def pay(completions, kind, **columns):
        return [float(each == "easy") for each in kind]
"""
SETTINGS = {"train.leave_out": "both", "train.credit": "episode", "train.screen_tries": 6, "eval.episodes": 6}


def by_level(quiz, action, right):
    return {"easy": 1.0, "hard": 0.0}.get(quiz.arguments.get("level"), float(right))


def levels(*names):
    return {"env.tasks": [{"level": name} for name in names], "train.force": True}


def played(run, phase):
    return [(each.step, each.group, each.task, each.actions, each.score) for each in training.episodes(run.id, phase)]


@pytest.fixture
def quiz(serve):
    return serve(socket(turns=1, pay=by_level)).url


def test_listed_tasks_are_left_out_of_training_alone_and_a_resume_is_exact(quick, quiz, monkeypatch):
    settings = SETTINGS | levels("easy", "open", "hard", "other")
    settings |= {"train.screen_tries": 16, "eval.tries": 2, "eval.temperature": 1}
    monkeypatch.setattr(screening, "BATCH_EPISODES", 32)
    whole = quick(quiz, settings)
    assert (whole.screening.always_solved, whole.screening.never_solved, whole.screening.left_out) == (1, 1, [0, 2])
    assert "leaves out 2, and keeps 2" in whole.screening.sentence
    assert {each.reset["level"] for each in training.episodes(whole.id, "train")} == {"open", "other"}
    held_out = [each.task for each in training.episodes(whole.id, "after")]
    assert held_out == [each.task for each in training.episodes(whole.id, "before")]
    assert any("easy" in task for task in held_out)
    assert not {each.task for each in training.episodes(whole.id, "screen")} & set(held_out)
    tries = whole.report.tries
    assert [[rate.k for rate in rates] for rates in (tries.before, tries.after, tries.random)] == [[1, 2]] * 3

    batches = []
    play = screening.play

    def stop_at_the_second_batch(environment, policy, starts, watch):
        batches.append(starts[0].group)
        if len(batches) == 2:
            raise Stopped
        return play(environment, policy, starts, watch)

    monkeypatch.setattr(screening, "play", stop_at_the_second_batch)
    stopped = quick(quiz, settings, status="stopped")
    before = open_run(stopped.id).state().seconds["before"]
    resumed = training.resume(stopped.id)
    assert (resumed.status, resumed.screening, batches) == ("done", whole.screening, [0, 2, 2])
    assert resumed.report.seconds["before"] == before
    for phase in ("screen", "train", "after"):
        assert played(resumed, phase) == played(whole, phase)


def test_rows_of_a_table_are_left_out_and_an_epoch_is_over_the_rest(quick, tmp_path):
    rows = "".join(f"Question {number}?,{'easy' if number % 2 else 'hard'}\n" for number in range(16))
    write(tmp_path, {"qa.csv": f"prompt,kind\n{rows}", "rewards.py": REWARD})
    settings = {
        "reward.functions": f"{tmp_path}/rewards.py:pay",
        "train.leave_out": "always_solved",
        "train.screen_tries": 2,
        "train.epochs": 1,
        "train.force": True,
        "actions.max_tokens": 8,
    }
    run = quick(str(tmp_path / "qa.csv"), SETTINGS | settings)
    found = run.screening
    assert (found.tasks, len(found.left_out)) == (12, found.always_solved)
    assert 0 < found.always_solved == 12 - found.never_solved
    assert len(run.steps) == (found.never_solved + 1) // 2
    assert {episode.score for episode in training.episodes(run.id, "train")} == {0}


def test_it_refuses_to_leave_no_task(quick, quiz):
    run = quick(quiz, SETTINGS | levels("easy", "hard"), status="failed")
    assert "would leave none to train on" in run.error and run.steps == []


def test_it_says_before_any_model_plays_that_seeds_cannot_be_left_out(quick, quiz):
    run = quick(quiz, SETTINGS, status="failed")
    assert "differ only by their seed" in run.error
    assert list(training.episodes(run.id, "before")) == []
