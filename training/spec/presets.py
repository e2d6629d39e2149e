"""Presets: the model, precision and backend that suit the hardware."""

import contextlib
import importlib.util
import os
import subprocess
from functools import cache
from typing import Any

_ANY_GPU = {"train.learning_rate": 5e-5, "train.exploration": 0.02, "train.batch_tokens": 4096}
# Qwen3 has an open licence, tool calls in its chat template, and plain attention, which the prefix tree needs.
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {},
    "gpu_16": {
        **_ANY_GPU,
        "model.name": "Qwen/Qwen3-4B-Instruct-2507",
        "model.precision": "4bit",
        "train.backend": "transformers",
    },
    "gpu_24": {
        **_ANY_GPU,
        "model.name": "Qwen/Qwen3-4B-Instruct-2507",
        "vllm.memory_share": 0.45,
    },
    "gpu_80": {
        **_ANY_GPU,
        "model.name": "Qwen/Qwen3-8B",
        "prompt.template_options": {"enable_thinking": False},
    },
}
MIN_GIGABYTES = {"gpu_80": 60, "gpu_24": 20}  # A smaller GPU gets gpu_16.
# By how the name of a job's hardware begins. Any other gets gpu_24.
JOB_PRESETS = {"cpu": "cpu", "t4": "gpu_16", "a100": "gpu_80", "h100": "gpu_80", "h200": "gpu_80"}
NVIDIA_SMI_TIMEOUT_SECONDS = 20


@cache
def gpu_bytes() -> int:
    """The memory of the smallest GPU, or 0 if there is none. It asks the driver: importing torch takes seconds."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        output = subprocess.check_output(query, timeout=NVIDIA_SMI_TIMEOUT_SECONDS, stderr=subprocess.DEVNULL)
        return min(int(mebibytes) for mebibytes in output.split()) * 2**20
    return 0


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def preset_settings(name: object, flavor: object) -> dict[str, Any]:
    """The settings of a preset, given the values of `preset` and `job.flavor`, which are not validated yet."""
    if name != "auto":
        return PRESETS.get(str(name).strip(), {})
    if isinstance(flavor, str) and flavor.strip():
        return PRESETS[_preset_for_job(flavor.strip())]
    return PRESETS[_preset_for_this_machine()]


def _preset_for_job(flavor: str) -> str:
    return next((preset for prefix, preset in JOB_PRESETS.items() if flavor.startswith(prefix)), "gpu_24")


def _preset_for_this_machine() -> str:
    gigabytes = gpu_bytes() / 2**30
    if not gigabytes:
        return "cpu"
    return next((preset for preset, minimum in MIN_GIGABYTES.items() if gigabytes >= minimum), "gpu_16")
