"""Whole runs, with a tiny model."""

import itertools
import json
import shutil
import sqlite3

import pytest
import torch
from safetensors.torch import load_file, save_file

import training
from envs import bundled
from tests.servers import standard
from tests.servers.handwritten import http, socket
from tests.servers.quiz import ACTION_SCHEMA
from training.pipeline import launch
from training.pipeline.loop import StepLog
from training.store.home import open_run


def weights(run_id):
    return load_file(open_run(run_id).adapter / "adapter_model.safetensors")


def transcript(run_id):
    return [(each.phase, each.step, each.task, each.actions) for each in training.episodes(run_id)]


def actions(run_id, phase):
    return [episode.actions for episode in training.episodes(run_id, phase)]


def finished(run_id):
    run = training.wait(run_id)
    assert run.status == "done", open_run(run_id).log_tail()
    return run


def test_a_run_that_is_stopped_and_loses_its_environment_ends_with_the_unbroken_adapter(serve, quick, monkeypatch):
    server = serve(socket())
    settings = {
        "train.steps": 12,
        "train.checkpoint_every": 4,
        "train.credit": "step",
        "env.patience": 1,
        "eval.every": 5,
    }
    unbroken = quick(server.url, settings).id
    begin = StepLog.begin
    mishaps = {3: lambda store: store.request_stop(), 10: lambda store: server.stop()}

    def interrupted(self, step):
        mishaps.pop(step, lambda store: None)(self.store)
        return begin(self, step)

    monkeypatch.setattr(StepLog, "begin", interrupted)
    broken = quick(server.url, settings, "stopped").id
    assert open_run(broken).checkpoint_steps() == [2]
    away = training.resume(broken)
    assert (away.status, open_run(broken).checkpoint_steps()[-1]) == ("stopped", 9) and "Nothing answers" in away.error

    original = server.app
    other = ACTION_SCHEMA | {"properties": {"kind": {"enum": ["stone"]}}}
    server.start(socket(documents={"/schema": {"action": other}}))
    refusal = training.resume(broken).error
    assert "schema has changed" in refusal and '+ "stone"' in refusal
    server.stop()
    server.start(original)

    run = finished(training.resume(broken).id)
    assert [step.step for step in run.steps] == list(range(1, 13))
    assert list(run.report.held_out) == [0, 5, 10, 12]
    assert transcript(broken) == transcript(unbroken)
    torch.testing.assert_close(weights(broken), weights(unbroken), atol=1e-6, rtol=0)
    assert training.compare(f"{broken}@5", unbroken).paired


def test_evaluation_applies_the_saved_adapter_to_a_fresh_base(quick, home, tiny):
    trained = quick("triage", {"train.credit": "episode", "hourly_price": 3600})
    assert {"spec.json", "run.db", "worker.log", "eval_report.json", "adapter", "checkpoints"} <= {
        p.name for p in (home / trained.id).iterdir()
    }
    assert json.loads((home / trained.id / "spec.json").read_text())["versions"]["trl"] == "1.20.0"
    assert [baseline.policy for baseline in trained.report.baselines] == ["random", "blind", "oracle"]
    assert trained.report.cost == pytest.approx(sum(trained.report.seconds.values()))

    learned = weights(trained.id)
    checkpoint = open_run(trained.id).checkpoint(2) / "adapter_model.safetensors"
    save_file({name: 0 * weight for name, weight in learned.items()}, open_run(trained.id).adapter / checkpoint.name)
    save_file({name: 300 * weight for name, weight in learned.items()}, checkpoint)
    zero, strong = (finished(training.evaluate(policy).id) for policy in (trained.id, f"{trained.id}@2"))
    report = training.compare(f"{trained.id}:before", zero.id)
    assert (report.verdict, report.paired, report.delta.mean, report.ties) == ("no_detectable_change", True, 0, 8)
    assert actions(trained.id, "before") == actions(zero.id, "after") != actions(strong.id, "after")


@pytest.mark.parametrize(
    ("app", "paired"),
    [(standard.tools, True), (lambda: http(seeded=False), False), (lambda: http(sessions=True), True)],
    ids=["mcp", "global", "sessions"],
)
def test_every_dialect_trains(serve, quick, app, paired):
    run = quick(serve(app()).url, {"env.max_turns": 3})
    assert [(step.step, step.valid_rate) for step in run.steps] == [(1, 1.0), (2, 1.0)]
    assert run.report.paired == paired


@pytest.mark.parametrize(
    ("app", "settings", "words"),
    [
        (lambda: http(stateless=True), {}, "new episode"),
        (lambda: socket(pay=lambda *_: float("nan")), {}, "train.force"),
        (lambda: socket(seeded=False), {"train.credit": "step"}, "does not reproduce"),
    ],
)
def test_a_run_that_would_learn_from_nonsense_is_refused(serve, quick, app, settings, words):
    run = quick(serve(app()).url, settings, "failed")
    assert (run.status, run.steps) == ("failed", []) and words in run.error


def test_tied_groups_are_replaced_and_the_step_reports_what_came_first(serve, quick):
    url = serve(socket(pay=lambda quiz, action, right: float(right and quiz.seed % 2))).url
    plain, run = (quick(url, {"train.steps": 1, "train.tasks_per_step": 6, "train.replace_tied": n}) for n in (0, 1))
    [first] = plain.steps
    [step] = run.steps
    assert (step.reward, step.tied_share) == (first.reward, first.tied_share) and 0 < step.tied_share < 1
    episodes = list(training.episodes(run.id, "train"))
    fresh = [episode for episode in episodes if episode.group >= 6]
    assert len(fresh) == round(24 * step.tied_share) and len(episodes) == 24 + len(fresh)
    assert len({episode.task for episode in episodes}) == len(episodes) // 4
    assert any(episode.advantage for episode in fresh)


def test_forced_training_counts_unscored_episodes_and_never_makes_them_zero(serve, quick):
    payouts = itertools.cycle([1.0, 1.0, float("nan")])
    run = quick(serve(socket(turns=1, pay=lambda *_: next(payouts))).url, {"train.force": True})
    assert [step.reward for step in run.steps] == [1.0, 1.0] and run.steps[0].unscored > 0
    assert run.report.after.mean == 1.0 and run.report.after.unscored > 0


@pytest.mark.parametrize("name", [name for name in bundled.NAMES if name != "triage"])
def test_every_bundled_recipe_trains(quick, name):
    run = quick(name, {"eval.episodes": 3, "actions.string_tokens": 4, "env.max_turns": 3, "sft.episodes": 2})
    assert all(step.valid_rate == 1 and step.logprob_gap < 1e-3 for step in run.steps)
    assert [each.policy for each in run.report.baselines] == ["random", "blind", *run.spec.eval.baselines, "oracle"]


def test_a_run_on_a_file_counts_epochs_and_will_not_resume_on_other_rows(quick, tmp_path):
    rows = "".join(f"Issue {n},{('bug', 'docs')[n % 2]}\n" for n in range(16))
    path = tmp_path / "issues.csv"
    path.write_text(f"title,label\n{rows}")
    run = quick("triage", {"env.data": str(path), "train.epochs": 1})
    assert (len(run.steps), run.report.n) == (6, 4)
    assert len({episode.reset["row"] for episode in training.episodes(run.id, "train")}) == 12
    open_run(run.id).update(status="stopped")
    path.write_text(f"title,label\n{rows}Another,bug\n")
    assert "has changed since this run began" in training.resume(run.id).error


def test_a_damaged_or_newer_run_is_explained_and_hides_no_other(home):
    for name in ("good", "damaged", "newer"):
        shutil.copytree(open_run("example").folder, home / name)
    (home / "damaged" / "run.db").write_bytes(b"not a database" * 100)
    with sqlite3.connect(home / "newer" / "run.db") as connection:
        connection.execute("PRAGMA user_version = 99")
    runs = {run.id: run for run in training.list_runs()}
    assert runs["good"].status == "done"
    assert "not a database" in runs["damaged"].error and "newer envlab" in runs["newer"].error
    launch.delete("damaged")
    assert [run.id for run in training.list_runs()] == ["newer", "good"]


@pytest.mark.parametrize("name", ["..", "../runs", "/etc", ""])
def test_a_run_id_is_never_a_path(name):
    with pytest.raises(training.EnvlabError, match="no run"):
        launch.delete(name)
