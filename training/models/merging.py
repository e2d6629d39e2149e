"""Merges an adapter into its base model's weights, in the machine's main memory.

An update is much smaller than the weight that it is added to, and bf16 keeps only 8 bits of the sum. So each sum is
taken in float32, and the model returns to the base's own type only if that changes the update little.
"""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import SafetensorError
from transformers import AutoConfig

from envs.core.errors import EnvlabError
from training.models.files import model_folder
from training.models.loading import auto_class, load_model, with_saved_adapter
from training.models.model_shape import foreign_quantisation
from training.spec.run_spec import ModelSpec

MAX_ROUNDING = 0.05  # of the update's norm


class Merged(NamedTuple):
    model: Any
    dtype: str  # that of its weights
    base_dtype: str
    rounding: float  # the norm of the error that `base_dtype` adds to the merged weights, over that of the update
    was_quantised: bool

    @property
    def is_rounded_too_much(self) -> bool:
        return self.dtype == self.base_dtype and self.rounding > MAX_ROUNDING


@torch.no_grad()
def merge(spec: ModelSpec, adapter: Path, require_disk: Callable[[int], None]) -> Merged:
    """`require_disk` is told how many bytes the weights will take, as soon as that is known, and may raise."""
    base, was_quantised = _load_base(spec)
    base_dtype = base.dtype
    weights = base.num_parameters()
    require_disk(weights * base_dtype.itemsize)
    adapted = with_saved_adapter(base, adapter, trainable=False)
    layers = [module for module in adapted.modules() if isinstance(module, BaseTunerLayer)]
    _untie_if_adapted(base, layers)

    rounding = _rounding(layers, base_dtype)
    wide_bytes = weights * torch.float32.itemsize
    widens = rounding > MAX_ROUNDING and wide_bytes < psutil.virtual_memory().available
    if widens:
        require_disk(wide_bytes)
        adapted.float()
    dtype = torch.float32 if widens else base_dtype
    for layer in layers:
        _merged(layer).to(dtype)
    return Merged(adapted.unload(), _name(dtype), _name(base_dtype), rounding, was_quantised)


def _load_base(spec: ModelSpec) -> tuple[Any, bool]:
    """The weights that the adapter was trained beside, and whether those were quantised.

    An adapter has learnt to make up for quantisation, so it is merged into the quantised values and not the originals.
    """
    folder = model_folder(spec)
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=spec.trust_remote_code)
        quantisation = getattr(config, "quantization_config", None)
        if method := foreign_quantisation(spec):
            raise EnvlabError(
                f"{spec.name} is quantised with {method}, and envlab merges only into plain or bitsandbytes weights. "
                "Load the run's `adapter` folder beside it with PEFT."
            )
        if quantisation or spec.precision == "4bit":
            quantised = load_model(spec, store_in_16_bits=False, fast=False)
            return quantised.to("cpu").dequantize(), True  # A GPU that holds 4 bits may have no room for 16.
        dtype = torch.bfloat16 if spec.precision == "bf16" else "auto"
        model = auto_class(config).from_pretrained(folder, dtype=dtype, trust_remote_code=spec.trust_remote_code)
        return model, False
    except (ImportError, OSError, SafetensorError, ValueError) as error:
        raise EnvlabError(f"Cannot load {spec.name} to merge the adapter into it: {error}") from error


def _untie_if_adapted(model: Any, layers: list[Any]) -> None:
    """An adapter on the embeddings must not reach an output layer that shares their weights."""
    head = model.get_output_embeddings()
    if any(getattr(layer.get_base_layer(), "weight", None) is head.weight for layer in layers):
        head.weight = torch.nn.Parameter(head.weight.clone())
        for config in (model.config, model.config.get_text_config()):
            config.tie_word_embeddings = False


def _rounding(layers: list[Any], dtype: torch.dtype) -> float:
    """Merges a copy of one layer at a time, so that the model need not fit in float32 to find out."""
    squared_error = 0.0
    squared_update = 0.0
    for layer in layers:
        merged = _merged(copy.deepcopy(layer))
        for before, after in zip(layer.get_base_layer().parameters(), merged.parameters(), strict=True):
            squared_update += float((after - before).square().sum())
            squared_error += float((after - after.to(dtype)).square().sum())
    if not math.isfinite(squared_update):
        raise EnvlabError("The adapter holds numbers that are not finite, so it cannot be merged.")
    return math.sqrt(squared_error / squared_update) if squared_update else 0.0


def _merged(layer: Any) -> Any:
    """The layer's base, in float32 and with the update added in place."""
    layer.float().merge()
    return layer.get_base_layer()


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
