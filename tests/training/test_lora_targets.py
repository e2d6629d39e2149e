"""Which modules get an adapter, in multimodal, hybrid, recurrent and mixture-of-experts models."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForImageTextToText

import training
from tests.models import ARCHITECTURES, SIZES, random_model
from training.models.loading import load_model, load_trainable, with_new_adapter
from training.models.lora_targets import has_unused_weights
from training.models.network import Network
from training.spec.run_spec import ModelSpec

SMALL_VOCABULARY = {"vocab_size": 64}
MORE_ARCHITECTURES = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "phimoe": {"num_local_experts": 4},  # Its router is a kind of `Linear`.
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 16, "patch_size": 8}
# By `model_type`: that of the language model, and the rest of the config.
MULTIMODAL = {
    "gemma3": ("gemma3_text", {"vision_config": VISION, "mm_tokens_per_image": 4}),
    "gemma4": (
        "gemma4_text",
        {
            "vision_config": VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
            "audio_config": TOWER | {"output_proj_dims": 16},
        },
    ),
    "qwen3_5": ("qwen3_5_text", {"vision_config": TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}}),
    "idefics3": ("llama", {"vision_config": VISION, "pad_token_id": 2}),  # SmolVLM
}


def multimodal_model(kind, **changes):
    torch.manual_seed(0)
    text_kind, rest = MULTIMODAL[kind]
    text = SIZES | ARCHITECTURES[text_kind] | changes | {"model_type": text_kind}
    return AutoModelForImageTextToText.from_config(AutoConfig.for_model(kind, text_config=text, **rest)).eval()


def trained_and_idle(model):
    """The names of the trainable weights that a backward pass gives a gradient, and of those that it does not."""
    Network(model.train()).hidden([[5, 6, 7, 8]], [[3]]).sin().sum().backward()
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    idle = {name for name, weight in weights.items() if weight.grad is None}
    return set(weights) - idle, idle


@pytest.mark.parametrize("kind", ARCHITECTURES | MORE_ARCHITECTURES)
def test_every_weight_of_a_new_adapter_gets_a_gradient(kind):
    base = random_model(kind, **(ARCHITECTURES | MORE_ARCHITECTURES)[kind] | SMALL_VOCABULARY)
    trained, idle = trained_and_idle(with_new_adapter(base, ModelSpec(), 0))
    assert not idle and all(any(f".{layer}." in name for name in trained) for layer in (0, 1))
    assert not any(name.endswith("mamba.out_proj.lora_A.default.weight") for name in trained)  # Its kernels skip that.


@pytest.mark.parametrize("kind", MULTIMODAL)
def test_only_the_language_model_gets_an_adapter_which_loads_again(kind, tmp_path):
    multimodal_model(kind, **SMALL_VOCABULARY).save_pretrained(tmp_path)
    for targets in ([], ["q_proj"]):
        spec = ModelSpec(name=str(tmp_path), lora_targets=targets)
        model = load_trainable(spec, 0, None, store_in_16_bits=False)
        trained, idle = trained_and_idle(model)
        assert not idle and any("q_proj" in name for name in trained) and not has_unused_weights(model)
    model.save_pretrained(tmp_path / "saved")
    assert {name for name, _ in load_model(spec, tmp_path / "saved").named_parameters() if "lora_" in name} == trained


def test_a_target_that_only_a_tower_has_is_refused():
    with pytest.raises(training.EnvlabError, match="does not fit the language model"):
        with_new_adapter(multimodal_model("gemma3", **SMALL_VOCABULARY), ModelSpec(lora_targets=["fc1"]), 0)


def test_an_adapter_or_a_checkpoint_that_covers_a_tower_still_loads_whole(tmp_path):
    base = multimodal_model("gemma3", **SMALL_VOCABULARY)
    base.save_pretrained(tmp_path)
    saved = get_peft_model(
        base, LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM", init_lora_weights=False)
    )
    saved.save_pretrained(tmp_path / "saved")
    spec = ModelSpec(name=str(tmp_path))

    continued = load_trainable(spec, 0, tmp_path / "saved", store_in_16_bits=False)
    torch.testing.assert_close(continued.state_dict(), saved.state_dict())
    assert has_unused_weights(continued)
    resumed = load_trainable(spec, 0, None, store_in_16_bits=False, checkpoint=tmp_path / "saved")
    assert trained_and_idle(resumed) == trained_and_idle(saved)  # as the checkpoint's optimiser has them
