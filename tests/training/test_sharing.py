"""Trackers, the Hub, and stock TRL."""

import json
import subprocess
import sys

import pytest
from transformers.utils import get_json_schema

import training
from tests.servers import standard
from tests.servers.handwritten import http, socket
from tests.servers.quiz import best_action


def test_the_trackers_own_readers_find_the_metrics(quick, serve, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "trackio"))
    run = quick(serve(socket()).url, {"trackers.log_to": "trackio, tensorboard"})
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from trackio.sqlite_storage import SQLiteStorage

    expected = [(step.step, step.reward) for step in run.steps]
    events = EventAccumulator(str(home / run.id / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("reward")] == expected
    assert [(log["step"], log["reward"]) for log in SQLiteStorage.get_logs("envlab", run.id)] == expected


def test_publishing_survives_a_failed_upload_and_the_adapter_plays_without_envlab(
    quick, serve, hub, tmp_path, tokenizer
):
    app = socket(pay=lambda quiz, action, right: float(action["kind"] == "fruit"))
    run = quick(serve(app).url, {"train.steps": 10, "train.learning_rate": 0.01, "actions.max_tokens": 8})
    hub.repos["models", "ada/open"] = {}
    with pytest.raises(training.EnvlabError, match="exists and is public"):
        training.publish(run.id, "ada/open")
    hub.refuses_commits = True
    with pytest.raises(training.EnvlabError, match=r"Cannot upload to ada/quiz\. The Hub answers 403"):
        training.publish(run.id, "ada/quiz")
    hub.refuses_commits = False
    assert training.publish(run.id, "ada/quiz") == f"{hub.url}/ada/quiz"
    assert training.get_run(run.id).published == f"{hub.url}/ada/quiz"
    assert hub.created["models", "ada/quiz"]["visibility"] == "private"
    files = hub.repos["models", "ada/quiz"]
    card = files["README.md"].decode()
    assert run.report.sentence in card and "With the grammar off, 0% of its actions were valid" in card
    assert {"adapter_model.safetensors", "report.html", "eval_report.json"} <= set(files)
    assert not any(b"hf_standin" in data for data in files.values())

    about, first = json.loads(files["play.json"]), next(training.episodes(run.id, "after")).turns[0]
    messages = [{"role": "system", "content": about["system"]}, {"role": "user", "content": about["example"]}]
    assert tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) == first.prompt
    (folder := tmp_path / "downloaded").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    usage = card.split("```python\n")[1].split("```")[0].replace('snapshot_download("ada/quiz")', repr(str(folder)))
    without = "import sys; sys.modules.update(training=None, envs=None)\n"
    assert subprocess.check_output([sys.executable, "-c", without + usage], text=True).strip() == str(first.action)


def test_any_environment_becomes_typed_tools_with_a_stop_and_a_reward(serve):
    kind = training.environment_factory("trading", {"actions.choices": {}})
    schema = get_json_schema(kind().buy)["function"]
    assert (schema["name"], schema["parameters"]["required"]) == ("buy", ["quantity"])
    assert schema["parameters"]["properties"]["quantity"]["type"] == "integer"
    for source in ("review", "office", serve(standard.tools()).url):
        made = training.environment_factory(source)
        assert all(
            get_json_schema(getattr(made(), name))
            for name in vars(made)
            if name[0] != "_" and callable(vars(made)[name])
        )
        made.environment.close()

    kind = training.environment_factory(serve(http()).url)  # One episode at a time, and TRL holds many.
    rollouts = [kind() for _ in range(3)]
    seen = [rollout.reset(task=number // 2, prompt="ignored") for number, rollout in enumerate(rollouts)]
    assert seen[0] == seen[1] != seen[2]
    for _ in range(2):
        seen = [
            getattr(r, best_action({"word": text.split()[1]})["kind"])() for r, text in zip(rollouts, seen, strict=True)
        ]
    assert seen[0].endswith("Call no more tools.") and rollouts[0].fruit() == "The episode is over. Call no more tools."
    assert [rollout.get_reward() for rollout in rollouts] == [2, 2, 2]
    kind.environment.close()
