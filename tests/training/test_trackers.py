"""What a tracker is told, and who can see it."""

import json
from types import SimpleNamespace

import pytest

import training
from training.pipeline import preflight
from training.store.trackers import Trackers

ON_A_SPACE = {"trackers.log_to": ["trackio"], "trackers.space": "metrics"}


@pytest.mark.parametrize("public", [False, True])
def test_trackio_is_private_unless_asked_and_is_told_no_tasks_prompts_keys_or_paths(monkeypatch, public):
    told = {}

    def init(project, **options):
        told.update(options)
        told["config"]["_Command"] = "python /home/SECRET/worker_main.py"  # as Trackio adds
        return SimpleNamespace(config=told["config"], finish=lambda: None)

    monkeypatch.setattr("trackio.init", init)
    settings = {
        "env.source": "https://ada:SECRET@quiz.example/play?key=SECRET",
        "env.eval_tasks": [{"answer": "SECRET"}],
        "env.arguments": {"key": "SECRET"},
        "prompt.goal": "SECRET",
        "model.name": "/home/SECRET/small",
        "train.options": {"beta": 0.1},
        "train.learning_rate": 0.01,
        "trackers.public": public,
    }
    Trackers(training.make_spec(ON_A_SPACE, settings), SimpleNamespace(id="run"), 0).close()
    config = told["config"]
    assert told["private"] is not public and "SECRET" not in json.dumps(config)
    assert (config["env"]["source"], config["model"]["name"]) == ("quiz.example", "small")
    assert {"learning_rate": 0.01, "credit": "auto", "options": {"beta": 0.1}}.items() <= config["train"].items()


def test_a_space_that_is_public_already_is_refused_unless_asked_for(hub, tiny):
    def prepare(**more):
        return preflight.for_training(training.make_spec(ON_A_SPACE, {"model.name": tiny, "trackers": more}))

    assert prepare().trackers.space == "metrics"  # It is yet to be made.
    hub.repos["spaces", "ada/metrics"] = {}
    with pytest.raises(training.EnvlabError, match="The Space ada/metrics is public"):
        prepare()
    assert prepare(public=True).trackers.public
    hub.created["spaces", "ada/metrics"] = {"visibility": "private"}
    assert not prepare().trackers.public
