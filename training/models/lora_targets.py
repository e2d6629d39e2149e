"""Which of a model's modules may get an adapter: those that its forward pass calls on text."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Linear, Module

# A Mamba mixer reads the weights of these directly, on a CPU or in its fused kernels, and so passes over an adapter.
BYPASSED_IN_MAMBA = ("conv1d", "dt_proj", "x_proj", "out_proj")
TRIAL_IDS = [[5, 6, 7, 8]]


def excluded_modules(model: Any) -> str | None:
    """A pattern for PEFT's `exclude_modules`, or None if the model has nothing to exclude."""
    names = {*_towers(model), *_unadaptable(model)}
    patterns = sorted({re.sub(r"(?<=\.)\d+(?=\\)", r"\\d+", re.escape(name)) for name in names})  # one for all layers
    return rf"({'|'.join(patterns)})(\..*)?" if patterns else None


def has_unused_weights(model: Any) -> bool:
    """Whether text leaves a trainable weight without a gradient, as in a saved adapter that covers a vision tower."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    logits = model(input_ids=torch.tensor(TRIAL_IDS, device=weights[0].device), use_cache=False).logits
    return any(gradient is None for gradient in torch.autograd.grad(logits.sum(), weights, allow_unused=True))


def _towers(model: Any) -> Iterator[str]:
    """In a multimodal model, all beside the language model: encoders of images and sound, and their projectors."""
    if model.config.get_text_config() is model.config:
        return
    decoder = model.get_decoder()
    for parent_name, parent in model.named_modules():
        if parent is not decoder and decoder in parent.modules():
            for name, child in parent.named_children():
                if decoder not in child.modules() and child is not model.get_output_embeddings():
                    yield f"{parent_name}.{name}".lstrip(".")


def _unadaptable(model: Module) -> Iterator[str]:
    for name, module in model.named_modules():
        if hasattr(module, "A_log") and hasattr(module, "D"):  # Mamba's names for its state's decay and skip weights
            yield from (f"{name}.{child}" for child in BYPASSED_IN_MAMBA if hasattr(module, child))
        elif isinstance(module, Linear) and type(module).__name__.endswith("Router"):
            yield name  # It returns the chosen experts too, and LoRA can only add to one tensor.
