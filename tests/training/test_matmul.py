"""A model that keeps its weights in 16 bits must compute what it would in fp32."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from tests.models import random_model
from training.models.fast import matmul
from training.models.loading import load_model, load_trainable
from training.models.network import Network
from training.sampling.prefix_cache import PrefixCache
from training.sampling.waves import last_hidden
from training.spec.run_spec import ModelSpec

IDS = torch.arange(3, 27).view(2, 12)


@pytest.fixture
def stored(tmp_path):
    """The spec of a checkpoint, and the folder of a trained adapter for it."""

    def save(kind="llama", dtype=torch.bfloat16, **adapter):
        model = random_model(kind, vocab_size=500).to(dtype)
        model.save_pretrained(tmp_path / "base")
        config = LoraConfig(target_modules="all-linear", lora_alpha=20, init_lora_weights=False, **adapter)
        get_peft_model(model.float(), config).save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
        return ModelSpec(name=str(tmp_path / "base")), tmp_path / "adapter"

    return save


@pytest.fixture(params=[(False, 1), (False, 2), (True, 2)], ids=["one thread", "two threads", "oneDNN"])
def each_kernel(request, monkeypatch):
    onednn, threads = request.param
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("This build of PyTorch has no oneDNN.")
    monkeypatch.setattr(matmul, "USE_ONEDNN", onednn)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)


def as_peft_loads_it(spec, adapter):
    return PeftModel.from_pretrained(load_model(spec, fast=False), adapter, is_trainable=True).eval()


def with_gradient(model, output):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return output, torch.autograd.grad(output.sin().sum(), weights)


def has_16_bit_storage(model):
    return model.get_output_embeddings().weight.element_size() == 2


@pytest.mark.parametrize(
    ("kind", "dtype", "adapter", "stays_16_bit"),
    [
        ("llama", torch.bfloat16, {}, True),
        ("llama", torch.bfloat16, {"use_dora": True}, True),
        ("qwen2", torch.float16, {"use_rslora": True}, True),  # It has biases.
        ("gemma2", torch.bfloat16, {}, False),  # Its scale of embeddings would be rounded.
        ("llama", torch.float32, {}, False),
    ],
)
def test_logits_and_gradients_equal_those_of_plain_fp32(
    stored, monkeypatch, each_kernel, kind, dtype, adapter, stays_16_bit
):
    monkeypatch.setattr(matmul, "MAX_BLOCK_WEIGHTS", 64 * 32)
    spec, folder = stored(kind, dtype, **adapter)
    ours = load_trainable(spec, 0, folder, store_in_16_bits=True)
    plain = as_peft_loads_it(spec, folder)
    assert has_16_bit_storage(ours) == stays_16_bit
    assert not has_16_bit_storage(plain)
    expected = with_gradient(plain, plain(IDS).logits)
    torch.testing.assert_close(with_gradient(ours, ours(IDS).logits), expected, atol=2e-3, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(ours(IDS).logits, plain(IDS).logits, atol=2e-5, rtol=0)
        with ours.disable_adapter(), plain.disable_adapter():
            torch.testing.assert_close(ours(IDS).logits, plain(IDS).logits, atol=2e-5, rtol=0)


def test_a_caller_can_refuse_16_bit_storage(stored):
    spec, _ = stored()
    assert not has_16_bit_storage(load_model(spec, store_in_16_bits=False))


def test_an_update_from_cached_activations_equals_plain_fp32(stored, each_kernel):
    spec, folder = stored()
    net = Network(load_trainable(spec, 0, folder, store_in_16_bits=True))
    plain = as_peft_loads_it(spec, folder)
    activations = net.new_activation_cache(30)
    with torch.no_grad():
        last_hidden(PrefixCache(net, activations=activations), IDS.tolist())
    ours = net.head.logits(net.hidden(IDS.tolist(), [range(12)] * 2, activations)).view(2, 12, -1)
    assert activations.skipped
    assert len(activations.tree) == 24
    expected = with_gradient(plain, plain(IDS).logits)
    torch.testing.assert_close(with_gradient(net.model, ours), expected, atol=2e-3, rtol=1e-4)


def test_threads_do_not_share_the_buffer_in_which_weights_are_converted(each_kernel):
    inputs = torch.randn(8, 256)
    weights = [torch.randn(256, 256).bfloat16() for _ in range(4)] * 100
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda weight: matmul.linear(inputs, weight, None), weights))
    torch.testing.assert_close(found, [inputs @ weight.float().T for weight in weights], atol=1e-4, rtol=0)


MANY_SHAPES = """
import psutil, torch
from training.models.fast.matmul import onednn_linear

def resident_after(row_counts):
    for rows in row_counts:
        onednn_linear(torch.ones(rows, 576), torch.ones(192, 576))
    return psutil.Process().memory_info().rss

before = resident_after(range(600, 500, -1))
print(resident_after(range(500, 8, -1)) - before)
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This build of PyTorch has no oneDNN.")
def test_memory_does_not_grow_with_the_number_of_shapes_multiplied():
    growth = subprocess.run([sys.executable, "-c", MANY_SHAPES], capture_output=True, text=True, check=True).stdout
    assert int(growth) < 40 * 2**20
