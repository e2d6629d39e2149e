"""Asks torch which GPUs it can compute on. Run as a script, it prints the answer as JSON for `gpus.py`.

It runs no kernel, and so gives the same answer while a run fills the GPU. As a script, it can import no part of envlab.
"""

import json
import re
import warnings
from typing import Any

import torch

MIN_BF16_CAPABILITY = 8


def survey() -> dict[str, Any]:
    """The visible GPUs in torch's order, as `gpus`. If the first is of no use, none, and the reason as `problem`."""
    if not (torch.version.cuda or torch.version.hip):
        return {"problem": f"torch {torch.__version__} is a build for CPUs"}
    with warnings.catch_warnings(record=True) as caught:  # A driver that is too old is only warned of.
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            return {"problem": str(caught[0].message) if caught else "torch finds no device"}
        cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    if not _has_kernels(cards[0]):
        capability = f"{cards[0].major}.{cards[0].minor}"
        return {"problem": f"torch {torch.__version__} has no kernels for compute capability {capability}"}
    return {"gpus": [_describe(card) for card in cards if _has_kernels(card)]}


def _describe(card: Any) -> dict[str, Any]:
    has_bf16 = bool(torch.version.hip) or card.major >= MIN_BF16_CAPABILITY
    return {"name": card.name, "memory": card.total_memory, "has_bf16": has_bf16}


def _has_kernels(card: Any) -> bool:
    """Machine code (`sm_86`) runs on later cards of its major version, and PTX (`compute_86`) on all later ones."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # as with ROCm
        return True
    return any(
        (int(major), int(minor)) <= (card.major, card.minor) and (kind == "compute" or int(major) == card.major)
        for kind, major, minor in builds
    )


if __name__ == "__main__":
    print(json.dumps(survey()))
