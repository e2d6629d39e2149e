"""Presets: the model, precision and backend that suit the hardware."""

import importlib.util
from typing import Any

from training.spec.gpus import Gpu, flavor_gpu, local_gpu

USUAL_LORA_RATE = 5e-5
_ANY_GPU = {"train.learning_rate": USUAL_LORA_RATE, "train.exploration": 0.02, "train.batch_tokens": 4096}
# Qwen3 has an open licence, tool calls in its chat template, and plain attention, which the prefix tree needs.
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {},
    "gpu_16": {
        **_ANY_GPU,
        "model.name": "Qwen/Qwen3-4B-Instruct-2507",
        "model.precision": "4bit",
    },
    "gpu_24": {
        **_ANY_GPU,
        "model.name": "Qwen/Qwen3-4B-Instruct-2507",
        "train.batch_tokens": 2048,  # Two copies of the weights leave little of an L4.
        "vllm.memory_share": 0.45,
    },
    "gpu_80": {
        **_ANY_GPU,
        "model.name": "Qwen/Qwen3-8B",
        "prompt.template_options": {"enable_thinking": False},
    },
}
MIN_GIGABYTES = {"gpu_80": 60, "gpu_24": 20}  # A smaller GPU gets gpu_16.


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def preset_settings(name: object, flavor: object) -> dict[str, Any]:
    """The settings of a preset, given the values of `preset` and `job.flavor`, which are not validated yet."""
    if name != "auto":
        return PRESETS.get(str(name).strip(), {})
    if isinstance(flavor, str) and flavor.strip():
        return PRESETS[preset_for(flavor_gpu(flavor.strip()))]
    return PRESETS[preset_for(local_gpu())]


def preset_for(gpu: Gpu | None) -> str:
    if gpu is None:
        return "cpu"
    if not gpu.has_bf16:  # It computes in fp32, which doubles what the larger presets need.
        return "gpu_16"
    return next((preset for preset, minimum in MIN_GIGABYTES.items() if gpu.memory >= minimum * 2**30), "gpu_16")
