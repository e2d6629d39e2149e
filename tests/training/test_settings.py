import shlex

import pytest

from training import EnvlabError, make_spec
from training.settings import SETTINGS, command, read_assignments, read_toml, to_toml

UNUSUAL = {
    "name": "it's 7",
    "env.tasks": [{"scenario": "spam_wave", "split": None}, "quiet_day"],
    "prompt.history": None,
    "prompt.goal": 'Say "null".\nTwice.',
    "actions.fix": {},
    "train.lead_in": {"action_type": "wait"},
    "train.learning_rate": 1e-5,
}


def test_defaults_then_the_recipe_then_each_layer():
    assert make_spec({"env.source": "localhost:1"}).train.credit == "episode"
    assert make_spec().train.credit == "step"
    spec = make_spec({"train": {"steps": 5, "group_size": 3}}, {"train.steps": "7"})
    assert (spec.train.steps, spec.train.group_size, spec.reward.reduce) == (7, 3, "mean")


def test_episode_credit_sets_aside_the_recipes_short_history():
    assert make_spec({"train.credit": "episode"}).prompt.history is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"train.step": 1}, "Did you mean `train.steps`"),
        ({"steps": 1}, "Did you mean `train.steps`"),
        ({"modle": {"name": "x"}}, "no setting `modle`"),
        ({"train": 3}, "is a section"),
        ({"train.steps": "many"}, "`train.steps` cannot be 'many'"),
        ({"train.group_size": 1}, "greater than or equal to 2"),
        ({"train.learning_rate": "nan"}, "finite"),
        ({"reward.reduce": "max"}, "'sum', 'mean' or 'last'"),
        ({"env.tasks": "[a, b"}, "write a list as"),
        ({"train.credit": "episode", "prompt.history": 2}, "whole conversation"),
    ],
)
def test_a_bad_setting_is_named(settings, words):
    with pytest.raises(EnvlabError, match=words):
        make_spec(settings)


@pytest.mark.parametrize(
    ("typed", "tasks"),
    [
        ("easy, hard", ["easy", "hard"]),
        ("easy\r\n\r\n7\n007\n1.10", ["easy", 7, "007", "1.10"]),
        ("['easy']", ["easy"]),
        ('{"level": 1, "mode": "a"}\n{"level": 2}', [{"level": 1, "mode": "a"}, {"level": 2}]),
    ],
)
def test_lists_are_read_as_people_type_them(typed, tasks):
    assert make_spec({"env.tasks": typed}).env.tasks == tasks


def test_the_previewed_command_and_the_exported_toml_give_the_same_spec(tmp_path):
    spec = make_spec(UNUSUAL)
    _, _, _, source, *words = shlex.split(command(spec))
    assert make_spec({"env.source": source}, read_assignments(words[1::2])) == spec
    (tmp_path / "spec.toml").write_text(to_toml(spec))
    assert make_spec(read_toml(tmp_path / "spec.toml")) == spec


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "spec.toml").write_bytes('name = "é"\r\n[train]\r\nsteps = 3\r\n'.encode(encoding))
    assert read_toml(tmp_path / "spec.toml") == {"name": "é", "train": {"steps": 3}}


def test_every_setting_has_help_text():
    assert all(field.description.endswith(".") for field in SETTINGS.values())
