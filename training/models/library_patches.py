"""The patches of transformers, PEFT and bitsandbytes that even the plain path needs.

Those that only save time or memory are in `fast/`. Each has a test in `tests/training/test_library_contracts.py`.
"""

from functools import partial
from typing import Any

from torch.nn import Module
from transformers.utils import is_env_variable_true


def wants_hub_kernels() -> bool:
    """Only if the user sets `USE_HUB_KERNELS`, though transformers' default is to use them.

    On a GPU it would download their code, and choose anew at each switch between sampling and the update. Those for
    sampling need have no backward pass, which the trial of the activation cache relies on.
    """
    return is_env_variable_true("USE_HUB_KERNELS", default="NO")


def keep_4_bit_layers_differentiable(model: Module) -> None:
    """Stops bitsandbytes from repacking its weights during sampling, for a CPU kernel that has no gradient."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            vars(module)["support_avx512bf16_for_cpu"] = False


def name_base_model(model: Any, name: str) -> None:
    """Sets the name that a new adapter's config records, which would otherwise be a path in this machine's cache."""
    model.name_or_path = name
    model.config.name_or_path = name


def save_adapter_only(peft_model: Any) -> None:
    """Keeps embeddings out of every save. Left to decide, PEFT asks the Hub each time if the vocabulary has changed."""
    peft_model.save_pretrained = partial(peft_model.save_pretrained, save_embedding_layers=False)
