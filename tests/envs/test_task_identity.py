"""What varies between two resets of one task is noise, and what differs behind equal openings is hidden state."""

import random
import secrets
import tempfile
import time
import uuid

import pytest

from envs.core.identity import TaskIdentity
from tests.policies import Rule, play_held_out
from tests.servers import standard
from tests.servers.handwritten import socket
from tests.servers.quiz import one_question
from training import check, make_spec

NOISE = {
    "short id": lambda quiz: {"ticket": secrets.token_hex(3)},
    "id in text": lambda quiz: {"note": f"Request {secrets.token_hex(4)} has been filed. Name the kind."},
    "digits": lambda quiz: {"note": f"You are caller {random.randrange(10**5, 10**6)} today."},
    "temporary path": lambda quiz: {"note": f"Your files are in {tempfile.mktemp()}/data.csv, as usual."},
    "uuid": lambda quiz: {"job": {"name": f"job-{uuid.uuid4()}"}},
    "latency": lambda quiz: {"stats": [{"took": random.randrange(10, 99)}]},
    "clock in whole seconds": lambda quiz: {"at": int(time.time())},
    "id of the session": lambda quiz: {"folder": f"/work/s{id(quiz):x}"},
    "echo of the seed": lambda quiz: {"note": f"Seed {quiz.seed}"},
}


@pytest.fixture
def checks_of(serve):
    """Checks an app, and returns each check by the last part of its id, with the assumptions under "assumed"."""

    def examine(app, **settings):
        health = check(make_spec({"env.source": serve(app).url}, settings))
        return {each.id.partition(".")[2]: each for each in health.checks} | {"assumed": health.assumptions}

    return examine


@pytest.mark.parametrize("name", NOISE)
def test_one_question_is_one_task_whatever_noise_it_carries(checks_of, name):
    found = checks_of(socket(turns=1, start=one_question, show=NOISE[name]))
    assert (found["seed_control"].status, found["episode_isolation"].status) == ("pass", "pass")
    assert found["task_variety"].status == "warn"
    assert "gave 1 distinct task." in found["task_variety"].detail


def test_noise_is_listed_and_can_be_overruled(checks_of):
    app = socket(turns=1, show=NOISE["id in text"])
    found = checks_of(app)
    assert found["task_variety"].status == "pass"
    assert [each.subject for each in found["assumed"] if "env.noisy_fields" in each.undo] == ["note"]
    assert checks_of(app, **{"env.noisy_fields": []})["seed_control"].status == "warn"


@pytest.mark.parametrize("source", ["the seed", "chance"])
def test_slight_noise_in_the_reward_makes_no_tasks(checks_of, source):
    def pay(quiz, action, right):
        return right + (random.Random(quiz.seed) if source == "the seed" else random).gauss(0, 0.001)

    found = checks_of(socket(turns=1, start=one_question, pay=pay))
    assert found["seed_control"].status == "pass"
    assert "gave 1 distinct task." in found["task_variety"].detail


def test_a_question_that_ignores_its_seed_is_no_noise_even_if_nobody_solves_it(checks_of):
    def show(quiz):
        return {"word": f"What is {random.randrange(100)} + {random.randrange(100)}?", "shelf": 0}

    found = checks_of(socket(turns=1, show=show, pay=lambda quiz, action, right: 0.1 * (action.get("kind") == "fruit")))
    assert (found["seed_control"].status, found["task_variety"].status) == ("warn", "pass")


def hidden_rows(quiz):
    """Only asking for fruit shows the database, which differs by seed."""
    shown = quiz.turn and quiz.asked == "fruit"
    return {"word": "Find the answer.", "shelf": random.Random(quiz.seed).randrange(1000) if shown else 0}


def test_a_database_behind_one_opening_line_makes_distinct_tasks(checks_of):
    def pay(quiz, action, right):
        quiz.asked = action.get("kind")
        return 0.0

    found = checks_of(socket(show=hidden_rows, pay=pay))["task_variety"]
    assert found.status == "pass"
    assert "hidden state" in found.detail


def test_state_that_no_random_action_reveals_makes_distinct_tasks(checks_of):
    state = property(lambda self: standard.State(rows=random.Random(self.game.seed).sample(range(99), 3)))
    app = standard.standard(show=lambda quiz: {"word": "?", "shelf": 0}, pay=lambda *_: 0.0, methods={"state": state})
    found = checks_of(app)["task_variety"]
    assert found.status == "pass"
    assert "state differs by seed" in found.detail


def test_three_tasks_behind_one_opening_are_three(checks_of):
    def start(quiz):
        quiz.rng.seed(quiz.arguments.get("level"))

    def show(quiz):
        return {"word": "?", "shelf": "abc".index(quiz.arguments.get("level", "a")) if quiz.turn else 0}

    found = checks_of(socket(start=start, show=show), **{"env.tasks": ["a", "b", "c"], "env.task_argument": "level"})
    assert "gave 3 distinct tasks." in found["task_variety"].detail
    assert "of 3 tasks" in found["training_signal"].detail


def test_hidden_state_in_one_level_does_not_multiply_the_others(serve, connected):
    def show(quiz):
        level = quiz.arguments.get("level", "a")
        drawn = random.Random(quiz.seed).randrange(10**6) if level == "c" and quiz.turn else 0
        return {"word": level, "shelf": drawn}

    levels = {"env.tasks": ["a", "b", "c"], "env.eval_tasks": ["a", "b", "c"], "env.task_argument": "level"}
    environment = connected(socket(show=show, pay=lambda *_: 0.0), levels)
    episodes = play_held_out(environment, Rule(lambda seen: {"kind": "fruit"}), 24)
    assert TaskIdentity.measure(episodes).count(episodes) == 1 + 1 + 8
