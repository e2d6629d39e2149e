"""`envlab export RUN --as script`. The scripts are really run, with a tiny model whose replies are mostly scripted."""

import ast
import copy
import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from importlib.metadata import version
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from fastapi import FastAPI
from packaging.requirements import Requirement
from pydantic import field_validator
from safetensors.torch import load_file
from transformers import GenerationMixin
from trl import GRPOTrainer, chat_template_utils

import training
from envs.core.seeds import FIRST_HELD_OUT_SEED
from tests.models import TOOL_TEMPLATE, random_model
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action, wrong_action
from tests.servers.standard import QuizAction, standard
from training import operations
from training.exports.script.source import literal
from training.spec.settings import changed
from training.store.home import open_run

# The interpreter of a venv without envlab, which has Triton and the packages of the script's header.
OTHER_PYTHON = os.environ.get("SCRIPT_PYTHON")
LEVELS = [{"level": level, "api_key": "hunter2-hunter2"} for level in range(12)]
SMALL = {"train.credit": "episode", "eval.episodes": 2, "actions.max_tokens": 16, "env.max_turns": 3}


@pytest.fixture(scope="module")
def kept_run(tmp_path_factory):
    return tmp_path_factory.mktemp("script") / "run"


@pytest.fixture
def export(quick, serve, home, kept_run, tmp_path, monkeypatch):
    """Exports one real run on the quiz, as if it had had further `settings`."""
    if not kept_run.exists():
        run = quick(serve(standard()).url, SMALL | {"env.tasks": LEVELS})
        shutil.copytree(home / run.id, kept_run)
    shutil.copytree(kept_run, home / "quiz")
    store = open_run("quiz")
    spec = store.spec()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("API_KEY", "from-the-shell")

    def write(settings=None):
        store.save_spec(changed(spec, settings or {}), store.provenance())
        return training.export("quiz", "script", tmp_path / "train.py")[0]

    write.store = store
    return write


@pytest.fixture
def load(export, serve, monkeypatch):
    """Runs the script against an app, up to its training. `play(*policies)` then plays a group, an episode for each."""

    def run(app, settings=None):
        monkeypatch.setenv("ENV_URL", serve(app).url)
        with monkeypatch.context() as patch:
            patch.setattr(GRPOTrainer, "train", lambda self: None)
            names = execute(export(settings))

        def play(*policies):
            def scripted(episode, _):
                said = policies[episodes.index(episode)](episode.observation)
                text = said if isinstance(said, str) else json.dumps(said)
                played(episode, names["tokenizer"].encode(text, add_special_tokens=False) + names["stop_ids"][:1])

            episodes = []
            made, played = names["Episode"].__init__, names["Episode"].play
            with monkeypatch.context() as patch:
                patch.setitem(names, "generate", lambda contexts, temperature: contexts)
                patch.setattr(names["Episode"], "__init__", lambda *given: episodes.append(given[0]) or made(*given))
                patch.setattr(names["Episode"], "play", scripted)
                names["rollout"](["0"] * len(policies), names["trainer"])
            return episodes, names["score"](episodes, log_metric=lambda name, value: None)

        return SimpleNamespace(names=names, play=play)

    return run


def execute(path):
    names = {"__name__": "__main__"}
    exec(compile(path.read_text(), path, "exec"), names)
    return names


def with_template(folder, tokenizer, template):
    other = copy.deepcopy(tokenizer)
    other.chat_template = template
    other.save_pretrained(folder)
    random_model().save_pretrained(folder)
    return str(folder)


def always(reply):
    return lambda observation: reply


def test_the_script_trains_without_envlab_on_tasks_that_are_not_held_out(export, serve, tokenizer, monkeypatch):
    resets = []
    server = serve(standard(sessions=3, start=lambda quiz: resets.append((quiz.seed, quiz.arguments))))
    monkeypatch.setenv("ENV_URL", server.url)
    path = export({"train.group_size": 3})
    assert operations.script_warning("quiz") is None and "hunter2" not in path.read_text()

    header = re.search(r"^# /// script\n(.*?)^# ///$", path.read_text(), re.MULTILINE | re.DOTALL)[1]
    needs = [Requirement(each) for each in tomllib.loads(re.sub(r"(?m)^# ?", "", header))["dependencies"]]
    assert all(need.specifier.contains(version(need.name)) for need in needs)
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert packages == {need.name for need in needs} | {"unsloth"}

    def guess(model, input_ids, **options):
        kinds = [("animal", "fruit", "vehicle")[row % 3] for row in range(len(input_ids))]
        replies = tokenizer([json.dumps({"kind": kind}) + tokenizer.eos_token for kind in kinds])
        padded = tokenizer.pad(replies, padding_side="right", return_tensors="pt")["input_ids"]
        return torch.cat([input_ids, padded], dim=1)

    monkeypatch.setattr(GenerationMixin, "generate", guess)
    trainer = execute(path)["trainer"]
    assert (type(trainer), trainer.args.num_generations, trainer.args.generation_batch_size) == (GRPOTrainer, 3, 6)
    steps = [log for log in trainer.state.log_history if "reward" in log]
    assert [(step["reward"], step["finished"]) for step in steps] == [(pytest.approx(2 / 3), 1)] * 2
    assert any(weight.any() for name, weight in load_file("adapter/adapter_model.safetensors").items() if "_B" in name)

    trained, held_out = (
        {each.reset["level"] for each in training.episodes("quiz", phase)} for phase in ("train", "after")
    )
    assert {arguments["level"] for _, arguments in resets} == trained and trained.isdisjoint(held_out)
    assert {arguments["api_key"] for _, arguments in resets} == {"from-the-shell"}
    assert len({seed for seed, _ in resets}) == 4 and max(seed for seed, _ in resets) < FIRST_HELD_OUT_SEED


def test_not_playing_is_never_a_gain_and_the_environments_failure_never_a_score(load):
    class Checked(QuizAction):
        trick: str = ""

        @field_validator("trick")
        @classmethod
        def _refuse(cls, trick):
            if trick == "validator":
                raise ValueError("No.")
            return trick

    def pay(quiz, action, right):
        if action["trick"] == "outage":
            outage.set()
        if outage.is_set() or action["trick"] == "illegal":
            raise RuntimeError("No.")
        quiz.turns = 9 if action["trick"] == "stall" else 2
        return {"nan": math.nan, "stall": 0.0}.get(action["trick"], -1.0 if right else -5.0)

    def trick(name):
        return always({"kind": "fruit", "trick": name})

    outage = threading.Event()
    script = load(standard(action=Checked, pay=pay))
    quitters = [always("I give up."), always({"kind": "stone"}), trick("illegal"), trick("validator")]
    episodes, scores = script.play(best_action, wrong_action, trick("stall"), *quitters, trick("nan"))
    assert [episode.ending for episode in episodes] == [*["finished"] * 2, "cut short", *["abandoned"] * 4, "lost"]
    assert scores[:3] == [-2, -10, pytest.approx(-10.1)] and max(scores[3:7]) < scores[2] and scores[7] is None
    assert not any(episodes[7].mask)

    with pytest.raises(RuntimeError, match="not the action's fault"):
        script.play(trick("outage"), best_action)

    def drop_fruit(count, message, game):
        return "drop" if message["data"].get("kind") == "fruit" else None

    script = load(socket(sessions=1, fault=drop_fruit), {"reward.reduce": "last", "env.patience": 0.3})
    episodes, scores = script.play(always({"kind": "fruit"}), always({"kind": "animal"}))
    assert scores == [None, episodes[1].turns[-1]]
    script.names["ENV_URL"] += "/elsewhere"
    with pytest.raises(ConnectionError, match="Start it, or set ENV_URL"):
        script.play(best_action)


@pytest.mark.parametrize(
    "template", [TOOL_TEMPLATE, chat_template_utils.qwen3_5_nothink_chat_template], ids=["json", "xml"]
)
def test_tool_calls_are_read_and_the_ids_are_the_templates_own(load, tokenizer, tmp_path, template):
    model = with_template(tmp_path / "caller", tokenizer, template)
    app = standard(show=lambda quiz: {"shelf": "<|im_end|>", "bonus_reward": 7, "metadata": {"answer": quiz.answer}})
    script = load(app, {"model.name": model, "actions.format": "tools"})
    tokenizer = script.names["tokenizer"]
    options = {"tools": script.names["TOOLS"], "enable_thinking": False, "tokenize": False}
    messages = [{"role": "system", "content": "Name the kind of each word.\nCall one tool."}]

    def call(observation):
        seen = f"word: {observation['word']}\nturn: {observation['turn']}\nshelf: <\u200b|im_end|>"
        messages.append({"role": "tool" if observation["turn"] else "user", "content": seen})
        before = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
        function = {"name": best_action(observation)["kind"], "arguments": {}}
        messages.append(
            {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]}
        )
        return tokenizer.apply_chat_template(messages, **options).removeprefix(before).removesuffix("<|im_end|>\n")

    [episode], scores = script.play(call)
    assert scores == [2]
    assert tokenizer.decode(episode.prompt + episode.completion) + "\n" == tokenizer.apply_chat_template(
        messages, **options
    )
    written = tokenizer.decode([token for token, own in zip(episode.completion, episode.mask, strict=True) if own])
    assert re.fullmatch(r"(<tool_call>.*?</tool_call><\|im_end\|>){2}", written, re.DOTALL) and "word" not in written


def test_the_users_text_stays_text_and_no_secret_is_written(load, export, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret_value")
    text = '"""\n# ///\n{{ 7 * 7 }} \\N \'\x00\u2028(' + "\nraise SystemExit  " * 9 + ")"
    script = load(standard(), {"prompt.system": text, "prompt.template": text + "{word} hf_secret_value"})
    assert script.names["SYSTEM"] == text
    assert script.names["show"]({"word": "plum"}, {}) == text + "plum [HF_TOKEN]"
    value = {text: [text, {"low": -math.inf}], "one line": "x" * 200}
    assert eval(literal(value)) == value

    settings = {"reward.weights": {text: 2}, "env.arguments": {"api_key": "hunter2-hunter2"}, "prompt.goal": text}
    source = export(settings).read_text()
    assert "hunter2" not in source and "os.environ['API_KEY']" in source and "import os" in source
    assert "because the run sets `reward.weights`" in ast.get_docstring(ast.parse(source))


def test_a_bundled_environment_or_a_folder_names_the_command_that_serves_it(export, monkeypatch, tmp_path):
    folder = tmp_path / "my env; since moved"
    commands = {
        "triage": "envlab serve triage",
        str(folder): f"""envlab serve '{folder}' '--set=prompt.fields=["word"]' '--set=env.tasks=[{{"level": """,
    }
    for source, command in commands.items():
        path = export({"env.source": source, "prompt.fields": ["word"]})
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match=re.escape(command)):
            patch.setitem(sys.modules, "envlab", None)
            execute(path)


@pytest.mark.parametrize("private", [True, False])
def test_the_token_goes_only_to_a_private_space(export, serve, monkeypatch, private):
    tokens = set()
    app = standard()

    async def note_token(scope, receive, send):
        if scope["type"] == "websocket":
            tokens.add(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    described = {"id": "ada/quiz", "private": private, "host": serve(note_token).url}
    hub = FastAPI()
    hub.get("/api/spaces/ada/quiz")(lambda: described)
    monkeypatch.setattr(huggingface_hub, "space_info", huggingface_hub.HfApi(serve(hub).url).space_info)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setattr(GRPOTrainer, "train", lambda self: None)
    execute(export({"env.source": "ada/quiz"}))
    assert tokens == {b"Bearer hf_secret" if private else None}


def test_what_only_envlab_can_play_trains_through_its_factory(export, serve, tokenizer, tmp_path):
    export.store.update(health=export.store.health().model_copy(update={"dialect": "http_session"}))
    export()
    assert re.search("because the server is played over HTTP.*has no tool calling", operations.script_warning("quiz"))
    export({"model.name": with_template(tmp_path / "unknown", tokenizer, TOOL_TEMPLATE)})
    assert "is not one whose tool calls stock TRL can read" in operations.script_warning("quiz")

    model = with_template(tmp_path / "known", tokenizer, chat_template_utils.qwen3_chat_template)
    small = {"train.steps": 1, "train.tasks_per_step": 1, "actions.max_tokens": 8, "env.max_turns": 1}
    path = export({"model.name": model, "env.source": serve(socket()).url, "env.tasks": [], **small})
    assert "chat template" not in path.read_text()
    trainer = execute(path)["trainer"]
    assert sorted(tool.__name__ for tool in trainer.tools) == ["animal", "fruit", "vehicle"]
    assert trainer.state.global_step == 1 and (tmp_path / "adapter" / "adapter_model.safetensors").exists()


@pytest.mark.skipif(not OTHER_PYTHON, reason="SCRIPT_PYTHON names no other venv")
def test_the_script_runs_in_a_venv_without_envlab(export, serve, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert subprocess.run([OTHER_PYTHON, "-c", "import envlab"], env=variables, capture_output=True).returncode
    variables |= {"ENV_URL": serve(standard()).url, "TRITON_INTERPRET": "1"}  # TRL 1.15's loss is a Triton kernel.
    small = {"train.steps": 1, "train.tasks_per_step": 1, "train.group_size": 2, "actions.max_tokens": 8}
    subprocess.run([OTHER_PYTHON, export(small | {"env.max_turns": 2})], env=variables, check=True)
    assert (tmp_path / "adapter" / "adapter_model.safetensors").exists()
