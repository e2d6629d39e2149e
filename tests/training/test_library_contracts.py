"""envlab overrides, calls or stands in for these parts of its libraries. If one changes, read it and its user anew.

Where envlab repeats what a function does, the test pins a digest of its source. Elsewhere it pins the behaviour.
"""

import hashlib
import inspect
from functools import partial
from types import SimpleNamespace

import bitsandbytes
import pytest
import torch
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from peft.utils import save_and_load
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, GradientCheckpointingLayer, Trainer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from trl import GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration
from trl.trainer.utils import use_adapter

from tests.models import random_model
from tests.trainers import server_generation
from training.models import library_patches
from training.models.fast import attention
from training.models.fast.fused_lora import FusedLoraLinear, fuse_adapters
from training.models.fast.matmul import onednn_linear
from training.models.memory import is_out_of_memory
from training.sampling.vllm_client import Prompt, VllmClient

IDS = torch.tensor([[5, 6, 7]])

# For training/learning/trl_adapter.py and training/sampling/vllm_client.py and vllm_engine.py.
TRL = [
    (GRPOTrainer._compute_loss, "915e93617153"),
    (GRPOTrainer._get_per_token_logps_and_entropies, "fb3fb5709174"),
    (GRPOTrainer._load_optimizer_and_scheduler, "005a30e555a9"),
    (GRPOTrainer._save_checkpoint, "1eb48b06e1a6"),
    (Trainer.train, "9a3c2bcd066d"),
    (Trainer._prepare_for_training, "3b0b65067b69"),
    (Trainer._run_epoch, "7b84b29795f8"),
    (Trainer.training_step, "e9760c8ee103"),
    (Trainer._load_from_checkpoint, "a2804e8d93a2"),
    (Trainer._load_optimizer_and_scheduler, "741032f57d6f"),
    (Trainer._load_rng_state, "d5ebdfc0a088"),
    (Trainer._save_checkpoint, "a9111e30faa9"),
    (use_adapter, "edd0e493f99f"),
    (VLLMGeneration._init_vllm, "cc383853bf74"),
    (VLLMGeneration.generate, "2baee4dec1b8"),
    (VLLMGeneration.sync_weights, "63d669fb3230"),
]
# For training/models/fast/: fused_lora.py, storage.py and attention.py.
FAST_PATH = [
    (lora.Linear.forward, "ec0a80f5c5ce"),
    (torch.nn.Linear.forward, "c0ab8f42cc3b"),
    (sdpa_attention_forward, "9be3d6b1f79a"),
]


def small_model():
    return random_model(vocab_size=16)


@pytest.mark.parametrize(("code", "digest"), TRL + FAST_PATH, ids=lambda each: getattr(each, "__qualname__", ""))
def test_a_library_has_not_changed_what_envlab_builds_on(code, digest):
    assert hashlib.sha256(inspect.getsource(code).encode()).hexdigest()[:12] == digest


def test_trl_hands_on_prompts_that_carry_their_own_options():
    calls = []

    def generate(prompts, **options):
        calls.append(options)
        return {"prompt_ids": prompts, "completion_ids": [[7, 2]], "logprobs": [[[-1.0], [-2.0]]]}

    [generated] = VllmClient(server_generation(generate), 64).generate([Prompt([5], 9, 0.7, 3, (2,), "start: /a/")])
    assert generated == ([7, 2], [-1.0, -2.0])
    options = {"max_tokens": 9, "temperature": 0.7, "seed": 3, "stop_token_ids": [2], "logprobs": 0}
    assert calls == [{"generation_kwargs": options | {"structured_outputs": {"grammar": "start: /a/"}}}]


def test_torchs_cpu_allocator_is_recognised_by_its_words():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert not isinstance(raised.value, torch.OutOfMemoryError), "It has a type now, so its words need not be read."
    assert is_out_of_memory(raised.value)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This build of PyTorch has no oneDNN.")
def test_torchs_onednn_operator_is_a_linear_layer_also_for_a_transposed_weight():
    rows = torch.randn(8, 16)
    weight = torch.randn(16, 16)
    torch.testing.assert_close(onednn_linear(rows, weight), rows @ weight.T)
    torch.testing.assert_close(onednn_linear(rows, weight.T), rows @ weight)


def test_a_decoder_layer_can_be_found_and_replaced_as_the_activation_cache_does():
    decoder = small_model().base_model
    layers = [module for module in decoder.modules() if isinstance(module, GradientCheckpointingLayer)]
    assert layers == list(decoder.layers)
    calls = []

    def forward(layer, hidden, /, **options):
        output = type(layer).forward(layer, hidden, **options)
        calls.append(SimpleNamespace(hidden=hidden, output=output))
        return output

    for layer in layers:
        assert "forward" not in vars(layer)
        vars(layer)["forward"] = partial(forward, layer)
    decoder(input_ids=IDS, use_cache=False)
    first, second = calls
    assert second.hidden is first.output


def test_an_attention_function_is_given_a_4d_mask_and_extra_arguments_unchanged(monkeypatch):
    calls = []

    def attend(module, query, key, value, mask, tree_blocks=None, **options):
        calls.append(SimpleNamespace(shapes=(query.shape, key.shape), mask=mask, tree_blocks=tree_blocks, **options))
        return sdpa_attention_forward(module, query, key, value, mask, **options)

    AttentionInterface.register("watched", attend)
    AttentionMaskInterface.register("watched", sdpa_mask)
    monkeypatch.setattr(attention, "IMPLEMENTATION", "watched")
    model = small_model()
    attention.enable_block_attention(model)
    mask = torch.zeros(1, 1, 3, 3)
    model.base_model(input_ids=IDS, attention_mask=mask, use_cache=False, tree_blocks="blocks")
    assert calls[0].mask is mask
    assert calls[0].tree_blocks == "blocks"
    assert calls[0].shapes == ((1, 4, 3, 8), (1, 2, 3, 8))
    assert calls[0].scaling == 8**-0.5


def test_a_model_takes_its_keys_and_values_from_the_update_method_of_its_cache():
    calls = []

    class Forgetful(DynamicCache):
        def update(self, keys, values, layer, *args, **kwargs):
            calls.append((layer, keys.shape))
            return keys, torch.zeros_like(values)

    decoder = small_model().base_model
    found = decoder(input_ids=IDS, cache=Forgetful(), use_cache=True).last_hidden_state
    assert calls == [(0, (1, 2, 3, 8)), (1, (1, 2, 3, 8))]
    assert not torch.allclose(found, decoder(input_ids=IDS).last_hidden_state)


@pytest.mark.parametrize(("options", "is_fused"), [({}, True), ({"use_dora": True}, False)], ids=["LoRA", "DoRA"])
def test_peft_marks_the_layers_that_are_plain_lora(options, is_fused):
    model = get_peft_model(small_model(), LoraConfig(target_modules=["q_proj"], **options))
    fuse_adapters(model)
    assert any(isinstance(module, FusedLoraLinear) for module in model.modules()) == is_fused


def test_peft_records_the_base_models_name_and_saves_without_asking_the_hub(tmp_path, monkeypatch):
    asked = []

    def exists_on_hub(repository, name):
        asked.append(repository)
        return False

    monkeypatch.setattr(save_and_load, "check_file_exists_on_hf_hub", exists_on_hub)
    base = small_model()
    library_patches.name_base_model(base, "owner/base")
    model = get_peft_model(base, LoraConfig(target_modules=["q_proj"]))
    assert model.peft_config["default"].base_model_name_or_path == "owner/base"

    model.save_pretrained(tmp_path)
    assert len(asked) == 1, "PEFT no longer asks, so the patch can go."
    library_patches.save_adapter_only(model)
    model.save_pretrained(tmp_path)
    assert len(asked) == 1


@pytest.mark.parametrize("is_patched", [False, True])
def test_bitsandbytes_repacks_a_layer_in_sampling_unless_it_is_patched(monkeypatch, is_patched):
    repacked = []

    def repack(weight, state):
        repacked.append(weight)
        return weight, state

    monkeypatch.setattr(bitsandbytes.nn.modules, "has_avx512bf16", lambda: True)
    monkeypatch.setattr(bitsandbytes.nn.modules, "_convert_weight_packed_for_cpu", repack)
    layer = bitsandbytes.nn.Linear4bit(64, 64, quant_type="nf4").to("cpu").eval()
    if is_patched:
        library_patches.keep_4_bit_layers_differentiable(layer)
    layer(torch.randn(2, 64))
    assert bool(repacked) != is_patched
