"""The model, precision and backend that suit the hardware."""

import contextlib
import importlib.util
import os
import subprocess
from functools import cache
from typing import Any

# Qwen3 has an open licence, tool calls in its template, and plain attention, for which prefixes are shared.
_GPU = {"train.learning_rate": 5e-5, "train.exploration": 0.02, "train.batch_tokens": 4096}
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {},
    "gpu_16": _GPU
    | {"model.name": "Qwen/Qwen3-4B-Instruct-2507", "model.precision": "4bit", "train.backend": "transformers"},
    "gpu_24": _GPU | {"model.name": "Qwen/Qwen3-4B-Instruct-2507", "vllm.memory_share": 0.45},
    "gpu_80": _GPU | {"model.name": "Qwen/Qwen3-8B", "prompt.template_options": {"enable_thinking": False}},
}
FLAVORS = {"cpu": "cpu", "t4": "gpu_16", "a100": "gpu_80", "h100": "gpu_80", "h200": "gpu_80"}


@cache
def gpu_bytes() -> int:
    """The memory of the smallest GPU, or 0. Asked of the driver, since importing torch takes seconds."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
            return min(map(int, subprocess.check_output(query, timeout=20, stderr=subprocess.DEVNULL).split())) * 2**20
    return 0


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def preset_settings(name: object, flavor: object) -> dict[str, Any]:
    """`auto` goes by a job's hardware if there is one, and else by this machine's."""
    if name == "auto" and isinstance(flavor, str) and flavor.strip():
        name = next((preset for start, preset in FLAVORS.items() if flavor.strip().startswith(start)), "gpu_24")
    elif name == "auto":
        gigabytes = gpu_bytes() / 2**30
        name = "cpu" if not gigabytes else "gpu_16" if gigabytes < 20 else "gpu_24" if gigabytes < 60 else "gpu_80"
    return PRESETS.get(str(name).strip(), {})
