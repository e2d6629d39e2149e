"""The GPU that a run will have: this machine's, or that of a Job's flavor.

The dashboard imports this module, so torch is asked in a process of its own, and only if there is a card to ask about.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

SURVEY_SCRIPT = Path(__file__).with_name("torch_gpus.py")
SURVEY_TIMEOUT_SECONDS = 120
NVIDIA_SMI_TIMEOUT_SECONDS = 20
NVIDIA_DEVICES = ("/dev/nvidiactl", "/dev/nvgpu")  # for a container or a Jetson that has no nvidia-smi
ROCM_DEVICE = "/dev/kfd"
# Hardware is listed in this unit. It also allows for what a card keeps for itself: an L4's "24 GB" are 22.5 GiB.
LISTED_GB = 10**9


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int  # bytes, of one card
    has_bf16: bool


# The cards of the Hub's flavors, as a flavor's name spells them.
JOB_CARDS = {
    "t4": Gpu("T4", 16 * LISTED_GB, has_bf16=False),
    "l4": Gpu("L4", 24 * LISTED_GB, has_bf16=True),
    "a10g": Gpu("A10G", 24 * LISTED_GB, has_bf16=True),
    "l40s": Gpu("L40S", 48 * LISTED_GB, has_bf16=True),
    "a100": Gpu("A100", 80 * LISTED_GB, has_bf16=True),
    "h100": Gpu("H100", 80 * LISTED_GB, has_bf16=True),
    "h200": Gpu("H200", 141 * LISTED_GB, has_bf16=True),
    "rtx-pro-6000": Gpu("RTX PRO 6000", 96 * LISTED_GB, has_bf16=True),
}
SIZE_AND_COUNT = re.compile(r"(-(small|medium|large))?(x\d+)?$")  # as in a10g-largex2


def flavor_gpu(flavor: str) -> Gpu | None:
    """One card of a Job's flavor, without asking the Hub. One that is unknown counts as an L4 until it is quoted."""
    if flavor.startswith("cpu"):
        return None
    return JOB_CARDS.get(SIZE_AND_COUNT.sub("", flavor)) or replace(JOB_CARDS["l4"], name=flavor)


def local_gpu() -> Gpu | None:
    """The card that torch will use on this machine: the first that `CUDA_VISIBLE_DEVICES` leaves it."""
    return next(iter(local_gpus()), None)


def local_gpus() -> list[Gpu]:
    """All cards that torch can use on this machine, in its order."""
    return [Gpu(**card) for card in _survey().get("gpus", [])]


def why_gpu_is_unused() -> str | None:
    """A sentence for the user, if this machine has a card that torch cannot use."""
    problem = _survey().get("problem")
    return problem and f"This machine has a GPU, but torch cannot use it: {problem.rstrip('.')}."


@cache
def _survey() -> dict[str, Any]:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_card():
        return {}
    command = [sys.executable, "-P", str(SURVEY_SCRIPT)]
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=SURVEY_TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return {"problem": f"torch did not find it within {SURVEY_TIMEOUT_SECONDS} seconds"}
    if ended.returncode:
        return {"problem": ended.stderr.strip().rpartition("\n")[2] or "torch crashed when asked for it"}
    return json.loads(ended.stdout.splitlines()[-1])


def _has_card() -> bool:
    if any(Path(device).exists() for device in NVIDIA_DEVICES):
        return True
    if Path(ROCM_DEVICE).exists() and "rocm" in metadata.version("torch"):
        return True
    try:
        listed = subprocess.check_output(
            ["nvidia-smi", "--list-gpus"], timeout=NVIDIA_SMI_TIMEOUT_SECONDS, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return b"UUID" in listed
