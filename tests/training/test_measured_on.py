"""A run knows what it was measured on: the environment, the reward's code, the tasks and the prompt."""

import secrets
import shutil

import pytest

import training
from tests.policies import Rule
from tests.servers.handwritten import ABOUT, SCHEMA, socket
from tests.servers.quiz import wrong_action
from tests.stored import FORMAT_1
from training.pipeline.loop import StepLog
from training.reports.story import load_story
from training.store import inputs
from training.store.home import open_run
from training.store.monitor import Stopped

REWARD = "from bonus import BONUS\n\ndef pay(completions, **kwargs):\n    return [BONUS + {}] * len(completions)\n"


@pytest.fixture
def stopped(quick, monkeypatch):
    """A run that is stopped after its first step, or in which `meanwhile` happens there."""

    def run(source, settings=None, meanwhile=None, status="stopped"):
        begin = StepLog.begin

        def interrupted(self, step):
            if step == 2 and meanwhile is None:
                raise Stopped
            if step == 2:
                meanwhile()
            return begin(self, step)

        with monkeypatch.context() as patch:
            patch.setattr(StepLog, "begin", interrupted)
            return quick(source, settings, status)

    return run


@pytest.fixture
def reward(tmp_path):
    (tmp_path / "bonus.py").write_text("BONUS = 0\n")
    (tmp_path / "mine.py").write_text(REWARD.format(0))
    return {"reward.functions": f"{tmp_path}/mine.py:pay"}


def test_a_resume_names_the_reward_file_or_the_module_that_was_edited(stopped, serve, reward, tmp_path):
    run = stopped(serve(socket()).url, reward)
    for name in ("mine.py", "bonus.py"):
        original = (tmp_path / name).read_text()
        (tmp_path / name).write_text(original.replace("0", "1"))
        assert f"The file {name} of `reward.functions` has changed" in training.resume(run.id).error
        (tmp_path / name).write_text(original)
    assert training.resume(run.id).status == "done"


def test_an_edit_does_not_reach_a_run_in_progress(stopped, serve, reward, tmp_path):
    run = stopped(serve(socket()).url, reward, lambda: (tmp_path / "mine.py").write_text(REWARD.format(50)), "done")
    assert run.report.after.mean <= 2


def test_an_edit_to_a_folders_code_is_named(tmp_path):
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "grader.py").write_text("PAY = 1\n")
    spec = training.make_spec({"env.source": str(tmp_path)})
    earlier = inputs.digests(spec)
    (tmp_path / "server.log").write_text("Started.")
    inputs.require_unchanged(spec, earlier)
    (tmp_path / "server" / "grader.py").write_text("PAY = 2\n")
    with pytest.raises(training.EnvlabError, match=r"server/grader\.py of `env\.source` has changed"):
        inputs.require_unchanged(spec, earlier)


def test_a_server_that_pays_otherwise_is_found_by_replay_and_its_ids_are_no_change(stopped, serve):
    bonus = [0]
    app = socket(
        pay=lambda quiz, action, right: right * (1 + bonus[0]), show=lambda quiz: {"job": secrets.token_hex(4)}
    )
    run = stopped(serve(app).url)
    bonus[0] = 1
    assert "was paid 1.0 in one and 2.0 in the other" in training.resume(run.id).error
    bonus[0] = 0
    assert training.resume(run.id).status == "done"


def test_a_server_that_changes_under_a_run_gets_no_verdict(stopped, serve):
    bonus = []
    url = serve(socket(pay=lambda quiz, action, right: right + sum(bonus))).url
    run = stopped(url, meanwhile=lambda: bonus.append(1), status="failed")
    assert "The environment has changed since this run began" in run.error and run.report is None


def test_another_list_of_tasks_is_refused(stopped, serve):
    listed = ["easy", "hard"]
    run = stopped(serve(socket(documents=SCHEMA | {"/tasks": listed})).url)
    listed.append("harder")
    assert "list of tasks has changed" in training.resume(run.id).error


def test_under_another_prompt_before_is_measured_again_and_the_report_says_so(stopped, serve):
    about = dict(ABOUT["/metadata"])
    run = stopped(serve(socket(documents=SCHEMA | {"/metadata": about})).url)
    about["description"] = "Think of fruit."
    report = training.resume(run.id).report
    assert "The prompt has changed since this run began: the system prompt differs" in report.cautions[0]
    assert all("Think of fruit." in episode.turns[0].prompt for episode in training.episodes(run.id, "before"))


def test_an_adapter_that_plays_under_another_prompt_is_cautioned(quick, serve):
    extra = {}
    trained = quick(serve(socket(show=lambda quiz: extra)).url)

    def cautions(settings=None):
        return " ".join(training.evaluate(trained.id, settings or {}).report.cautions)

    assert "prompt has changed" not in cautions()
    assert "observations are worded differently" in cautions({"prompt.template": "Sort {word}."})
    extra["hint"] = "None today."
    assert f"since the run {trained.id} trained this adapter: it now shows `hint`" in cautions()


def test_the_released_run_is_prompted_as_it_was_trained_and_pairs_with_a_new_one(quick, home, tiny):
    shutil.copytree(FORMAT_1, home / "released")
    store = open_run("released")
    spec = store.spec()
    fresh = quick(spec.env.source, {"eval.episodes": spec.eval.episodes, "env.max_turns": spec.env.max_turns})
    report = training.compare("released:before", fresh.id)
    assert report.paired and report.verdict is not None
    assert not any("prompt" in caution for caution in report.cautions)


@pytest.mark.parametrize(
    ("other", "settings", "words"),
    [
        (lambda: socket(pay=lambda quiz, action, right: right + 1), {}, "the same action at turn 1 was paid"),
        (lambda: socket(start=lambda quiz: quiz.rng.random()), {}, "starts differently"),
        (lambda: "triage", {}, "different environments"),
        (socket, {"reward.reduce": "mean"}, "`reward.reduce`"),
        (socket, {"env.max_turns": 1}, "`env.max_turns`"),
    ],
)
def test_runs_of_different_environments_or_scorings_are_not_comparable(quick, serve, other, settings, words):
    first = quick.evaluate(Rule(wrong_action), serve(socket()).url)
    source = other()
    if isinstance(source, str):
        second = training.evaluate("oracle", {"env.source": source})
    else:
        second = quick.evaluate(Rule(), serve(source).url, settings)
    report = training.compare(first.id, second.id)
    assert (report.verdict, report.delta) == (None, None)
    assert report.sentence.startswith("Not comparable") and words in report.sentence
    story = load_story(second.id, first.id)
    assert (story.tone, story.headline) == ("warn", report.sentence)


def test_one_environment_at_two_addresses_is_comparable_until_its_reward_is_edited(quick, serve, reward, tmp_path):
    first, second = (quick.evaluate(policy, serve(socket()).url, reward) for policy in (Rule(wrong_action), Rule()))
    report = training.compare(first.id, second.id)
    assert (report.verdict, report.cautions) == ("improved", [])
    (tmp_path / "mine.py").write_text(REWARD.format(1))
    third = quick.evaluate(Rule(wrong_action), first.spec.env.source, reward)
    assert "the file mine.py of `reward.functions` is not the same" in training.compare(first.id, third.id).sentence
