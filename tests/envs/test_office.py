"""The sandbox is tried only against files, variables and a server that these tests make."""

import io
import json
import socket
import zipfile

import pytest

from envs import bundled
from envs.bundled.office import documents, sandbox
from envs.bundled.office.environment import OfficeAction, OfficeEnvironment
from envs.bundled.office.grading import answer_is_right, file_is_right
from envs.bundled.office.jobs import KINDS
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec
from envs.play.baselines import Oracle, Script
from tests.policies import play_held_out


def job_of(kind, seed=0):
    environment = OfficeEnvironment()
    environment.reset(seed, kind=kind)
    return environment._job


def test_the_oracles_code_prints_each_answer_and_makes_each_file(connected):
    environment = connected("office", {"env.eval_tasks": [{"kind": kind} for kind in KINDS]})
    assert len(KINDS) >= 15
    for episode in play_held_out(environment, Oracle(), len(KINDS)):
        assert episode.score == 0.98, episode.task
        assert episode.turns[1].observation["output"] == episode.actions[1].get("answer", "(no output)")


def test_there_are_plenty_of_tasks_and_held_out_ones_use_other_words():
    train, test = ([job_of(kind, first + seed) for kind in KINDS for seed in range(6)] for first in (0, 10**6))
    assert min(len({json.dumps([job.task, job.content]) for job in jobs}) for jobs in (train, test)) > 100
    assert not {job.file for job in train} & {job.file for job in test}
    assert all(job.wanted != job.content for job in [*train, *test])


@pytest.mark.parametrize("kind", ["xlsx_sort", "docx_append", "pptx_notes"])
def test_a_file_pays_only_if_its_whole_content_is_right(kind):
    job = job_of(kind)
    assert file_is_right(job, documents.write(job.family, job.wanted))
    assert not file_is_right(job, documents.write(job.family, job.content))
    assert not file_is_right(job, b"not a document")


def test_a_file_that_unpacks_to_a_great_size_is_only_wrong():
    job, packed = job_of("docx_append"), io.BytesIO()
    with (
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("[Content_Types].xml", "w") as entry,
    ):
        for _ in range(1100):
            entry.write(bytes(2**20))
    assert not file_is_right(job, packed.getvalue())


def test_an_answer_that_lists_many_numbers_does_not_pay():
    job = job_of("xlsx_total")
    spellings = [job.answer, f" {job.answer}.", f"{job.answer}.0", f"{int(job.answer):,}"]
    assert all(answer_is_right(job, text) for text in spellings)
    guesses = [" ".join(map(str, range(5000))), f"{job.answer} or 3", f"1{job.answer}", ""]
    assert not any(answer_is_right(job, text) for text in guesses)


def test_a_submission_needs_a_code_step_first_and_an_untouched_file_does_not_pay(connected):
    [asked] = play_held_out(connected("office", {"env.tasks": [{"kind": "pptx_count"}]}), Oracle(), 1)
    [early] = play_held_out(
        connected("office", {"env.tasks": [{"kind": "pptx_count"}]}), Script((asked.actions[1],)), 1
    )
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
    (secret := tmp_path / "secret.txt").write_text("sesame")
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
    monkeypatch.setattr(sandbox, "SECONDS", 2 if "sleep" in code else sandbox.SECONDS)
    result = sandbox.run(code, {"kept.txt": b"kept"})
    assert result.failed and words in result.output and len(result.output) < 2200
    assert result.files["kept.txt"] == b"kept"


def test_without_a_sandbox_code_runs_only_if_the_operator_opts_in(monkeypatch):
    monkeypatch.setattr(sandbox, "_obstacle", lambda: "`bwrap` is not on PATH")
    with pytest.raises(EnvlabError, match="ENVLAB_UNSANDBOXED_CODE=1"):
        bundled.load(EnvSpec(source="office"))
    with pytest.raises(EnvlabError, match="no sandbox"):
        sandbox.run("print(1)", {})
    monkeypatch.setenv(sandbox.OPT_IN, "1")
    assert sandbox.run("import docx, os; print('HOME' in os.environ)", {}).output == "False"
