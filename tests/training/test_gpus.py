"""Which GPU a run will have, and the preset for it."""

import json
import os
import subprocess
import warnings
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import JobHardware

from training import make_spec
from training.models import loading
from training.spec import gpus, torch_gpus
from training.spec.gpus import Gpu, flavor_gpu, local_gpu, why_gpu_is_unused
from training.spec.presets import preset_for

GIB = 2**30
CUDA_13_BUILDS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
# A torch whose driver gives it the cards that `CUDA_VISIBLE_DEVICES` names, in that order.
STAND_IN_TORCH = """
import os
from types import SimpleNamespace as Fields
cards = {"0": ("T4", 15, 7, 5), "1": ("H100", 79, 9, 0), "GPU-b2": ("H100", 79, 9, 0), "MIG-c3": ("H100 MIG", 10, 9, 0)}
visible = [cards[name] for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
def properties(index):
    name, gibibytes, major, minor = visible[index]
    return Fields(name=name, total_memory=gibibytes * 2**30, major=major, minor=minor)
version = Fields(cuda="13.0", hip=None)
cuda = Fields(
    is_available=lambda: True,
    device_count=lambda: len(visible),
    get_device_properties=properties,
    get_arch_list=lambda: ["sm_75", "sm_90"],
)
"""


@pytest.fixture(autouse=True)
def asked_anew():
    for question in (gpus._survey, loading.uses_gpu):
        question.cache_clear()
    yield
    for question in (gpus._survey, loading.uses_gpu):
        question.cache_clear()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives this machine an nvidia-smi that lists a card and no size, and other processes a torch of this source."""

    def equip(torch_source, visible):
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA GB10 (UUID: GPU-a1) [N/A]'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        (tmp_path / "torch.py").write_text(torch_source)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return equip


@pytest.mark.parametrize(
    ("visible", "gpu", "model"),
    [
        ("0,1", Gpu("T4", 15 * GIB, has_bf16=False), "Qwen3-4B"),
        ("1,0", Gpu("H100", 79 * GIB, has_bf16=True), "Qwen3-8B"),
        ("GPU-b2", Gpu("H100", 79 * GIB, has_bf16=True), "Qwen3-8B"),
        ("MIG-c3", Gpu("H100 MIG", 10 * GIB, has_bf16=True), "Qwen3-4B"),
        ("", None, "SmolLM2"),
    ],
)
def test_the_card_is_the_first_that_torch_sees_whatever_nvidia_smi_lists(machine, visible, gpu, model):
    machine(STAND_IN_TORCH, visible)
    assert (local_gpu(), why_gpu_is_unused()) == (gpu, None)
    assert model in make_spec({}).model.name


@pytest.mark.parametrize(
    ("torch_source", "words"),
    [
        ("__version__ = '2.13.0+cpu'\nclass version: cuda = hip = None", "torch 2.13.0+cpu is a build for CPUs"),
        ("raise ImportError('libcudnn.so.9 is missing')", "libcudnn.so.9 is missing"),
    ],
)
def test_a_card_that_torch_cannot_use_gets_the_cpu_preset_and_a_reason(machine, torch_source, words):
    machine(torch_source, "0")
    assert "SmolLM2" in make_spec({}).model.name and words in why_gpu_is_unused()


def test_a_machine_without_a_card_does_not_ask_torch(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "NVIDIA_DEVICES", ())
    monkeypatch.setattr(gpus, "ROCM_DEVICE", str(tmp_path / "none"))
    started = []
    run = subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **options: started.append(command) or run(command, **options)
    )
    assert (local_gpu(), why_gpu_is_unused()) == (None, None)
    assert all(command[0] == "nvidia-smi" for command in started)


@pytest.mark.parametrize(
    ("capability", "builds", "is_used"),
    [
        ((7, 0), CUDA_13_BUILDS, False),
        ((7, 5), CUDA_13_BUILDS, True),
        ((8, 9), CUDA_13_BUILDS, True),
        ((12, 1), CUDA_13_BUILDS, True),
        ((12, 0), ["sm_80", "sm_90a"], False),
        ((12, 0), ["sm_80", "compute_90"], True),
    ],
)
def test_a_card_is_used_only_if_torch_has_kernels_for_it(monkeypatch, capability, builds, is_used):
    card = SimpleNamespace(name="a card", total_memory=32 * GIB, major=capability[0], minor=capability[1])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    assert loading.uses_gpu() == is_used
    assert ("no kernels for compute capability" in json.dumps(torch_gpus.survey())) != is_used


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert "too old" in torch_gpus.survey()["problem"] and not loading.uses_gpu()


def test_a_large_card_without_bf16_gets_the_4_bit_preset():
    assert preset_for(Gpu("Quadro RTX 8000", 47 * GIB, has_bf16=False)) == "gpu_16"


@pytest.mark.parametrize(
    ("flavor", "gigabytes", "preset"),
    [
        ("t4-medium", 16, "gpu_16"),
        ("l4x4", 24, "gpu_24"),
        ("a10g-largex4", 24, "gpu_24"),
        ("l40sx8", 48, "gpu_24"),
        ("a100x4", 80, "gpu_80"),
        ("rtx-pro-6000", 96, "gpu_80"),
        ("rtx-pro-6000x2", 96, "gpu_80"),
    ],
)
def test_a_flavor_gets_the_preset_of_one_of_its_cards(flavor, gigabytes, preset):
    assert flavor_gpu(flavor).memory == gigabytes * 10**9
    assert make_spec({"job.flavor": flavor}).model == make_spec({"preset": preset}).model


def test_the_card_of_every_flavor_that_the_client_names_is_known():
    assert {flavor_gpu(flavor.value) for flavor in JobHardware} <= {None, *gpus.JOB_CARDS.values()}
    assert flavor_gpu("cpu-xl") is None
