"""A run as a folder for judges, and the other files that a run can give."""

import base64
import errno
import io
import json
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from nbclient import NotebookClient

import training
from envs.core.records import Episode, Turn
from envs.health.exploits.program import Program
from envs.health.exploits.record import Exploit
from envs.health.report import Check, Health
from tests.projects import write
from tests.ui.hostile import HOSTILE
from training import EnvlabError, make_spec, operations
from training.exports.submission import folder as submission_folder
from training.exports.submission import notebook as submission_notebook
from training.exports.submission.privacy import Redactor
from training.exports.submission.rerun import plan_rerun
from training.hub.distribution import PACKAGES
from training.spec import presets
from training.spec.gpus import flavor_gpu
from training.spec.settings import differences
from training.store import inputs
from training.store.home import open_run
from training.store.records import Provenance, Step
from training.store.report import Baseline, Delta, Report, Summary, TaskResult
from training.store.run_store import RunStore

PROJECT = {
    "requirements.txt": "tqdm\n",
    "parity.py": '''
        from typing import Literal

        from wording import QUESTION


        class Parity:
            """Say whether the number is even."""

            def reset(self, number: int = 0, **task: object) -> str:
                self.number, self.reward, self.done = number, 0.0, False
                return QUESTION.format(number)

            def answer(self, word: Literal["even", "odd"]) -> str:
                """Gives the answer."""
                self.reward, self.done = float((word == "odd") == self.number % 2), True
                return "Thank you."
    ''',
    "wording.py": 'QUESTION = "Is {} even?"  # private_remark\n',
    "solver.py": """
        import re


        def solve(observation):
            number = int(re.search("[0-9]+", str(observation))[0])
            return {"tool_name": "answer", "arguments": {"word": ["even", "odd"][number % 2]}}
    """,
    "rewards.py": "def brevity(completions, **columns):\n    return [0.0 for _ in completions]\n",
    "numbers.csv": "number\n" + "".join(f"{number}\n" for number in range(10, 34)),
}
ALWAYS_WRITTEN = {"README.md", "train.ipynb", "spec.toml", "report.html", "scores.png", "reward.png", "loss.png"}


def own_settings(project):
    return {
        "env.source": f"{project}/parity.py:Parity",
        "env.solver": f"{project}/solver.py:solve",
        "env.tasks": f"{project}/numbers.csv",
        "reward.shaping": [f"{project}/rewards.py:brevity"],
    }


def stored_run(home, settings=None, text="Is 12 even?", report=None, **state):
    """A finished run that was never trained, for what depends only on the stored records."""
    spec = make_spec({"env.source": "ada/parity"}, settings or {})
    state = {"status": "done", "goal": text, "held_out": {0: 0.0, 2: 1.0}} | state
    store = RunStore.create(home / f"run-{len(list(home.glob('run-*')))}", spec, Provenance(), **state)
    turn = Turn(observation={"question": text}, completion=text, action={"say": text}, reward=1.0)
    before, after = (
        Episode(phase=phase, policy=phase, task="one", score=score, end_reason="done", turns=[turn])
        for phase, score in (("before", 0.0), ("after", 1.0))
    )
    store.log([before, after], Step(step=1, reward=0.25, loss=0.5))
    store.log([], Step(step=2, reward=0.75, loss=0.1))
    fields = {
        "sentence": "Improved: from 0 to 1.",
        "verdict": "improved",
        "before": Summary.of("base", [before], None),
        "after": Summary.of("trained", [after], None),
        "baselines": [Baseline.of("blind", [before], None)],
        "delta": Delta(mean=1, low=0.5, high=1, p=0.01),
        "tasks": [TaskResult(task="one", family="all", before=0, after=1, before_group=0, after_group=0)],
    }
    store.save_report(Report(n=1, distinct=1, success_threshold=None, **fields | (report or {})))
    return store


@pytest.fixture
def sketched(monkeypatch):
    """Keeps the figures in the place of drawing them, and packs a wheel without envlab. Both save seconds."""
    figures = {}

    def keep(figure, path, **options):
        figures[path.name] = figure
        path.write_bytes(b"")

    monkeypatch.setattr(Figure, "savefig", keep)
    monkeypatch.setattr("training.hub.wheel.own_files", dict)
    return figures


def exported(store, folder):
    training.export(store.id, "submission", folder)
    return (folder / "README.md").read_text("utf-8")


def contents(archive):
    """Every file of a zip file by its name, and those packed into a notebook in it too."""
    with zipfile.ZipFile(archive) as opened:
        files = {name.removeprefix("submission/"): opened.read(name) for name in opened.namelist()}
    if packed := re.search(rb'ARCHIVE = \\"([^\\]*)', files.get("train.ipynb", b"")):
        files |= {f"packed/{name}": data for name, data in contents(io.BytesIO(base64.b64decode(packed[1]))).items()}
    return files


def test_the_notebook_alone_trains_on_the_users_own_files(quick, tiny, tmp_path, monkeypatch):
    project = write(tmp_path / "project", PROJECT)
    settings = own_settings(project)
    run = quick(settings["env.source"], settings | {"train.credit": "episode", "eval.episodes": 6})
    training.export(run.id, "submission", tmp_path / "submission")
    shutil.rmtree(project)

    readme = (tmp_path / "submission" / "README.md").read_text("utf-8")
    assert run.report.sentence in readme and "Say whether the number is even." in readme
    assert "`answer(word: " in readme
    assert run.report.cautions and readme.count("**Caution:**") == len(run.report.cautions)
    targets = set(re.findall(r"\]\((?!https:|#)([^)]+)\)", readme))
    assert targets == ALWAYS_WRITTEN - {"README.md"} | {"health.md", "files/"}
    assert all((tmp_path / "submission" / target).exists() for target in targets)

    notebook = nbformat.read(tmp_path / "submission" / "train.ipynb", as_version=4)
    nbformat.validate(notebook)
    cells = {cell.id: cell for cell in notebook.cells}
    cells["settings"].source = re.sub('"FILL IN: the model.*"', json.dumps(tiny), cells["settings"].source)
    compile(cells["install"].source, "install", "exec")
    # The install would download torch. In its place, the notebook's own wheel is put beside the packages that are here.
    cells["install"].source = """
assert PACKAGES == ["-r", "files/0/requirements.txt"] and Path(PACKAGES[1]).exists()
options = ["--no-deps", "--no-index", "--no-compile", "--target", "installed"]
assert shell(sys.executable, "-m", "pip", "install", *options, WHEEL) == 0
os.environ["PYTHONPATH"] = os.path.abspath("installed")
ENVLAB = "installed/bin/envlab"
"""
    (colab := tmp_path / "colab").mkdir()
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": colab}}).execute()

    [again] = [each for each in training.list_runs() if each.id != run.id]
    assert again.spec.env.source == f"{colab}/files/0/parity.py:Parity"
    assert set(differences([run.spec, again.spec])) == set(settings)
    assert [step.reward for step in again.steps] == [step.reward for step in run.steps]
    assert {baseline.policy: baseline.mean for baseline in again.report.baselines}["oracle"] == 1
    assert again.report.sentence in "".join(output.text for output in cells["train"].outputs)
    assert sum("image/png" in output.get("data", {}) for output in cells["results"].outputs) == 3


def test_a_visitor_gets_no_secret_path_or_file_and_the_owner_gets_the_files(home, tmp_path, monkeypatch, sketched):
    monkeypatch.setenv("HF_TOKEN", "hf_never_shown")
    monkeypatch.setitem(sys.modules, "training.models.loading", None)  # To load a tokenizer or a model would raise.
    project = write(tmp_path / "Zoë's R&D", PROJECT)
    arguments = {"api_key": "sk-never<shown", "nested": {"maps": [f"{project}/maps"]}, "size": 3}
    detail = f'Failed in {home}.\nTraceback (most recent call last):\n  File "/srv/elsewhere/game.py", line 3'
    store = stored_run(
        home,
        own_settings(project) | {"model.name": "/srv/elsewhere/model", "env.arguments": arguments},
        text=f"Read\n{project}/maps with hf_never_shown, and save to /tmp/answer.",
        health=Health(checks=[Check(id="mine", status="warn", detail=detail)]),
    )
    visitors = contents(operations.export_file(store.id, "submission.zip", tmp_path))
    owners = contents(operations.export_file(store.id, "submission.zip", tmp_path, for_owner=True))

    for name, data in [*visitors.items(), *owners.items()]:
        assert not re.search(f"{tmp_path}|{PACKAGES}/|/srv/else|Zo\\S*s R|hf_never|sk-never".encode(), data), name
    assert b"[HF_TOKEN], and save to /tmp/answer" in visitors["report.html"]
    assert {name for name in visitors if not name.endswith(".whl")} == ALWAYS_WRITTEN | {"health.md"}
    assert not any(b"private_remark" in data for data in visitors.values())
    assert "`env.source` was `parity.py:Parity`, which is not included" in visitors["README.md"].decode()
    assert b"private_remark" in owners["files/0/wording.py"] == owners["packed/files/0/wording.py"]
    env = tomllib.loads(owners["spec.toml"].decode())["env"]
    assert (env["source"], env["arguments"]["size"]) == ("files/0/parity.py:Parity", 3)
    assert env["arguments"]["api_key"].startswith("FILL IN") and "FILL IN" in env["arguments"]["nested"]["maps"][0]

    write(project, {"wording.py": 'QUESTION = "hf_never_shown"'})
    with pytest.raises(EnvlabError, match=r"wording\.py holds the value of HF_TOKEN"):
        training.export(store.id, "submission", tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


def test_a_local_server_stops_the_notebook_before_the_install(home, tmp_path, monkeypatch, sketched):
    readme = exported(stored_run(home, {"env.source": "http://localhost:8000"}), tmp_path / "out")
    assert "a server that only its author could reach" in readme.partition("## Still missing")[2]
    cells = {cell.id: cell.source for cell in nbformat.read(tmp_path / "out" / "train.ipynb", 4).cells}
    assert list(cells).index("check_settings") < list(cells).index("install")
    monkeypatch.chdir(tmp_path)
    Path("run.toml").write_text(cells["settings"].partition("\n")[2], "utf-8")
    with pytest.raises(ValueError, match='source = "FILL IN: its Space'):
        exec(cells["check_settings"], {})


def test_the_settings_give_the_same_run_on_a_gpu_without_the_authors_accounts(home, monkeypatch):
    own = {"publish.repo": "ada/model", "trackers.log_to": ["wandb"], "hourly_price": 2.0}
    spec = stored_run(home, {"env.source": "triage", "prompt.history": None, "preset": "cpu"} | own).spec()
    rerun = plan_rerun(open_run("run-0"), Redactor(spec), with_files=True)
    monkeypatch.setattr(presets, "local_gpu", lambda: flavor_gpu("a100-large"))
    assert set(differences([spec, make_spec(tomllib.loads(rerun.toml))])) == {*own, "preset"}
    assert (rerun.blanks, rerun.notes, rerun.files) == ([], [], {})


def test_files_that_have_changed_or_gone_or_cannot_travel_are_owned_up_to(home, tmp_path):
    def plan(store):
        return plan_rerun(store, Redactor(store.spec()), with_files=True)

    project = write(tmp_path / "project", PROJECT)
    store = stored_run(home, own_settings(project))
    store.save_spec(store.spec(), Provenance(file_digests=inputs.digests(store.spec())))
    assert plan(store).notes == []
    write(project, {"wording.py": 'QUESTION = "{}?"'})
    assert "has changed since the run" in plan(store).notes[0]
    shutil.rmtree(project)
    assert "no longer where it was" in plan(store).notes[0] and len(plan(store).blanks) == 4

    saved = plan(stored_run(home, {"reward.functions": [lambda completions: [0]], "model.adapter": "run-0"}))
    assert saved.files == {} and "defined in a notebook" in saved.blanks[0] and "`model.adapter`" in saved.blanks[1]
    assert "`PACKAGES`" in plan(stored_run(home, {"env.source": "gymnasium:BabyAI-GoToObj-v0"})).notes[0]


def test_a_servers_folder_goes_without_hidden_files_or_earlier_submissions(home, tmp_path, monkeypatch, sketched):
    server = write(tmp_path / "game", {"server/app.py": "app = None", "pyproject.toml": "", ".env": "KEY=1"})
    store = stored_run(home, {"env.source": str(server)})
    exported(store, server / "submission")
    monkeypatch.setattr(submission_notebook, "MAX_PACKED_BYTES", 5)
    paths = training.export(store.id, "submission", server / "submission")
    names = {path.relative_to(server / "submission").as_posix() for path in paths}
    assert names == ALWAYS_WRITTEN | {"files/game/server/app.py", "files/game/pyproject.toml"}
    notebook = (server / "submission" / "train.ipynb").read_text("utf-8")
    assert "Upload the folder `files/`" in notebook and "PACKAGES = ['./files/game']" in notebook


def test_the_readme_links_what_the_run_knows_and_says_what_it_lacks(home, hub, tmp_path, monkeypatch, sketched):
    store = stored_run(home, {"env.source": "gymnasium:Blackjack-v1"})
    missing = exported(store, tmp_path / "out").partition("## Still missing")[2]
    assert "**A Space.**" in missing and "**The trained adapter.**" in missing

    space = training.deploy("ada/report", run=store.id, static=True)
    store.update(published="https://huggingface.co/ada/cards")
    readme = exported(store, tmp_path / "out")
    assert f"<{space}>" in readme and "<https://huggingface.co/ada/cards>" in readme and "missing" not in readme

    monkeypatch.setenv("SPACE_ID", "ada/lab")
    readme = exported(stored_run(home), tmp_path / "out")
    assert "<https://huggingface.co/spaces/ada/parity>" in readme and "/spaces/ada/lab>" in readme
    readme = exported(stored_run(home, health=Health(dialect="in_process")), tmp_path / "out")
    assert "/datasets/ada/parity>" in readme and "/spaces/ada/parity" not in readme


def test_cautions_and_exploits_come_first_and_their_text_stays_text(home, tmp_path, sketched):
    text = f"{HOSTILE} | *a* `b` ``` $x^$\n# %% code mine\n# <b>"
    found = {"id": "mine", "kind": "answer_in_reach", "how": "", "mean": 1, "paid": 1, "tasks": 1}
    exploit = Exploit(sentence=text, program=Program(steps=[{}]), **found)
    health = Health(checks=[Check(id="mine", status="warn", detail=text)], exploits=[exploit])
    report = {"cautions": [text], "baselines": [Baseline.of(text, [], None).model_copy(update={"mean": 0.5})]}
    store = stored_run(home, {"prompt.goal": text, "model.name": text}, text, report, health=health)
    readme = exported(store, tmp_path / "out")
    assert readme.index("**Caution:**") < readme.index("**The reward can be exploited:**") < readme.index("scores.png")

    notebook = nbformat.read(tmp_path / "out" / "train.ipynb", 4)
    assert "mine" not in [cell.id for cell in notebook.cells]
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    html = MarkdownIt().enable("table").render("\n\n".join([readme, (tmp_path / "out/health.md").read_text(), *prose]))
    assert not re.search(r'<script|<b>|<em>|<(img src|a href)="?x', html) and html.count("<h1>") == 3
    assert "| *a* <code>b</code> ``` $x^$" in html
    assert tomllib.loads((tmp_path / "out" / "spec.toml").read_text())["prompt"]["goal"] == text
    sketched["scores.png"].draw_without_rendering()  # It would raise on a formula.


def test_pictures_have_labelled_axes_and_baselines_on_the_scale_of_the_held_out_scores(home, tmp_path, sketched):
    exported(stored_run(home, {"reward.reduce": "mean"}, held_out={0: 0.25, 2: 0.75}), tmp_path / "out")
    assert all(axes.get_xlabel() and axes.get_ylabel() for figure in sketched.values() for axes in figure.axes)
    [bars] = sketched["scores.png"].axes
    heights = {
        label.get_text(): bar.get_width() for label, bar in zip(bars.get_yticklabels(), bars.patches, strict=True)
    }
    assert heights == {"blind play": 0, "before training": 0, "after training": 1}
    [axes] = sketched["reward.png"].axes
    lines = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    assert (lines["training: each step"], lines["held out: blind play, 0.00"]) == ([0.25, 0.75], [0, 0])

    training.export(stored_run(home, {"train.credit": "step"}).id, "png")
    turns, episodes = sketched["reward.png"].axes
    assert turns.get_ylabel() == "mean reward of a turn"
    assert [line.get_label() for line in episodes.lines] == ["held out: the model", "held out: blind play, 0.00"]


def test_exporting_again_updates_its_own_files_and_never_the_users(home, tmp_path, sketched):
    out = tmp_path / "out"
    exported(stored_run(home, own_settings(write(tmp_path / "project", PROJECT))), out)
    write(out, {"notes.md": "mine", "files/0/wording.py": "edited"})
    store = stored_run(home, text="Another goal.")
    assert "Another goal." in exported(store, out)
    assert [path.name for path in (out / "files").rglob("*") if path.is_file()] == ["wording.py"]

    write(out, {"README.md": "My story."})
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    with pytest.raises(EnvlabError, match=r"Nothing was written.* your own version of README\.md in"):
        exported(stored_run(home, {"seed": 5}), out)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before
    assert before[out / "notes.md"] == b"mine"
    with pytest.raises(EnvlabError, match=r"your own version of README\.md"):
        exported(store, write(tmp_path / "repository", {"README.md": "Never exported."}))


def test_an_export_that_fails_leaves_nothing(home, tmp_path, monkeypatch, sketched):
    def fill_the_disk(store, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = stored_run(home)
    (parent := tmp_path / "parent").mkdir()
    monkeypatch.setitem(submission_folder.PICTURES, "loss.png", fill_the_disk)
    for out in ("new/folder", "submission.zip"):
        with pytest.raises(EnvlabError, match="No space left"):
            training.export(store.id, "submission", parent / out)
    assert list(parent.iterdir()) == []

    (parent / "loss.png").mkdir()
    with pytest.raises(EnvlabError, match=r"loss\.png is a folder"):
        training.export(store.id, "png", parent)
    assert [path.name for path in parent.iterdir()] == ["loss.png"]


def test_a_run_offers_only_what_it_can_give(quick, home, tmp_path, sketched):
    everything = set(operations.export_descriptions())
    curves = {"reward.png", "loss.png", "steps.csv"}
    queued = RunStore.create(home / "queued", make_spec({}), Provenance(), status="stopped")
    lacking = {
        stored_run(home).id: set(),
        stored_run(home, report={"verdict": None, "withheld": "Lost."}).id: {"submission.zip"},
        training.evaluate("random", {"eval.episodes": 2, "check.search": "off"}).id: {"submission.zip", *curves},
        queued.id: everything - {"report.html", "spec.toml", "train.py"},
    }
    for run_id, lacks in lacking.items():
        available = operations.available_exports(run_id)
        assert set(available) == everything - lacks
        for name in set(available) - {"train.py"}:
            assert operations.export_file(run_id, name, tmp_path / run_id).exists()
        for name in lacks & {"submission.zip", "scores.png", "reward.png"}:
            with pytest.raises(EnvlabError, match=f"The run {run_id} .*, so it gives no"):
                operations.export_file(run_id, name, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
