"""Loads a model's weights, tokenizer and adapter for the hardware at hand."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, set_seed

from envs.core.errors import EnvlabError
from training.models import library_patches
from training.models.files import model_folder
from training.models.path_choice import choose_path
from training.models.plain_path import PlainPath
from training.spec.run_spec import ModelSpec

MAX_REASON_CHARS = 200

transformers.utils.logging.disable_progress_bar()


def load_tokenizer(spec: ModelSpec) -> Any:
    """Returns the model's tokenizer. Callers share it, and must not change it."""
    try:
        return _cached_tokenizer(model_folder(spec, weights=False), spec.trust_remote_code)
    except (OSError, ValueError) as error:
        raise EnvlabError(f"Cannot load the tokenizer of {spec.name}: {error}") from error


@lru_cache(2)
def _cached_tokenizer(folder: Path, trust_remote_code: bool) -> Any:
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)


def load_model(
    spec: ModelSpec,
    adapter: Path | None = None,
    trainable: bool = False,
    store_in_16_bits: bool = True,
    fast: bool = True,
) -> Any:
    """Loads a fresh base model in eval mode. An `adapter` is put beside its weights, and is never merged into them.

    `store_in_16_bits` applies on a CPU (see `fast/matmul.py`). Turn it off if anything but the model's own layers will
    compute with its matrices. With `fast` off, nothing of `training.models.fast` is used.
    """
    path = choose_path(fast)
    try:
        model = _load_base(spec, path, store_in_16_bits)
    except (ImportError, OSError, SafetensorError, ValueError) as error:
        raise EnvlabError(f"Cannot load {spec.name} as a causal language model: {error}") from error
    library_patches.name_base_model(model, spec.name)
    library_patches.keep_4_bit_layers_differentiable(model)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0  # The update must score the policy that played.
    if adapter:
        model = _with_saved_adapter(model, adapter, trainable)
        path.prepare_adapters(model)
    return model.eval()


def load_trainable(spec: ModelSpec, seed: int, adapter: Path | None, store_in_16_bits: bool, fast: bool = True) -> Any:
    """`load_model` with an adapter to train: the given one, or a new one that is drawn from `seed`."""
    model = load_model(spec, adapter, trainable=True, store_in_16_bits=store_in_16_bits, fast=fast)
    if not adapter:
        model = with_new_adapter(model, spec, seed)
        choose_path(fast).prepare_adapters(model)
    # `OutputHead` multiplies by the output layer's weight directly, and so would pass over an adapter on it.
    if any(weight.requires_grad for weight in model.get_output_embeddings().parameters()):
        raise EnvlabError("envlab does not train the output layer. Leave it out of `model.lora_targets`.")
    library_patches.save_adapter_only(model)
    return model


def with_new_adapter(model: Any, spec: ModelSpec, seed: int) -> Any:
    """Returns the model with a new LoRA adapter. Seeds the global random generators to draw its weights."""
    set_seed(seed)
    config = LoraConfig(
        r=spec.lora_rank,
        lora_alpha=spec.lora_alpha or 2 * spec.lora_rank,
        lora_dropout=spec.lora_dropout,
        target_modules=spec.lora_targets or "all-linear",
        task_type="CAUSAL_LM",
    )
    try:
        return get_peft_model(model, config).eval()
    except ValueError as error:
        raise EnvlabError(f"`model.lora_targets` does not fit {spec.name}: {error}") from error


def checkpoints_activations(spec: ModelSpec) -> bool:
    """Whether training uses gradient checkpointing, which by default it does on a GPU."""
    if spec.gradient_checkpointing is None:
        return torch.cuda.is_available()
    return spec.gradient_checkpointing


def _load_base(spec: ModelSpec, path: PlainPath, allow_16_bit_storage: bool) -> Any:
    folder = model_folder(spec)
    has_gpu = torch.cuda.is_available()
    dtype = _compute_dtype(spec)
    options: dict[str, Any] = {
        "device_map": {"": torch.cuda.current_device() if has_gpu else "cpu"},
        "trust_remote_code": spec.trust_remote_code,
        "use_kernels": library_patches.wants_hub_kernels(),
    }
    # A checkpoint that is quantised already brings its own settings.
    if spec.precision == "4bit" and not _is_quantised(folder, spec):
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    load = partial(AutoModelForCausalLM.from_pretrained, folder, **options)
    if allow_16_bit_storage and not has_gpu and spec.precision in ("auto", "fp32"):
        model = path.load_with_16_bit_storage(folder, load)
        if model is not None:
            return model
    return load(dtype=dtype)


def _compute_dtype(spec: ModelSpec) -> torch.dtype:
    if spec.precision == "bf16":
        return torch.bfloat16
    if spec.precision == "fp32":
        return torch.float32
    has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float32


def _is_quantised(folder: Path, spec: ModelSpec) -> bool:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=spec.trust_remote_code)
    return hasattr(config, "quantization_config")


def _with_saved_adapter(model: Any, adapter: Path, trainable: bool) -> Any:
    try:
        adapted = PeftModel.from_pretrained(model, adapter, is_trainable=trainable)
    except (OSError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:MAX_REASON_CHARS]
        raise EnvlabError(f"The adapter in {adapter} does not fit {model.name_or_path}: {reason}") from error
    adapted.peft_config["default"].base_model_name_or_path = model.name_or_path
    return adapted
