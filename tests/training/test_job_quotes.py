"""What is checked and said before a job is paid for."""

import json
from pathlib import Path

import huggingface_hub.constants
import pytest

import training
from training.pipeline import preflight

AGREED = {"job.timeout_minutes": 60, "job.max_cost": 100}
QWEN3_14B = {
    "model_type": "qwen3",
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "dtype": "bfloat16",
}


@pytest.fixture
def quote(hub, tiny, monkeypatch):
    """Returns the spec that a job would run. Its model is on the Hub: the tiny one, but for the `config` given."""
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("training.models.loading.model_folder", lambda spec, weights: Path(tiny))

    def ask(flavor, settings=None, config=None, weights="model.safetensors"):
        content = json.dumps(config).encode() if config else Path(tiny, "config.json").read_bytes()
        name = "lab/large" if config else "lab/model"  # The cache keeps a name's first config.
        hub.repos["models", name] = {"config.json": content, weights: b""}
        spec = training.make_spec({"model.name": name, "job.flavor": flavor}, settings or {})
        return preflight.for_job(preflight.for_training(spec))

    return ask


def test_a_model_has_to_fit_one_card_and_not_the_total_of_four(quote):
    with pytest.raises(training.EnvlabError, match=r"of the 22 GB of the GPU"):
        quote("l4x4", AGREED, QWEN3_14B)
    assert quote("h200x8", AGREED, QWEN3_14B).hourly_price == pytest.approx(40)


def test_the_quote_names_the_cards_that_would_stand_idle(quote, tmp_path):
    with pytest.raises(training.EnvlabError, match=r"\$3.80 at most.*would use 1 of the 4 GPUs"):
        quote("l4x4", {"job.timeout_minutes": 60})
    (tmp_path / "four.yaml").write_text("{distributed_type: MULTI_GPU, num_processes: 4}")
    with pytest.raises(training.EnvlabError, match=r"set `job.max_cost` to 3.80.$"):
        quote("l4x4", {"job.timeout_minutes": 60, "train.accelerate_config": tmp_path / "four.yaml"})


def test_a_flavor_that_is_new_is_judged_by_the_card_that_the_hub_lists(quote):
    with pytest.raises(training.EnvlabError, match="For this hardware, set `preset` to gpu_80"):
        quote("next-years")
    with pytest.raises(training.EnvlabError, match=r"after which the job is ended.$"):
        quote("rtx-pro-6000")
    with pytest.raises(training.EnvlabError, match=r"cannot be other-maker.*next-years.$"):
        quote("other-maker")


@pytest.mark.parametrize(
    ("flavor", "accelerate", "words"),
    [
        ("a10g-large", "distributed_type: MULTI_GPU", "asks for 2 GPUs, and a10g-large has 1"),
        ("l4x4", "distributed_type: MULTI_GPU, num_machines: 2", "A job is one machine"),
        ("a10g-large", "distributed_type: MULTI_CPU", "would stand idle"),
    ],
)
def test_a_job_has_the_devices_that_its_run_asks_for(quote, tmp_path, flavor, accelerate, words):
    (tmp_path / "accelerate.yaml").write_text(f"{{num_processes: 2, {accelerate}}}")
    with pytest.raises(training.EnvlabError, match=words):
        quote(flavor, AGREED | {"train.accelerate_config": tmp_path / "accelerate.yaml"})


def test_the_ram_and_the_disk_are_the_jobs_and_not_this_machines(quote, hub):
    with pytest.raises(training.EnvlabError, match="GB of RAM, and cpu-upgrade has 32 GB"):
        quote("cpu-upgrade", AGREED, QWEN3_14B)
    with pytest.raises(training.EnvlabError, match="vLLM needs a GPU"):
        quote("cpu-upgrade", AGREED | {"train.backend": "vllm"})
    hub.sizes["model.safetensors"] = 45 * 10**9
    with pytest.raises(training.EnvlabError, match="about 55 GB of disk, and t4-small has 50 GB"):
        quote("t4-small", AGREED)
    assert quote("t4-small", AGREED | {"train.force": True}).hourly_price == pytest.approx(0.4)


def test_a_model_in_this_machines_cache_is_refused_if_the_token_could_not_download_it(quote, hub, monkeypatch):
    quote("a10g-large", AGREED)
    hub.gated.add("lab/model")
    with pytest.raises(training.EnvlabError, match="is gated, and HF_TOKEN has no access"):
        quote("a10g-large", AGREED)
    hub.gated.clear()
    with pytest.raises(training.EnvlabError, match="no weights in safetensors"):
        quote("a10g-large", AGREED, weights="model.gguf")
    monkeypatch.setattr("training.hub.quote.get_token", lambda: None)
    with pytest.raises(training.EnvlabError, match="Set HF_TOKEN"):
        quote("a10g-large", AGREED)


@pytest.mark.parametrize(
    ("settings", "config", "words"),
    [
        ({}, {"model_type": "t5"}, r"as a causal language model: .*T5Config.*CausalLM.$"),
        ({}, {"model_type": "of_next_year"}, "of_next_year"),
        ({}, {"quantization_config": {"quant_method": "awq"}}, "is quantised with awq"),
        ({"model.lora_targets": ["q_prod"]}, {}, "`model.lora_targets` does not fit"),
        ({"actions.format": "tools"}, {}, "has no tool calling"),
    ],
)
def test_no_job_is_started_for_a_model_that_would_not_load(hub, tiny, tmp_path, settings, config, words):
    folder = tiny
    if config:
        folder = tmp_path
        (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(training.EnvlabError, match=words):
        training.train(training.make_spec({"model.name": folder, "job.flavor": "a10g-large"}, AGREED, settings))
    assert (hub.jobs, hub.repos, training.list_runs()) == ([], {}, [])
