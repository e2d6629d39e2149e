"""Loads a model's weights, tokenizer and adapter for the hardware at hand."""

from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
    set_seed,
)

from envs.core.errors import EnvlabError
from training.models import library_patches
from training.models.files import model_folder
from training.models.lora_targets import excluded_modules
from training.models.path_choice import choose_path
from training.models.plain_path import PlainPath
from training.spec.run_spec import ModelSpec
from training.spec.torch_gpus import survey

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
        raise _not_a_language_model(spec, error) from error
    library_patches.name_base_model(model, spec.name)
    library_patches.keep_4_bit_layers_differentiable(model)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0  # The update must score the policy that played.
    if adapter:
        model = with_saved_adapter(model, adapter, trainable)
        path.prepare_adapters(model)
    return model.eval()


def load_trainable(
    spec: ModelSpec,
    seed: int,
    adapter: Path | None,
    store_in_16_bits: bool,
    fast: bool = True,
    checkpoint: Path | None = None,
) -> Any:
    """`load_model` with an adapter to train: the given one, or a new one that is drawn from `seed`.

    A new one covers the same modules as the `checkpoint` that will be loaded into it, whose optimiser expects them.
    """
    model = load_model(spec, adapter, trainable=True, store_in_16_bits=store_in_16_bits, fast=fast)
    if not adapter:
        model = with_new_adapter(model, spec, seed, checkpoint)
        choose_path(fast).prepare_adapters(model)
    _require_frozen_output_layer(model)
    library_patches.save_adapter_only(model)
    return model


def with_new_adapter(model: Any, spec: ModelSpec, seed: int, like: Path | None = None) -> Any:
    """Returns the model with a new LoRA adapter, as the spec says or `like` a saved one.

    Seeds the global random generators to draw its weights.
    """
    set_seed(seed)
    if like:
        return _adapted(model, spec, replace(LoraConfig.from_pretrained(str(like)), inference_mode=False))
    return _adapted(model, spec, _lora_config(model, spec))


def require_loadable(spec: ModelSpec) -> None:
    """Raises what loading the model to train it would, as far as that shows without its weights."""
    try:
        config = AutoConfig.from_pretrained(model_folder(spec, weights=False), trust_remote_code=False)
        with torch.device("meta"):
            model = auto_class(config).from_config(config, trust_remote_code=False)
    except (ImportError, OSError, ValueError) as error:
        raise _not_a_language_model(spec, error) from error
    if not spec.adapter:
        with torch.device("meta"):
            _require_frozen_output_layer(_adapted(model, spec, _lora_config(model, spec)))


def auto_class(config: Any) -> Any:
    """A model of images and text that has no class for text alone, such as SmolVLM, is loaded whole."""
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if is_causal or config.is_encoder_decoder or type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForImageTextToText


@cache
def uses_gpu() -> bool:
    """Unlike `torch.cuda.is_available`, false for a card that this build of torch has no kernels for."""
    return bool(survey().get("gpus"))


def _load_base(spec: ModelSpec, path: PlainPath, allow_16_bit_storage: bool) -> Any:
    folder = model_folder(spec)
    config = AutoConfig.from_pretrained(folder, trust_remote_code=spec.trust_remote_code)
    has_gpu = uses_gpu()
    dtype = _compute_dtype(spec)
    options: dict[str, Any] = {
        "device_map": {"": torch.cuda.current_device() if has_gpu else "cpu"},
        "trust_remote_code": spec.trust_remote_code,
        "use_kernels": library_patches.wants_hub_kernels(),
    }
    # A checkpoint that is quantised already brings its own settings.
    if spec.precision == "4bit" and not hasattr(config, "quantization_config"):
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    load = partial(auto_class(config).from_pretrained, folder, **options)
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
    has_bf16 = uses_gpu() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float32


def _not_a_language_model(spec: ModelSpec, error: Exception) -> EnvlabError:
    reason = str(error).partition("\nModel type should be")[0]  # It goes on to list every architecture.
    return EnvlabError(f"Cannot load {spec.name} as a causal language model: {reason}")


def _lora_config(model: Any, spec: ModelSpec) -> LoraConfig:
    return LoraConfig(
        r=spec.lora_rank,
        lora_alpha=spec.lora_alpha or 2 * spec.lora_rank,
        lora_dropout=spec.lora_dropout,
        target_modules=spec.lora_targets or "all-linear",
        exclude_modules=excluded_modules(model),
        task_type="CAUSAL_LM",
    )


def _adapted(model: Any, spec: ModelSpec, config: LoraConfig) -> Any:
    try:
        return get_peft_model(model, config).eval()
    except ValueError as error:
        raise EnvlabError(f"`model.lora_targets` does not fit the language model of {spec.name}: {error}") from error


def _require_frozen_output_layer(model: Any) -> None:
    """`OutputHead` multiplies by the output layer's weight directly, and so would pass over an adapter on it."""
    if any(weight.requires_grad for weight in model.get_output_embeddings().parameters()):
        raise EnvlabError("envlab does not train the output layer. Leave it out of `model.lora_targets`.")


def with_saved_adapter(model: Any, adapter: Path, trainable: bool) -> Any:
    try:
        adapted = PeftModel.from_pretrained(model, adapter, is_trainable=trainable)
    except (OSError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:MAX_REASON_CHARS]
        raise EnvlabError(f"The adapter in {adapter} does not fit {model.name_or_path}: {reason}") from error
    adapted.peft_config["default"].base_model_name_or_path = model.name_or_path
    return adapted
