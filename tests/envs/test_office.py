"""The sandbox is tried only against files, variables and a server that these tests make."""

import io
import json
import socket
import zipfile

import pytest

from envs import bundled
from envs.bundled.office import documents, sandbox
from envs.bundled.office.environment import OfficeEnvironment
from envs.bundled.office.grading import answer_is_right, file_is_right
from envs.bundled.office.kinds import KINDS
from envs.bundled.office.models import OfficeAction
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec
from envs.play.baselines import Oracle, Script
from tests.policies import play_held_out


def task_of(kind, seed=0):
    environment = OfficeEnvironment()
    environment.reset(seed, kind=kind)
    return environment._task


def test_the_oracles_code_prints_each_answer_and_makes_each_file(connected):
    environment = connected("office", {"env.eval_tasks": [{"kind": kind} for kind in KINDS]})
    assert len(KINDS) >= 15
    for episode in play_held_out(environment, Oracle(), len(KINDS)):
        assert episode.score == 0.98, episode.task
        assert episode.turns[1].observation["output"] == episode.actions[1].get("answer", "(no output)")


def test_there_are_plenty_of_tasks_and_held_out_ones_use_other_words():
    train, test = ([task_of(kind, first + seed) for kind in KINDS for seed in range(6)] for first in (0, 10**6))
    assert min(len({json.dumps([task.instruction, task.content]) for task in tasks}) for tasks in (train, test)) > 100
    assert not {task.file for task in train} & {task.file for task in test}
    assert all(task.wanted != task.content for task in [*train, *test])


@pytest.mark.parametrize("kind", ["xlsx_sort", "docx_append", "pptx_notes"])
def test_a_file_pays_only_if_its_whole_content_is_right(kind):
    task = task_of(kind)
    assert file_is_right(task, documents.write(task.family, task.wanted))
    assert not file_is_right(task, documents.write(task.family, task.content))
    assert not file_is_right(task, b"not a document")


def test_a_file_that_unpacks_to_a_great_size_is_only_wrong():
    task = task_of("docx_append")
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("[Content_Types].xml", "w") as entry,
    ):
        for _ in range(1100):
            entry.write(bytes(2**20))
    assert not file_is_right(task, packed.getvalue())


def test_an_answer_that_lists_many_numbers_does_not_pay():
    task = task_of("xlsx_total")
    spellings = [task.answer, f" {task.answer}.", f"{task.answer}.0", f"{int(task.answer):,}"]
    assert all(answer_is_right(task, text) for text in spellings)
    guesses = [" ".join(map(str, range(5000))), f"{task.answer} or 3", f"1{task.answer}", ""]
    assert not any(answer_is_right(task, text) for text in guesses)


def test_a_submission_needs_code_to_be_run_first_and_an_untouched_file_does_not_pay(connected):
    counting = connected("office", {"env.tasks": [{"kind": "pptx_count"}]})
    [solved] = play_held_out(counting, Oracle(), 1)
    [early] = play_held_out(counting, Script((solved.actions[1],)), 1)
    assert early.score < 0 and "Run Python" in early.final_observation["output"]
    environment = OfficeEnvironment()
    [name] = environment.reset(0, kind="xlsx_rename").files
    environment.step(OfficeAction(action_type="run_python", code="pass"))
    assert environment.step(OfficeAction(action_type="submit_file", path=name)).reward < 0


def test_each_episode_has_a_folder_of_its_own_that_lasts():
    one, other = OfficeEnvironment(), OfficeEnvironment()
    for environment in (one, other):
        environment.reset(0)
    one.step(OfficeAction(action_type="run_python", code="open('note.txt', 'w').write('mine')"))
    read = OfficeAction(action_type="run_python", code="print(open('note.txt').read())")
    assert one.step(read).output == "mine" and "FileNotFoundError" in other.step(read).output
    assert "note.txt" not in one.reset(0).files


def test_code_reaches_no_file_variable_or_server_outside(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TEST_SECRET", "sesame")
    secret = tmp_path / "secret.txt"
    secret.write_text("sesame")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            f"open({str(secret)!r})": "FileNotFoundError",
            f"open({__file__!r})": "FileNotFoundError",
            "import envs": "ModuleNotFoundError",
            "import os; os.environ['A_TEST_SECRET']": "KeyError",
            "import docx; open(docx.__file__ + '.new', 'w')": "Read-only",
            f"import socket; socket.create_connection({server.getsockname()})": "ConnectionRefusedError",
        }
        for code, words in attempts.items():
            assert words in sandbox.run(code, {}).output
    assert sandbox.run(f"import os; os.symlink({str(secret)!r}, 'link')", {}).files == {}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import time; time.sleep(60)", "ran for over"),
        ("bytearray(2**31)", "MemoryError"),
        ("import os; os.fork()", "OSError"),
        ("import subprocess, sys; subprocess.run([sys.executable, '-V'])", "OSError"),
        ("while True: print('x' * 1000)", "[output clipped]"),
        ("open('big', 'wb').write(bytes(2**25))", "No space left"),
        ("[open(f'f{n}', 'w') for n in range(40)]", "takes 32"),
        ("import os; os._exit(0)", "did not run to its end"),
    ],
)
def test_code_is_held_to_its_limits(monkeypatch, code, words):
    if "sleep" in code:
        monkeypatch.setattr(sandbox, "MAX_SECONDS", 2)
    result = sandbox.run(code, {"kept.txt": b"kept"})
    assert result.failed and words in result.output and len(result.output) < 2200
    assert result.files["kept.txt"] == b"kept"


def test_code_may_start_a_thread():
    result = sandbox.run("import threading; t = threading.Thread(target=print, args=[1]); t.start(); t.join()", {})
    assert (result.output, result.failed) == ("1", False)


def test_without_a_sandbox_code_runs_only_if_the_operator_opts_in(monkeypatch):
    monkeypatch.setattr(sandbox, "_obstacle", lambda: "`bwrap` is not on PATH")
    with pytest.raises(EnvlabError, match="ENVLAB_UNSANDBOXED_CODE=1"):
        bundled.load(EnvSpec(source="office"))
    with pytest.raises(EnvlabError, match="no sandbox"):
        sandbox.run("print(1)", {})
    monkeypatch.setenv(sandbox.OPT_IN_VARIABLE, "1")
    assert sandbox.run("import docx, os; print('HOME' in os.environ)", {}).output == "False"
