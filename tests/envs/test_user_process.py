"""The process in which the user's code runs: its imports, its failures and its batches."""

import json
import os
import venv

import psutil
import pytest

import training
from envs.core.errors import EnvlabError
from envs.play.baselines import Script
from envs.user_code.files import code_shipment
from envs.user_code.reference import Reference
from tests.policies import play_held_out, scores
from tests.projects import write

GAME = """
import os, signal, sys, time

class Game:
    "Press the button."

    def reset(self, **kwargs):
        self.done = False
        return "Ready."

    def press(self, how: str = "gently"):
        print("Pressed", how)
        if how == "hard":
            return 1 / 0
        if how == "for ever":
            time.sleep(60)
        if how == "past the alarm":
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            time.sleep(60)
        if how == "fatally":
            os._exit(3)
        self.done = True
        self.reward = 1.0
        return [sys.prefix, os.getpid(), os.environ.get("HF_TOKEN")]
"""


def pressing(how="gently"):
    return Script(({"tool_name": "press", "arguments": {"how": how}},))


@pytest.fixture
def game(tmp_path):
    return f"{write(tmp_path, {'game.py': GAME})}/game.py:Game"


@pytest.mark.parametrize("is_package", [True, False])
@pytest.mark.parametrize("file", ["rewards.py", "training/rewards.py", "envs/rewards.py"])
def test_the_users_envs_package_is_found_and_not_envlabs(connected, tmp_path, file, is_package):
    function = "from envs.grader import MARK\ndef pay(completions): return [MARK] * len(completions)"
    write(tmp_path, {file: function, "envs/grader.py": "MARK = 7", "qa.csv": "prompt\na\nb"})
    if is_package:
        write(tmp_path, {"envs/__init__.py": ""})
    environment = connected(f"{tmp_path}/qa.csv", {"reward.functions": f"{tmp_path}/{file}:pay"})
    assert scores(environment, Script(({"reply": ""},)), 1) == [7]


def test_a_module_under_the_current_folder_is_stored_as_its_file(connected, tmp_path, monkeypatch):
    write(tmp_path, {"kit/__init__.py": "", "kit/rules.py": GAME, "kit/game.py": "from .rules import Game"})
    monkeypatch.chdir(tmp_path)
    assert str(Reference.read("kit.game:Game")) == f"{tmp_path}/kit/game.py:Game"
    assert scores(connected("kit.game:Game"), pressing(), 1) == [1]


def test_it_runs_on_an_interpreter_without_packages_and_a_class_gets_no_token(connected, game, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    venv.create(tmp_path / "bare")
    environment = connected(game, {"env.python": str(tmp_path / "bare" / "bin" / "python")})
    [episode] = play_held_out(environment, pressing(), 1)
    prefix, pid, token = episode.final_observation["result"]
    assert (prefix, token) == (str(tmp_path / "bare"), None)
    environment.close()
    assert not psutil.pid_exists(pid)


def test_an_exception_names_the_users_line_and_check_shows_its_traceback(connected, game):
    [episode] = play_held_out(connected(game), pressing("hard"), 1)
    assert episode.turns[0].error == "ZeroDivisionError: division by zero (game.py, line 14)"
    health = training.check(training.make_spec({"env.source": game, "actions.choices.how": ["gently", "hard"]}))
    [traceback] = health.tracebacks
    assert "return 1 / 0" in traceback
    assert "user_code" not in traceback
    [crash] = [check for check in health.checks if check.id == "envlab.invalid_action"]
    assert crash.status == "warn"
    assert "game.py, line 14" in crash.detail


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("class Game:\n  def reset(self)\n", ["line 2", "SyntaxError"]),
        ("import no_such_package", ["line 1", "env.python"]),
        ("class Game:\n  def __init__(self):\n    raise KeyError('size')", ["line 3", "raise KeyError"]),
        ("class Game:\n  def reset(self): return {}['x']\n  def go(self): pass", ["line 2", "KeyError"]),
        ("class Game:\n  def reset(self, target): pass\n  def go(self): pass", ["target", "env.tasks"]),
        ("class Other: pass", ["no attribute 'Game'"]),
        ("class Game: pass", ["no method `reset`"]),
        ("raise SystemExit(2)", ["SystemExit"]),
    ],
)
def test_code_that_cannot_start_fails_the_check_with_its_cause(tmp_path, code, words):
    health = training.check(training.make_spec({"env.source": f"{write(tmp_path, {'game.py': code})}/game.py:Game"}))
    assert not health.trainable
    assert [word for word in words if word not in health.blocker.detail] == []


@pytest.mark.parametrize(("how", "words"), [("for ever", "line 16"), ("past the alarm", "env.timeout")])
def test_a_hang_times_out_and_the_next_episode_is_played(connected, game, monkeypatch, how, words):
    monkeypatch.setattr("envs.user_code.process.GRACE_SECONDS", 0.5)
    environment = connected(game, {"env.timeout": 0.3})
    [episode] = play_held_out(environment, pressing(how), 1)
    assert (episode.end_reason, episode.score) == ("lost", None)
    assert words in episode.detail
    assert scores(environment, pressing(), 2) == [1, 1]


def test_a_crash_is_survived_but_never_into_edited_code(connected, game, tmp_path):
    environment = connected(game)
    [episode] = play_held_out(environment, pressing("fatally"), 1)
    assert episode.score != 1
    assert scores(environment, pressing(), 2) == [1, 1]

    write(tmp_path, {"game.py": GAME.replace("1.0", "5.0")})
    os.utime(tmp_path / "game.py", (1, 1))
    assert scores(environment, pressing(), 1) == [1]
    assert scores(connected(game), pressing(), 1) == [5]
    with pytest.raises(EnvlabError, match="has changed"):
        play_held_out(environment, pressing("fatally"), 1)


def test_a_round_of_episodes_is_one_batch(connected, game, monkeypatch):
    environment = connected(game)
    batches = []
    exchange = environment.process._exchange
    monkeypatch.setattr(environment.process, "_exchange", lambda calls: batches.append(calls) or exchange(calls))
    assert scores(environment, pressing(), 40) == [1] * 40
    assert [(calls[0].method, len(calls)) for calls in batches] == [("reset", 40), ("step", 40), ("conclude", 40)]


def test_async_calls_of_a_batch_run_side_by_side(connected, tmp_path):
    code = """
    import asyncio
    waiting = []

    class Meeting:
        def reset(self):
            self.done = False

        async def press(self, how: str):
            waiting.append(self)
            while len(waiting) < 3:
                await asyncio.sleep(0.01)
            self.done = True

        async def get_reward(self):
            return len(waiting)
    """
    source = f"{write(tmp_path, {'meeting.py': code})}/meeting.py:Meeting"
    assert scores(connected(source, {"env.timeout": 5, "actions.choices.how": ["gently"]}), pressing(), 3) == [3, 3, 3]


def test_a_failing_reward_function_is_a_row_of_the_check(tmp_path):
    write(tmp_path, {"pay.py": "def pay(completions):\n    return [{}['mark']]"})
    health = training.check(training.make_spec({"reward.functions": f"{tmp_path}/pay.py:pay"}))
    assert "KeyError: 'mark' (pay.py, line 2)" in health.summary
    assert not health.trainable


def test_a_function_reads_whole_episodes_by_attribute(connected, game, tmp_path):
    code = """
    def pay(episodes):
        return [len(each.actions) + each.turns[0].reward + len(each.model_dump()["turns"]) for each in episodes]
    """
    write(tmp_path, {"pay.py": code, "game.py": GAME + "\n    def get_reward(self): return 4"})
    assert scores(connected(game, {"reward.functions": f"{tmp_path}/pay.py:pay"}), pressing(), 1) == [10]


def test_code_travels_with_what_it_imports_and_names_and_nothing_else(tmp_path):
    files = {
        "requirements.txt": "numpy",
        "envs/game.py": f"import json, kit.words\nfrom . import rules\nNAMES = {json.dumps(['data/a.txt', '.env'])}",
        "envs/rules.py": "",
        "envs/data/a.txt": "",
        "envs/data/private.txt": "",
        "envs/.env": "",
        "kit/words.py": "",
        "kit/unused.py": "",
    }
    shipment = code_shipment(Reference.read(f"{write(tmp_path, files)}/envs/game.py:Game"))
    assert shipment.entry == "envs/game.py:Game"
    assert set(shipment.files) ^ set(files) == {".envlab-root", "envs/data/private.txt", "envs/.env", "kit/unused.py"}


def test_a_function_has_the_token_and_its_error_does_not_show_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    write(tmp_path, {"pay.py": "import os\ndef pay(completions): raise OSError(os.environ['HF_TOKEN'])"})
    report = training.check(training.make_spec({"reward.functions": f"{tmp_path}/pay.py:pay"})).model_dump_json()
    assert "OSError: [HF_TOKEN]" in report
    assert "hf_secret" not in report
