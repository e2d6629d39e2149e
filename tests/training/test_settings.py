"""Settings in and out of a spec: from Python, TOML, `--set` and the form."""

import json
import shlex

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from training import EnvlabError, make_spec
from training.spec.settings import SETTINGS, changed, command, flatten, read_assignments, read_toml, to_toml
from ui import labels
from ui.visit import edits_of, read_edits

UNUSUAL = {
    "name": "it's 7",
    "env.tasks": [{"scenario": "spam_wave", "split": None}, "quiet_day"],
    "prompt.history": None,
    "prompt.goal": 'Say "null".\nTwice.',
    "actions.fix": {},
    "train.lead_in": {"action_type": "wait"},
    "train.learning_rate": 1e-5,
}


def test_the_recipe_overrides_the_defaults_and_each_layer_overrides_the_last():
    assert make_spec({"env.source": "localhost:1"}).train.credit == "auto"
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


def through_the_form(spec):
    return make_spec({"env.source": spec.env.source}, read_edits(edits_of(spec)))


def test_the_form_has_one_labelled_field_for_each_setting():
    groups = [labels.BASIC, *labels.ENVIRONMENT_GROUPS.values(), *labels.RUN_GROUPS.values()]
    assert sorted(["env.source", *(key for group in groups for key in group)]) == sorted(SETTINGS)


@pytest.mark.parametrize("text", ["None", "null", "123", '"quoted"', "  indented\n"])
def test_text_from_python_toml_or_the_form_stays_as_given(tmp_path, text):
    spec = make_spec({"prompt.goal": text, "actions.fix.code": text})
    assert (spec.prompt.goal, spec.actions.fix["code"]) == (text, text)
    (tmp_path / "spec.toml").write_text(f"[prompt]\ngoal = {json.dumps(text)}\n")
    assert make_spec(read_toml(tmp_path / "spec.toml")).prompt.goal == text
    assert make_spec(read_edits({"prompt.goal": text})).prompt.goal == text


def test_typed_text_is_parsed():
    typed = ["train.steps=5", "actions.fix.n=3", 'actions.fix.code="3"', "actions.fix.day=2024-01-31"]
    typed += ["prompt.history=null", "prompt.goal=None", "env.columns.title=2024", "env.text_columns=id, 2024"]
    spec = make_spec({"env.source": "localhost:1"}, read_assignments(typed))
    assert spec.train.steps == 5
    assert spec.actions.fix == {"n": 3, "code": "3", "day": "2024-01-31"}
    assert (spec.prompt.history, spec.prompt.goal) == (None, None)
    assert (spec.env.columns, spec.env.text_columns) == ({"title": "2024"}, ["id", "2024"])


def test_text_is_parsed_where_a_setting_takes_none():
    spec = make_spec({"train.steps": "5", "prompt.history": "null", "reward.weights.harm": "2"})
    assert (spec.train.steps, spec.prompt.history, spec.reward.weights["harm"]) == (5, None, 2)


def test_a_spec_exported_by_0_1_keeps_its_unset_text(tmp_path):
    exported = '[env]\ncopies = 4\n[prompt]\ntemplate = "null"\n[job]\nsync_seconds = 60.0\n'
    (tmp_path / "spec.toml").write_text(exported)
    assert make_spec(read_toml(tmp_path / "spec.toml")).prompt.template is None


def test_a_dataframe_gives_its_rows():
    frame = pandas.DataFrame({"id": ["007", "8"], "size": pandas.array([1, None], "Int64"), "share": [0.1 + 0.2, None]})
    rows = [{"id": "007", "size": 1, "share": 0.1 + 0.2}, {"id": "8"}]
    assert make_spec({"env.tasks": frame}).env.tasks == rows
    env = make_spec({"env": {"tasks": frame.assign(split=["train", "test"])}}).env
    assert (env.tasks, env.eval_tasks) == (rows[:1], rows[1:])
    with pytest.raises(EnvlabError, match="cannot be a table in memory"):
        make_spec({"model.name": frame})


def test_a_dataset_gives_its_rows_with_class_names():
    import datasets

    dataset = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, 0]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["bug", "docs"])).select([0, 2])
    tasks = make_spec({"env.tasks": dataset}).env.tasks
    assert tasks == [{"text": "a", "label": "docs"}, {"text": "c", "label": "bug"}]


TRICKY = [
    "",
    " ",
    "None",
    "null",
    "true",
    "007",
    "12",
    "1e3",
    '"a"',
    "'a'",
    "a, b",
    "a/b",
    "a.csv",
    "[1]",
    "{",
    "a\r\n",
]
TEXT = st.sampled_from(TRICKY) | st.text(max_size=8)
PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
TABLE = st.dictionaries(TEXT, PLAIN | st.lists(PLAIN, max_size=2), max_size=2)
SOME_SETTINGS = st.fixed_dictionaries(
    {"env.source": st.sampled_from(["triage", "trading", "localhost:1"])},
    optional={
        "name": TEXT,
        "prompt.goal": st.none() | TEXT,
        "prompt.template": st.none() | TEXT,
        "prompt.history": st.none(),
        "model.revision": st.none() | TEXT,
        "model.gradient_checkpointing": st.none() | st.booleans(),
        "env.data": st.none() | TEXT,
        "env.tasks": st.lists(TEXT | st.integers() | TABLE, max_size=3) | st.just("tasks.csv"),
        "env.columns": st.dictionaries(TEXT, TEXT, max_size=2),
        "env.text_columns": st.lists(TEXT, max_size=3),
        "env.noisy_fields": st.none() | st.lists(TEXT, max_size=2),
        "env.example_action": st.none() | TABLE,
        "env.dialect": st.sampled_from([None, "mcp"]),
        "actions.fix": TABLE,
        "actions.fix.code": PLAIN,
        "train.credit": st.sampled_from(["episode", "step"]),
        "train.lead_in": st.just("oracle") | TABLE,
    },
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(chosen=SOME_SETTINGS)
def test_any_spec_survives_changed_toml_the_command_and_the_form(tmp_path_factory, chosen):
    spec = make_spec(chosen)
    path = tmp_path_factory.getbasetemp() / "spec.toml"
    path.write_text(to_toml(spec), "utf-8")
    _, _, _, source, *words = shlex.split(command(spec))
    copies = {
        "changed": changed(spec, {}),
        "toml": make_spec(read_toml(path)),
        "command": make_spec({"env.source": source}, read_assignments(words[1::2])),
        "form": through_the_form(spec),
    }
    for way, copy in copies.items():
        # As JSON, in which 1, 1.0 and true differ.
        assert json.dumps(flatten(copy), sort_keys=True) == json.dumps(flatten(spec), sort_keys=True), way


def test_every_setting_has_help_text():
    assert all(field.description.endswith(".") for field in SETTINGS.values())
