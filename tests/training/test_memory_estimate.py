"""The estimate's parts equal what transformers, PEFT and autograd really hold. benchmarks/memory.py has the whole."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import training
from tests.models import ARCHITECTURES, random_model
from training.models import memory
from training.models.footprint import Footprint, StepSize
from training.models.loading import with_new_adapter
from training.models.model_shape import shape_of
from training.models.network import Network
from training.spec.gpus import JOB_CARDS

GB = memory.GB
QWEN3_4B = {
    "model_type": "qwen3",
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
# As on the Hub, it leaves out all that is a default.
GEMMA3_4B = {
    "model_type": "gemma3",
    "text_config": {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
        "sliding_window": 1024,
    },
    "vision_config": {
        "model_type": "siglip_vision_model",
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_hidden_layers": 27,
        "num_attention_heads": 16,
    },
}
KNOWN = {kind: options for kind, options in ARCHITECTURES.items() if kind not in ("lfm2", "mamba", "rwkv")}
KNOWN["qwen3_moe"] = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def saved_config(kind, **changes):
    return json.loads(AutoConfig.for_model(kind, **changes).to_json_string())


def spec_with(config, folder, **settings):
    (folder / "config.json").write_text(json.dumps(config))
    return training.make_spec({"model.name": str(folder), "train.backend": "transformers"}, settings)


@pytest.mark.parametrize(
    "config",
    [
        QWEN3_4B,
        GEMMA3_4B,
        saved_config("gemma4_text", num_kv_shared_layers=12, use_double_wide_mlp=True),
        *map(saved_config, ["llama", "phi3", "qwen3_5_text", "qwen3_moe", "qwen3_5_moe_text"]),
        saved_config("granitemoehybrid") | {"time_step_limit": None},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_weights_are_those_of_the_model_at_its_real_size(config):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    assert shape_of(config).weights == pytest.approx(model.num_parameters(), rel=0.03)


@pytest.mark.parametrize(
    ("kind", "precision"), [*((kind, "fp32") for kind in KNOWN), ("qwen3", "bf16"), ("qwen3_5_text", "bf16")]
)
def test_the_cache_and_the_saved_activations_are_those_of_a_real_pass(kind, precision):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "vocab_size": 64, "num_hidden_layers": 6}
    options = KNOWN[kind] | sizes
    if "layer_types" in options:
        options["layer_types"] = options["layer_types"][:2] * 3
    model = random_model(kind, **options).to(torch.bfloat16 if precision == "bf16" else torch.float32)
    spec = training.make_spec({"model.precision": precision, "model.lora_rank": 1})
    shape = shape_of(json.loads(model.config.to_json_string()))
    footprint = Footprint(spec, shape, None, with_vllm=False)
    network = Network(with_new_adapter(model, spec.model, 0))
    assert footprint.sequence_cache(100) == pytest.approx(network.cache_size.sequence_bytes(100), rel=0.1)
    trained = network.model.get_nb_trainable_parameters()[0]
    # Fused projections, as in Phi, have less, and the gates of Gemma 4 have more.
    assert 0.8 < sum(layer.adapter_weights for layer in shape.layers) / trained < 1.3

    def saved_bytes(tokens):
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            network.hidden([[row, *[5] * 63] for row in range(tokens // 64)], [[63]] * (tokens // 64))
        return sum(storage.nbytes() for storage in storages.values())

    per_token = (saved_bytes(128) - saved_bytes(64)) / 64
    assert sum(map(footprint.saved, shape.layers)) == pytest.approx(per_token, rel=0.2)


def test_an_architecture_that_is_not_known_gets_no_estimate_and_still_a_budget(tmp_path):
    spec = spec_with(saved_config("lfm2", layer_types=["conv"] * 32), tmp_path)
    assert memory.estimate(spec) is None and memory.cache_budget(spec) > 0


def test_long_episodes_are_counted_in_full_up_to_the_budget_of_the_cache(tmp_path):
    spec = spec_with(QWEN3_4B, tmp_path)
    step = StepSize(episodes=32, context=2000, tokens=64_000)
    on_a100, on_l4 = (memory.estimate(spec, JOB_CARDS[card], step).needed / GB for card in ("a100", "l4"))
    weights_and_cache = (4.02e9 * 2 + 64_000 * 36 * 2048 * 2) / GB
    assert weights_and_cache < on_a100 < weights_and_cache + 3.5
    assert on_a100 - on_l4 == pytest.approx(9.1 - JOB_CARDS["l4"].memory / 4 / GB, abs=0.1)


def test_the_cache_gets_only_what_the_weights_leave(tmp_path):
    spec = spec_with(QWEN3_4B | {"num_hidden_layers": 84}, tmp_path)
    assert memory.cache_budget(spec, JOB_CARDS["l4"]) < 3 * GB
    assert memory.estimate(spec, JOB_CARDS["l4"], StepSize(32, 500, 16_000)).needed < 1.1 * JOB_CARDS["l4"].memory


def test_a_t4_is_counted_in_32_bits(tmp_path):
    spec = spec_with(QWEN3_4B, tmp_path, **{"model.precision": "auto"})
    with pytest.raises(training.EnvlabError, match=r"of the 15 GB of the GPU.*4bit"):
        memory.require_room(spec, JOB_CARDS["t4"])
    memory.require_room(spec_with(QWEN3_4B, tmp_path, **{"model.precision": "4bit"}), JOB_CARDS["t4"])
