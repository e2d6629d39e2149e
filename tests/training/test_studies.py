"""Studies: their verdict, and how they get through failures and restarts."""

import html
import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import psutil
import pytest
from filelock import FileLock
from typer.testing import CliRunner

import training
from envs.core.errors import EnvlabError
from tests.servers import standard
from tests.servers.quiz import one_question
from tests.studies import SMALL, conduct_here, finish, script_training
from training import operations
from training.spec.grid import make_grid
from training.store.home import open_run
from training.store.study_store import open_study, study_stores
from ui.cli import app


@pytest.fixture
def start(quick, tiny, serve, monkeypatch):
    """Starts a study of a scripted player on a quiz. `finish` then runs it."""
    conduct_here(monkeypatch)
    script_training(monkeypatch)

    def start_study(seeds, vary=(), settings=None, **switches):
        source = serve(standard.standard(turns=1, **switches)).url
        spec = training.make_spec({"env.source": source, "model.name": tiny}, SMALL, settings or {})
        return operations.start_study(spec, seeds, vary)

    return start_study


def page(study):
    return operations.templates().get_template("study.html").render(study=study)


def test_a_winner_is_told_apart_and_confirmed_on_fresh_tasks(start):
    study = start(3, "train.learning_rate=0.2,1", {"eval.episodes": 16})
    assert (study.status, study.sentence) == ("running", "No run has finished yet.")
    assert "seed 2: waiting" in page(study)

    study = finish(study)
    weak, strong = study.arms
    assert (study.status, study.best, study.verdict, study.is_optimistic) == ("done", "B", "improved", False)
    assert study.sentence.startswith("Arm B (`train.learning_rate=1.0`) is best")
    assert (weak.rank, strong.rank, weak.ties, strong.ties) == (2, 1, [], [])
    assert weak.low < 0 < weak.high and strong.low > 0

    runs = [training.get_run(run_id) for run_id in weak.runs]
    assert [run.spec.seed for run in runs] == [0, 1, 2]
    assert weak.mean == pytest.approx(fmean(run.report.delta.mean for run in runs))
    curve = weak.reward_curve
    assert (curve.low, curve.mean, curve.high) == ([0.2, 0.4], pytest.approx([1.2, 1.4]), [2.2, 2.4])

    used = {episode.task for episode in training.episodes(strong.runs[0], "after")}
    assert len(study.confirmation.runs) == 4 and study.confirmation.n == 16
    for run_id in study.confirmation.runs:
        assert not used & {episode.task for episode in training.episodes(run_id, "after")}
    picks = [json.loads(html.unescape(pick)) for pick in re.findall(r'data-pick="(.*?)"', page(study))]
    assert picks == [{"run": run_id} for run_id in [*weak.runs, *strong.runs]]


def test_equal_arms_tie_and_without_fresh_tasks_the_first_is_optimistic(start):
    def eight_questions(quiz):
        quiz.rng.seed(quiz.seed % 8)

    study = finish(start(2, ["prompt.goal=<script>a</script>,b"], {"train.learning_rate": 0.7}, start=eight_questions))
    assert [(arm.rank, arm.ties, arm.n) for arm in study.arms] == [(1, ["B"], 8), (1, ["A"], 8)]
    assert (study.status, study.is_optimistic, study.confirmation, study.verdict) == ("done", True, None, None)
    assert "cannot be told apart from B" in study.sentence
    assert "is optimistic" in study.sentence and "no fresh ones were found" in study.sentence
    assert len(training.list_runs()) == 5
    assert "<script>" not in page(study)


def test_one_seed_gives_the_interval_of_its_run_and_says_what_it_cannot_tell(start):
    study = finish(start(1, settings={"train.learning_rate": 0.9}))
    [arm] = study.arms
    delta = training.get_run(arm.runs[0]).report.delta
    assert (arm.mean, arm.low, arm.high) == pytest.approx((delta.mean, delta.low, delta.high))
    assert study.sentence.startswith("One seed cannot speak of the luck of training.")
    assert study.verdict is None


def test_more_seeds_do_not_make_one_task_into_many(start):
    study = finish(start(2, settings={"train.learning_rate": 1, "train.force": True}, start=one_question))
    assert (study.arms[0].n, study.verdict) == (1, "no_detectable_change")


@pytest.mark.parametrize(
    ("line", "reason"), [("reward.reduce=sum,last", "`reward.reduce`"), ("eval.episodes=6,8", "different tasks")]
)
def test_arms_that_are_not_measured_alike_keep_their_gains_and_get_no_rank(start, line, reason):
    study = finish(start(1, line))
    assert "not ranked" in study.sentence and reason in study.unranked
    assert (study.status, study.best) == ("done", None)
    assert all(arm.rank is None and arm.mean is not None for arm in study.arms)


def test_failed_stopped_and_deleted_runs_are_stated_and_tried_again_on_request(start, monkeypatch):
    def upset(run):
        if run.spec.seed == 1:
            raise EnvlabError("The grader is down.")
        if run.spec.seed == 2:
            training.stop(run.store.id)

    study = start(4, settings={"train.learning_rate": 1})
    script_training(monkeypatch, upset)
    study = finish(study)
    kept, failed, stopped, deleted = study.arms[0].runs
    operations.delete_run(deleted)

    study = operations.get_study(study.id)
    assert [run.status for run in study.arms[0].seeds] == ["done", "failed", "stopped", "deleted"]
    assert (study.status, list(study.arms[0].gains)) == ("incomplete", [kept])
    assert study.cautions[:3] == [
        "Left out, because it failed: seed 1. The grader is down.",
        "Left out, because it was stopped: seed 2.",
        "Left out, because it was deleted: seed 3.",
    ]
    assert operations.resume_studies() == []

    script_training(monkeypatch)
    study = finish(operations.resume_study(study.id))
    assert (study.status, study.arms[0].runs[:3]) == ("done", [kept, failed, stopped])
    assert study.sentence.startswith("Improved over 4 seeds")


class PowerCut(BaseException):
    pass


def test_a_study_and_its_table_outlive_the_disk(start, monkeypatch, tmp_path, home):
    def cut_power(run):
        if run.spec.seed == 1:
            raise PowerCut

    monkeypatch.setenv("ENVLAB_STORAGE", str(tmp_path / "storage"))
    table = tmp_path / "levels.csv"
    table.write_text("level\n1\n2\n3\n")
    study = start(3, settings={"env.tasks": str(table)})
    script_training(monkeypatch, cut_power)
    with pytest.raises(PowerCut):
        finish(study)
    begun = operations.get_study(study.id).arms[0].runs
    shutil.rmtree(home)
    table.unlink()

    script_training(monkeypatch)
    assert operations.resume_studies() == [study.id]
    study = finish(study)
    assert (study.status, study.arms[0].runs[:2]) == ("done", begun)
    assert len(training.list_runs()) == len(study.arms[0].gains) == 3


def test_no_run_starts_on_a_table_that_has_changed(start, tmp_path):
    table = tmp_path / "levels.csv"
    table.write_text("level\n1\n2\n")
    study = start(2, settings={"env.tasks": str(table)})
    table.write_text("level\n3\n4\n")
    study = finish(study)
    assert (study.status, training.list_runs()) == ("incomplete", [])
    assert "each failed: seed 0; seed 1. A file that the study reads has changed" in study.cautions[0]


def test_a_real_model_is_trained_and_then_evaluated_on_fresh_tasks(quick, tiny, serve, monkeypatch):
    conduct_here(monkeypatch)
    settings = SMALL | {"train.steps": 1, "train.tasks_per_step": 1, "train.group_size": 2, "eval.episodes": 6}
    settings |= {"env.source": serve(standard.standard(turns=1)).url, "model.name": tiny}
    study = finish(operations.start_study(settings, 1, "model.lora_rank=1,2"))
    assert study.status == "done", study.cautions
    [trained] = next(arm.runs for arm in study.arms if arm.name == study.best)
    assert [training.get_run(run_id).policy for run_id in study.confirmation.runs] == [tiny, trained]
    assert all(arm.ties for arm in study.arms)


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def test_a_detached_study_starts_once_queues_one_run_and_survives_its_processes(tiny, home, envlab):
    home.mkdir()
    spec = training.make_spec({"model.name": tiny})
    with FileLock(home / ".machine.lock"):  # Another run has the machine, so nothing is trained.
        try:
            with ThreadPoolExecutor() as clicks:
                [study_id] = set(clicks.map(lambda _: operations.start_study(spec, 30).id, range(2)))
            [run_id] = until(lambda: operations.get_study(study_id).arms[0].runs)
            store = open_run(run_id)
            conductor = open_study(study_id).state().pid
            until(lambda: store.state().pid != conductor)
            for pid in (conductor, store.state().pid):
                psutil.Process(pid).kill()
            until(lambda: operations.list_studies()[0].status == "interrupted" and not store.state().is_live)

            assert operations.resume_studies() == [study_id]
            assert operations.resume_studies() == []
            until(lambda: store.state().status == "queued")
            stopped = envlab("stop", study_id, "--json").json
            assert (stopped["status"], stopped["arms"][0]["runs"], stopped["cautions"]) == ("stopped", [run_id], [])
            assert [run.status for run in training.list_runs()] == ["stopped"]
            assert operations.resume_studies() == []
        finally:
            for state in (study.state() for study in study_stores()):
                if state.is_live:
                    psutil.Process(state.pid).kill()


@pytest.mark.parametrize(
    ("seeds", "vary", "message"),
    [
        (0, "", "seeds cannot be 0"),
        (2.5, "", "seeds cannot be 2.5"),
        (None, "", "seeds cannot be None"),
        (101, "train.steps=1,2", "202 runs"),
        (2, "train.steps", "needs a setting and its values"),
        (2, "train.steps=1,", "none blank"),
        (2, "train.stps=1,2", "Did you mean `train.steps`"),
        (2, "train.steps=1,0", "With train.steps=0: `train.steps` cannot be 0"),
        (2, "train.learning_rate=1e-3,0.001", "same as an earlier"),
        (2, "train.steps=1\ntrain.steps=2", "varied twice"),
        (2, "seed=1,2", "number of seeds instead"),
        (1, "train.steps=1,2,3,4,5\nmodel.lora_rank=1,2,3,4", "20 combinations"),
        (2, "env.data=none,./missing.csv", "With env.data=./missing.csv"),
        (2, "publish.repo=a/b", "overwrite"),
        (2, "job.flavor=l40sx1", "one job"),
    ],
)
def test_nothing_starts_unless_every_arm_is_valid(tiny, seeds, vary, message):
    with pytest.raises(EnvlabError, match=re.escape(message)):
        operations.start_study(training.make_spec({"model.name": tiny}), seeds, vary)
    assert operations.list_studies() == training.list_runs() == []


def test_values_may_hold_commas_within_brackets_or_quotes():
    grid = make_grid({}, ['prompt.goal="Sort, then stop",Sort', 'prompt.fields=["a","b"]', "train.options.beta=0.1"])
    rest = {"prompt.fields": ["a", "b"], "train.options.beta": 0.1}
    assert [point.settings for point in grid] == [{"prompt.goal": goal} | rest for goal in ("Sort, then stop", "Sort")]


def test_the_commands_start_list_and_show_a_study(start, tiny):
    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    options = ["--seeds", "2", "--vary", "prompt.goal=[b]a,b", "--set", f"model.name={tiny}"]
    study = json.loads(run("study", "--env", "triage", *options, "--detach", "--json"))
    assert [(arm["settings"]["prompt.goal"], arm["mean"]) for arm in study["arms"]] == [("[b]a", None), ("b", None)]
    assert json.loads(run("studies", "--json")) == [{key: study[key] for key in ("id", "label", "status")}]
    assert "[b]a" in run("show", study["id"])
    with pytest.raises(EnvlabError, match="cannot change"):
        run("resume", study["id"], "--set", "train.steps=3")


def test_a_damaged_study_hides_no_other(start):
    first = start(1)
    second = start(2)
    (open_study(first.id).folder / "state.json").write_text("{")
    statuses = {study.id: study.status for study in operations.list_studies()}
    assert statuses == {first.id: "damaged", second.id: "running"}
    assert operations.resume_studies() == []
    with pytest.raises(EnvlabError, match=r"Cannot read state\.json"):
        operations.get_study(first.id)
