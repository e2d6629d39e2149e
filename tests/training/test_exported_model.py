"""`envlab export --as model`: the merged weights, the client that stands alone, and the figures in the card."""

import ast
import json
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PreTrainedModel

import training
from envs.core.errors import EnvlabError
from tests.families import FAMILIES, model_of, tokenizer_of
from tests.models import local_policy, random_model
from tests.policies import play_held_out
from tests.servers.chat import LlamaCpp, chat
from tests.servers.handwritten import socket
from tests.servers.quiz import KINDS
from tests.stored import FORMAT_1
from tests.training.test_lora_targets import multimodal_model
from training import operations
from training.hub import play_files
from training.hub.standalone import standalone
from training.models import merging
from training.models.loading import auto_class, load_model
from training.spec.run_spec import ModelSpec
from training.spec.settings import changed
from training.store.home import open_run
from training.store.records import Provenance
from training.store.report import Report, Summary
from training.store.run_store import RunStore

IDS = torch.tensor([[5, 6, 7, 8]])
SMALL = {"vocab_size": 64}
WHY = {"kind": {"enum": list(KINDS)}, "why": {"type": "string"}}
SCHEMA = {"type": "object", "properties": WHY, "required": list(WHY)}


def save_adapter(model, folder, size, **options):
    """Returns the model with a random adapter, whose B matrices have this spread."""
    adapted = get_peft_model(model, LoraConfig(**{"r": 2, "target_modules": "all-linear"} | options))
    for name, weight in adapted.named_parameters():
        if "lora_" in name:
            weight.data.normal_(0, 0.3 if "_A" in name else size)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


def shown(quiz):
    """A long field that stays, one that is clipped, a list of legal moves, and a reward that the model must not see."""
    legal = list(KINDS)[quiz.turn % 2 :]
    return {"rules": "Sort it. " * 12, "note": f"{quiz.turn} <|im_end|>" * 30, "legal": legal, "last_reward": quiz.turn}


@pytest.fixture
def played(connected, home, tmp_path):
    """Stores a run whose random adapter envlab has played, without the cost of training. Returns it and its episode."""

    def make(family="qwen2.5", settings=None):
        family = FAMILIES[family]
        base = tmp_path / "base"
        model_of(family).save_pretrained(base)
        tokenizer_of(family).save_pretrained(base)
        settings = {
            "model.name": str(base),
            "env.action_schema": SCHEMA,
            "actions.choices": {"kind": "legal"},
            "actions.string_tokens": 4,
            "prompt.field_chars": 120,
            "prompt.template_options": family.options,
        } | (settings or {})
        environment = connected(socket(turns=3, show=shown), settings)
        store = RunStore.create(home / "run", environment.spec, Provenance(), status="done", goal=environment.goal)
        model = save_adapter(AutoModelForCausalLM.from_pretrained(base), store.adapter, 0.1)
        [episode] = play_held_out(environment, local_policy(model, tokenizer_of(family), environment, 0), 1)
        store.update(action_schema=environment.actions.original)
        store.log([episode.model_copy(update={"phase": "after"})])
        summary = Summary.of("trained", [episode], None)
        store.save_report(Report(sentence="Played.", n=1, distinct=1, after=summary, success_threshold=None))
        return store, episode

    return make


def client(folder, *arguments):
    return runpy.run_path(str(folder / "play.py"))["load"](folder, *arguments)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2.5", {}),
        ("qwen2.5", {"prompt.history": 1, "actions.think_tokens": 2}),
        ("qwen3", {"actions.format": "tools"}),
        ("qwen3.5", {"actions.format": "tools"}),
        ("gemma4", {"actions.format": "tools", "prompt.history": 0}),
        (
            "llama3.2",
            {"actions.format": "text", "actions.patterns": {"{why}": {"kind": "fruit"}}, "actions.max_tokens": 8},
        ),
    ],
)
def test_the_client_reads_and_writes_the_tokens_that_the_run_did(played, tmp_path, family, settings):
    store, logged = played(family, settings)
    training.export(store.id, "model", tmp_path / "model")
    shutil.rmtree(tmp_path / "base")
    player = client(tmp_path / "model")
    episode = player.episode()
    for number, turn in enumerate(logged.turns):
        as_served = {"observation": turn.observation | {"last_reward": number}, "reward": 1, "done": False}
        assert episode.act(as_served) == turn.action
        assert episode.turns[-1].sample.reply == turn.sample.reply
        assert episode.turns[-1].prompt == tokenizer_of(FAMILIES[family]).decode(turn.sample.context)
    assert len(episode.turns) == 3 and player.config["cautions"] == []


def test_a_server_gets_the_runs_messages_and_each_turns_schema_from_a_client_without_envlab_or_torch(
    played, serve, tmp_path
):
    store, logged = played()
    training.export(store.id, "model", tmp_path / "model")
    app = chat(lambda system, user: '```json\n{\n  "why": "so",\n  "kind": "fruit"\n}```')
    script = (
        "import json, sys; sys.modules.update(training=None, envs=None, envlab=None, torch=None, transformers=None)\n"
        "from play import load\n"
        "episode = load('.', sys.argv[1]).episode()\n"
        "first, second = json.loads(sys.argv[2])\n"
        "print(json.dumps([episode.act(first), episode.act(second), episode.act(second, error='Too late.')]))"
    )
    observations = json.dumps([turn.observation for turn in logged.turns[:2]])
    printed = subprocess.check_output(
        [sys.executable, "-c", script, serve(app).url, observations], cwd=tmp_path / "model"
    )
    assert json.loads(printed) == [{"kind": "fruit", "why": "so"}] * 3

    system, first, reply, second, _, refusal = (message["content"] for message in app.state.asked[-1]["messages"])
    assert system == (tmp_path / "model" / "prompt.txt").read_text()
    assert "rules: " in first and "rules: " not in second and "characters clipped" in second
    assert (reply, refusal) == ('{"kind": "fruit", "why": "so"}', "Invalid action: Too late.")
    schemas = [body["response_format"]["json_schema"]["schema"] for body in app.state.asked]
    assert [schema["properties"]["kind"]["enum"] for schema in schemas[:2]] == [list(KINDS), list(KINDS)[1:]]


@pytest.mark.parametrize("family", ["qwen3", "gemma4"])
def test_llama_cpp_is_asked_for_each_choice_and_so_writes_the_runs_tokens(played, serve, tmp_path, family):
    store, logged = played(family, {"actions.format": "tools"})
    training.export(store.id, "model", tmp_path / "model")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    app = chat(None, LlamaCpp())

    @app.post("/completions")
    def complete(body: dict):
        app.state.asked.append(body)
        top = model(torch.tensor([body["prompt"]])).logits[0, -1].log_softmax(0).topk(body["logprobs"])
        tokens = [{"id": int(token), "logprob": value.item()} for value, token in zip(*top, strict=True)]
        return {"choices": [{"logprobs": {"content": [{"top_logprobs": tokens}]}}]}

    episode = client(tmp_path / "model", serve(app).url).episode()
    for turn in logged.turns:
        assert episode.act(turn.observation) == turn.action
        assert episode.turns[-1].sample.reply == turn.sample.reply
    asked = {tuple(body["prompt"]) for body in app.state.asked}
    assert len(asked) == sum(len(turn.sample.choices) for turn in logged.turns)


def test_the_clients_parts_define_every_name_that_they_use():
    sources = standalone("training.hub.play_snippet", "play.py", "play_parts")
    tree = ast.parse(sources.parts)
    for node in ast.walk(tree):  # Signatures are never evaluated.
        for field in ("returns", "annotation") if isinstance(node, ast.FunctionDef | ast.arg) else ():
            setattr(node, field, None)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821,F811", "-"]
    found = subprocess.run(command, input=ast.unparse(tree), capture_output=True, text=True)
    assert found.returncode == 0, found.stdout + found.stderr


def test_the_card_has_figures_only_for_engines_that_were_measured(quick, serve, tmp_path):
    run = quick(serve(socket()).url, {"train.steps": 1, "train.learning_rate": 0.01})
    folder = tmp_path / "model"
    training.export(run.id, "model", folder)
    card = folder / "README.md"
    assert card.read_text().count(": not measured.") == 2 and str(tmp_path.parent) not in card.read_text()

    store = open_run(run.id)
    store.save_spec(changed(store.spec(), {"eval.backend": "vllm"}), store.provenance())  # as a run with that engine
    local = training.evaluate(f"{folder}/play.py")
    assert local.report.after.mean == run.report.after.mean
    assert "a change of +0.00" in card.read_text() and "scored the same: 8 of 8" in card.read_text()
    assert card.read_text().count(": not measured.") == 1
    training.export(run.id, "model", folder)  # What envlab wrote into the card does not count as the user's edit.

    card.write_text(card.read_text() + "\nMy own words.\n")
    url = serve(chat(lambda system, user: '{"kind": "vehicle"}')).url
    served = training.evaluate(f"{folder}/play.py@{url}")
    text = card.read_text()
    assert f"serving rule, through its chat API`). {training.compare(run.id, served.id).sentence}" in text
    assert "My own words." in text and url not in text and "Under transformers: not measured." in text

    other = training.evaluate(f"{folder}/play.py@{url}", {"reward.reduce": "mean"})
    assert "is not in the model's card" in other.error and card.read_text() == text
    with pytest.raises(EnvlabError, match=r"its own `prompt\.goal`"):
        training.evaluate(f"{folder}/play.py", {"prompt.goal": "Another."})
    with pytest.raises(EnvlabError, match="holds no model"):
        training.evaluate(f"{tmp_path}/play.py")
    with pytest.raises(EnvlabError, match=r"your own version of README\.md"):
        training.export(run.id, "model", folder)


def test_an_export_that_fails_leaves_the_folder_as_it_was(played, tmp_path, monkeypatch):
    store, _ = played()
    with pytest.raises(EnvlabError, match=r"your own version of config\.json"):
        training.export(store.id, "model", tmp_path / "base")
    with pytest.raises(EnvlabError, match="Cannot write to"):
        training.export(store.id, "model", tmp_path / "base" / "config.json")
    with pytest.raises(EnvlabError, match="recorded without its adapter"):
        training.export("example", "model", tmp_path / "example")
    assert operations.model_command("example") is None
    assert operations.model_command(store.id) == "envlab export run --as model"

    paths = training.export(store.id, "model")
    folder = store.folder / "exports" / "model"
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert folder / "model.safetensors" in paths

    def fill_the_disk(model, draft, **options):
        (draft / "model.safetensors").write_bytes(b"half")
        raise SafetensorError("No space left on device")

    monkeypatch.setattr(PreTrainedModel, "save_pretrained", fill_the_disk)
    with pytest.raises(EnvlabError, match="No space left"):
        training.export(store.id, "model")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(EnvlabError, match=r"needs 0\.05 GiB"):
        training.export(store.id, "model")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_config_keeps_the_bases_spelling_for_programs_that_know_no_other(played, tmp_path):
    store, _ = played(settings={"model.precision": "bf16"})
    path = tmp_path / "base" / "config.json"
    config = json.loads(path.read_text())
    config |= {"rope_theta": config.pop("rope_parameters")["rope_theta"], "torch_dtype": config.pop("dtype")}
    path.write_text(json.dumps(config))
    training.export(store.id, "model", tmp_path / "model")
    written = json.loads((tmp_path / "model" / "config.json").read_text())
    assert written == config | {"dtype": "bfloat16", "torch_dtype": "bfloat16"}


def test_a_run_of_the_release_keeps_the_prompt_that_it_was_trained_with(home, monkeypatch):
    shutil.copytree(FORMAT_1, home / "old")
    store = open_run("old")
    config = play_files.play_config(store)
    assert config["system"] in next(training.episodes("old", "after")).turns[0].prompt and not config["cautions"]

    monkeypatch.setattr("training.prompts.formats.describe_actions", lambda *_, **__: "Worded anew.")
    reworded = play_files.play_config(store)
    assert (reworded["system"], reworded["cautions"]) == (config["system"], [])
    monkeypatch.setattr("training.prompts.prompt.render", lambda *_: "Worded anew.")
    assert play_files.play_config(store)["cautions"] == [play_files.PROMPT_DRIFT]


def merged_and_loaded(spec, adapter, folder):
    merged = merging.merge(spec, adapter, lambda size: None)
    merged.model.save_pretrained(folder)
    return merged, auto_class(merged.model.config).from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize(
    ("size", "memory", "dtype"), [(1e-4, 2**40, "float32"), (0.1, 2**40, "bfloat16"), (1e-4, 0, "bfloat16")]
)
def test_a_small_update_is_kept_in_float32_where_memory_allows(tmp_path, monkeypatch, size, memory, dtype):
    monkeypatch.setattr(merging.psutil, "virtual_memory", lambda: SimpleNamespace(available=memory))
    base = random_model(**SMALL).bfloat16()
    base.save_pretrained(tmp_path / "base")
    save_adapter(base, tmp_path / "adapter", size)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.float32)
    untrained = plain(IDS).logits
    trained = PeftModel.from_pretrained(plain, tmp_path / "adapter")(IDS).logits

    merged, loaded = merged_and_loaded(
        ModelSpec(name=str(tmp_path / "base")), tmp_path / "adapter", tmp_path / "merged"
    )
    lost = (loaded(IDS).logits - trained).norm() / (trained - untrained).norm()
    assert merged.dtype == dtype == json.loads((tmp_path / "merged" / "config.json").read_text())["dtype"]
    assert merged.is_rounded_too_much == (memory == 0) == (lost > merging.MAX_ROUNDING)


@pytest.mark.parametrize("kind", ["4bit", "quantised already", "tied embeddings", "gemma3", "qwen3_5", "idefics3"])
def test_the_merged_model_computes_what_the_adapter_did_beside_its_base(tmp_path, kind):
    is_multimodal = kind in ("gemma3", "qwen3_5", "idefics3")
    base = multimodal_model(kind, **SMALL) if is_multimodal else random_model(**SMALL, tie_word_embeddings=True)
    base.save_pretrained(tmp_path / "base")
    spec = ModelSpec(name=str(tmp_path / "base"), precision="4bit" if kind in ("4bit", "quantised already") else "auto")
    if kind == "quantised already":
        load_model(spec).save_pretrained(tmp_path / "small")
        spec = ModelSpec(name=str(tmp_path / "small"))
    targets = ["embed_tokens"] if kind == "tied embeddings" else ["up_proj", "o_proj"]
    trained = save_adapter(load_model(spec, fast=False), tmp_path / "adapter", 0.1, target_modules=targets)

    merged, loaded = merged_and_loaded(spec, tmp_path / "adapter", tmp_path / "merged")
    torch.testing.assert_close(loaded(IDS).logits, trained(IDS).logits, atol=1e-4, rtol=0)
    assert merged.was_quantised == (kind in ("4bit", "quantised already"))
    assert not hasattr(loaded.config, "quantization_config")


def test_a_base_that_cannot_be_dequantised_is_refused(tmp_path):
    random_model(**SMALL, quantization_config={"quant_method": "awq"}).config.save_pretrained(tmp_path)
    with pytest.raises(EnvlabError, match="quantised with awq"):
        merging.merge(ModelSpec(name=str(tmp_path)), tmp_path, lambda size: None)
