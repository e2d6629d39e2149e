"""The user's own Python in whole runs: the examples, `init`, notebooks, `serve`, and travel to other machines."""

import contextlib
import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import datasets
import pandas as pd
import pytest

import training
from envs.core.policy import Start
from envs.core.records import Task
from envs.play.baselines import Oracle, RandomPolicy, Script
from envs.play.episode import play
from envs.starter import init_environment
from tests.policies import play_held_out, scores
from tests.projects import write
from training.hub import bundle
from training.hub.shipping import unpacked
from training.pipeline import launch, server
from training.pipeline.planning.plan import make_plan, with_plan
from training.spec.spec_file import read_spec_file
from training.store import inputs
from training.store.home import open_run

EXAMPLES = Path(__file__).parents[2] / "examples"
SUMS = pd.DataFrame({"prompt": [f"{n} + 1?" for n in range(12)], "answer": range(1, 13)})
SMALL = {"train.steps": 2, "train.tasks_per_step": 2, "train.group_size": 2, "eval.episodes": 4}


def example(name):
    return read_spec_file(EXAMPLES / name / "spec.toml")


@pytest.mark.parametrize("name", sorted(path.parent.name for path in EXAMPLES.glob("*/spec.toml")))
def test_each_example_trains_to_a_report(quick, name):
    settings = example(name)
    run = quick(settings["env.source"], settings | SMALL | {"actions.max_tokens": 16})
    assert [check.id for check in run.health.checks if check.status != "pass" and check.status != "skip"] == []
    assert run.report.after.valid_rate == 1
    assert len(run.steps) == 2


def test_a_solver_is_the_oracle_of_baselines_and_teaching_and_a_function_is_a_policy(quick):
    settings = example("gymnasium_class")
    run = quick(settings["env.source"], settings | SMALL | {"sft.teacher": "oracle", "sft.episodes": 2, "name": "mine"})
    assert [each.mean for each in run.report.baselines if each.policy == "oracle"] == [1]
    assert [episode.score for episode in training.episodes("mine", "teacher")] == [1, 1]
    solved = training.evaluate(settings["env.solver"], settings, SMALL)
    assert solved.report.after.mean == 1
    assert training.compare("mine:before", solved.id).withheld is None


def test_a_name_that_two_runs_share_opens_neither(quick):
    first, second = (training.evaluate("random", {"name": "twin", "eval.episodes": 2}) for _ in range(2))
    with pytest.raises(training.EnvlabError, match="2 runs are called `twin`") as error:
        training.get_run("twin")
    assert first.id in str(error.value) and second.id in str(error.value)


def test_init_writes_an_environment_that_passes_its_own_test_and_openenvs_validation(envlab, tmp_path):
    folder = tmp_path / "returns-desk"
    envlab("init", folder)
    assert "left as it is" in envlab("init", folder, status=1).stderr
    subprocess.run([sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider"], cwd=folder, check=True)
    served = envlab("check", folder, "--json", settings={"check.search": "off"}).json
    not_passed = {check["id"]: check["status"] for check in served["checks"] if check["status"] != "pass"}
    assert not_passed == {"semantic.oracle_max": "skip", "statistical.gameability_gap": "skip"}
    validate = [Path(sys.executable).with_name("openenv"), "validate", folder, "--level", "static", "--skip-build"]
    assert json.loads(subprocess.check_output([*validate, "--json"]))["verdict"] == "pass"


@pytest.mark.parametrize("name", ["2048", "class", "server", "my env"])
def test_init_refuses_a_name_that_no_package_can_have(tmp_path, name):
    with pytest.raises(training.EnvlabError, match="cannot name a Python package"):
        init_environment(tmp_path / name)
    assert not (tmp_path / name).exists()


def test_check_and_eval_take_a_spec_and_episodes_prints_whole_transcripts(envlab, tmp_path):
    spec = EXAMPLES / "gymnasium_class" / "spec.toml"
    assert envlab("check", spec, "--json", settings={"check.search": "off"}, cwd=tmp_path).json["trainable"]
    envlab("eval", spec, "--policy", "oracle", settings={"name": "best play", "eval.episodes": 2}, cwd=tmp_path)
    printed = envlab("episodes", "best play", "--phase", "after").stdout
    for episode in training.episodes("best play", "after"):
        assert all(f"you: {seen['you']}" in printed for seen in episode.observations)
        assert episode.turns[0].completion in printed


def test_train_takes_a_frame_and_a_lambda_reports_each_step_and_displays_itself(quick, tiny):
    bonus = 100
    steps = []
    run = training.train(
        SUMS,
        SMALL | {"model.name": tiny, "actions.max_tokens": 8, "name": "<b>bold</b>"},
        reward=lambda answer, **kwargs: [bonus + each for each in answer],
        callback=steps.append,
    )
    assert (run.status, steps) == ("done", run.steps)
    assert all(episode.score == 101 + episode.reset["row"] for episode in training.episodes(run.id, "train"))
    assert "&lt;b&gt;bold" in run._repr_html_() and "<polyline" in run._repr_html_()
    assert "Held-out score" in run.report._repr_html_()


def test_a_local_class_and_a_datasets_splits_become_files(connected):
    class Door:
        def reset(self):
            self.done = False

        def open(self):
            self.done = True
            self.reward = 3

    assert scores(connected(training.make_spec({"env.source": Door}).env.source), RandomPolicy(), 1) == [3]
    labelled = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [0, 1]})
    labelled = labelled.cast_column("label", datasets.ClassLabel(names=["ham", "spam"]))
    splits = datasets.DatasetDict(train=labelled, test=labelled.select([1]))
    environment = connected(training.make_spec({"env.source": splits}).env.source)
    assert (len(environment.tasks.train_rows), len(environment.tasks.test_rows)) == (2, 1)
    assert play_held_out(environment, Oracle(), 1)[0].actions == [{"label": "spam"}]


def test_interrupting_the_wait_stops_the_run_at_a_checkpoint(tiny):
    def interrupt(step):
        raise KeyboardInterrupt

    settings = SMALL | {"model.name": tiny, "actions.max_tokens": 8, "train.steps": 100_000}
    run = training.train(SUMS, settings, callback=interrupt)
    assert run.status == "stopped"
    assert open_run(run.id).checkpoint_steps()[-1] == run.steps[-1].step


@pytest.mark.parametrize("name", ["table", "reward_function", "trl_class", "gymnasium_id"])
def test_a_served_environment_plays_as_the_original_does(connected, name):
    settings = example(name)
    original = connected(settings["env.source"], settings)
    served = connected(server.create_app(original), {"env.capacity": 4})
    assert (served.dialect, served.goal) == ("websocket", original.goal or served.goal)
    assert sorted(map(str, served.tasks.test_rows)) == sorted(map(str, original.tasks.test_rows))
    for episode in play_held_out(served, RandomPolicy(), 4):
        [same] = play(original, Script(tuple(episode.actions)), [Start(Task(episode.reset))])
        assert (episode.score, episode.observations) == (same.score, same.observations)


def test_a_jobs_bundle_plays_without_the_original_files(quick, connected, tmp_path):
    files = {
        "pyproject.toml": "",
        "envs/words.txt": "7",
        "envs/grader.py": "import pathlib\nMARK = int(pathlib.Path(__file__).with_name('words.txt').read_text())",
        "envs/door.py": """
            from envs.grader import MARK
            class Door:
                def reset(self): self.done = False
                def go(self): self.done = True
            """,
        "tools/pay.py": """
            from envs.door import MARK, Door
            def pay(environments): return [MARK * isinstance(each, Door) for each in environments]
            """,
    }
    project = write(tmp_path / "project", files)
    settings = {"env.source": f"{project}/envs/door.py:Door", "reward.functions": f"{project}/tools/pay.py:pay"}
    run = training.evaluate("random", settings, {"eval.episodes": 2})
    assert run.report.after.mean == 7
    zipfile.ZipFile(bundle.pack(open_run(run.id), tmp_path)).extractall(tmp_path / "job")
    project.rename(tmp_path / "gone")
    moved = unpacked(json.loads((tmp_path / "job" / "changes.json").read_text()), "files", tmp_path / "job")
    assert scores(connected(moved["env.source"], moved), RandomPolicy(), 1) == [7]
    assert inputs.digests(training.make_spec(moved)) == open_run(run.id).provenance().file_digests


def test_a_deployed_spec_brings_its_table_functions_and_settings(hub, tmp_path):
    training.deploy("ada/topics", env=str(EXAMPLES / "reward_function" / "spec.toml"))
    for name, content in hub.repos["spaces", "ada/topics"].items():
        (tmp_path / "space" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "space" / name).write_bytes(content)
    script = (
        "import json, training; from training import operations\n"
        "[source] = json.load(open('environment/settings.json'))\n"
        "spec = training.make_spec({'env.source': source}, operations.deployed_settings(source))\n"
        "print(training.check(spec).trainable, *spec.reward.functions)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "space", text=True)
    assert printed.startswith(f"True {tmp_path}/space/environment/")


def test_a_spec_publishes_when_the_run_ends_and_a_failure_to_loses_nothing(quick, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "_launch_lock", contextlib.nullcontext)  # `quick` would run the worker inside it.
    settings = example("table") | SMALL | {"publish.repo": "ada/plurals", "actions.think_tokens": 2}
    run = quick(settings["env.source"], settings)
    assert run.published.endswith("ada/plurals")
    folder = tmp_path / "downloaded"
    folder.mkdir()
    for name, content in hub.repos["models", "ada/plurals"].items():
        (folder / name).write_bytes(content)
    act = runpy.run_path(str(folder / "play.py"))["load"](str(folder))
    turn = next(training.episodes(run.id, "after")).turns[0]
    assert act(turn.observation["prompt"]) == turn.completion

    hub.created["models", "ada/plurals"]["visibility"] = "public"
    again = quick(settings["env.source"], settings)
    assert again.report and again.published is None
    assert f"envlab publish {again.id}" in again.error


def test_weights_and_biases_gets_each_step_under_the_named_project(quick, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    settings = example("table") | {"trackers.log_to": ["wandb"], "trackers.project": "my-plurals"}
    run = quick(settings["env.source"], settings)
    [log] = open_run(run.id).folder.glob("wandb/offline-run-*/*.wandb")
    assert b"my-plurals" in log.read_bytes()
    assert log.read_bytes().count(b"valid_rate") >= len(run.steps)


def test_a_run_that_is_named_after_a_model_does_not_hide_it(quick, tiny, monkeypatch):
    monkeypatch.chdir(Path(tiny).parent)
    name = Path(tiny).name
    run = training.evaluate(name, example("table"), {"name": name, "eval.episodes": 2})
    assert (run.status, run.policy, training.get_run(name).id) == ("done", name, run.id)


def test_a_renderer_takes_the_place_of_a_recipes_fields(tmp_path):
    write(tmp_path, {"words.py": "def say(observation): return observation['diff']"})
    assert training.check(
        training.make_spec({"env.source": "review", "env.render": f"{tmp_path}/words.py:say"})
    ).trainable


@pytest.mark.parametrize(
    ("settings", "teacher"),
    [
        ({}, "oracle"),
        ({"sft.teacher": ""}, None),
        ({"model.name": "ada/larger"}, None),
        ({"actions.think_tokens": 4}, None),
    ],
)
def test_auto_shows_only_the_default_model_bare_answers_first(connected, settings, teacher):
    environment = connected(example("table")["env.source"], settings)
    spec = environment.spec
    plan = make_plan(environment, spec, training.check(spec), lambda ended: None)
    assert with_plan(spec, plan).sft.teacher == teacher
