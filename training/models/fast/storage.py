"""16-bit storage: makes a model that was loaded in bf16 or fp16 compute in fp32. `matmul.py` has the arithmetic."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import Embedding, Linear, Module

from training.models.fast.matmul import linear

SAFETENSORS_16_BIT_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16}


class Linear16Bit(Linear):
    """A frozen linear layer with a 16-bit weight, and fp32 inputs and outputs."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.float32:
            raise TypeError("The model rounds its activations to the type of its weights.")
        return linear(inputs, self.weight, self.bias)


class Embedding16Bit(Embedding):
    """A frozen embedding with a 16-bit weight, and fp32 outputs."""

    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(ids).float()


REPLACEMENTS: dict[type, type] = {Linear: Linear16Bit, Embedding: Embedding16Bit}


def checkpoint_16_bit_dtype(folder: Path) -> torch.dtype | None:
    """Returns the type that all of the checkpoint's tensors have, if there is one and it has 16 bits."""
    names = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            names |= {file.get_slice(tensor).get_dtype() for tensor in file.offset_keys()}
    if len(names) != 1:
        return None
    return SAFETENSORS_16_BIT_DTYPES.get(names.pop())


def compute_in_fp32(model: Module) -> bool:
    """Freezes the model, gives its matrices 16-bit storage, and converts its other weights, all in place.

    Returns whether it now computes what an fp32 model would. If it does not, it is unusable and must be loaded anew.
    """
    # Such a buffer, as Gemma's scale of embeddings, was rounded as it was loaded.
    if any(buffer.is_floating_point() and buffer.dtype != torch.float32 for buffer in model.buffers()):
        return False
    model.requires_grad_(False)
    for module in model.modules():
        replacement = REPLACEMENTS.get(type(module))
        for weight in module.parameters(recurse=False):
            if replacement is None or weight.dim() < 2:
                weight.data = weight.data.float()
        if replacement is not None:
            module.__class__ = replacement
    try:
        return model(input_ids=torch.tensor([[0, 1]]), use_cache=False).logits.dtype == torch.float32
    except (RuntimeError, TypeError):
        return False
