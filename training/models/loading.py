"""Loads a model's weights, tokenizer and adapter for the hardware at hand."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, set_seed

from envs.core.errors import EnvlabError
from training.models.fast.matmul import compute_in_fp32, quicken_adapters
from training.models.files import model_folder
from training.spec.run_spec import ModelSpec

transformers.utils.logging.disable_progress_bar()


def load_tokenizer(spec: ModelSpec) -> Any:
    try:
        return _tokenizer(model_folder(spec, weights=False), spec.trust_remote_code)
    except (OSError, ValueError) as error:
        raise EnvlabError(f"Cannot load the tokenizer of {spec.name}: {error}") from error


@lru_cache(2)
def _tokenizer(folder: Path, trust_remote_code: bool) -> Any:
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)


def load_model(spec: ModelSpec, adapter: Path | None = None, trainable: bool = False, narrow: bool = True) -> Any:
    """A fresh base, with the adapter beside it and never merged into it.

    On a CPU it may be narrow, which suits only those who leave its matrices to its own layers.
    """
    cuda = torch.cuda.is_available()
    half = spec.precision == "bf16" or (spec.precision != "fp32" and cuda and torch.cuda.is_bf16_supported(False))
    dtype = torch.bfloat16 if half else torch.float32
    options = {"trust_remote_code": spec.trust_remote_code}
    try:
        folder = model_folder(spec)
        # A checkpoint that is quantised already brings its own settings.
        if spec.precision == "4bit" and not hasattr(
            AutoConfig.from_pretrained(folder, **options), "quantization_config"
        ):
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=dtype,
            )
        device = torch.cuda.current_device() if cuda else "cpu"
        load = partial(AutoModelForCausalLM.from_pretrained, folder, device_map={"": device}, **options)
        stored = narrow and not cuda and spec.precision in ("auto", "fp32") and _stored_in_16_bits(folder)
        if not (stored and compute_in_fp32(model := load(dtype=stored))):
            model = load(dtype=dtype)
    except (ImportError, OSError, SafetensorError, ValueError) as error:
        raise EnvlabError(f"Cannot load {spec.name} as a causal language model: {error}") from error
    # An adapter's config takes this name, and must not point into one machine's cache.
    model.name_or_path = model.config.name_or_path = spec.name
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0  # The update must score the policy that played.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # Else bitsandbytes repacks its weights in sampling, for a kernel that has no gradient.
            vars(module)["support_avx512bf16_for_cpu"] = False
    return (_with_saved(model, adapter, trainable) if adapter else model).eval()


def _stored_in_16_bits(folder: Path) -> torch.dtype | None:
    """The type that all of the checkpoint's tensors have, if it is one of 16 bits."""
    types = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            types |= {file.get_slice(name).get_dtype() for name in file.offset_keys()}
    return {"BF16": torch.bfloat16, "F16": torch.float16}.get(types.pop()) if len(types) == 1 else None


def _with_saved(model: Any, adapter: Path, trainable: bool) -> Any:
    try:
        adapted = PeftModel.from_pretrained(model, adapter, is_trainable=trainable)
    except (OSError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise EnvlabError(f"The adapter in {adapter} does not fit {model.name_or_path}: {reason}") from error
    adapted.peft_config["default"].base_model_name_or_path = model.name_or_path
    return quicken_adapters(adapted)


def with_new_adapter(model: Any, spec: ModelSpec, seed: int) -> Any:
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


def load_trainable(spec: ModelSpec, seed: int, adapter: Path | None, narrow: bool) -> Any:
    model = load_model(spec, adapter, trainable=True, narrow=narrow)
    model = model if adapter else quicken_adapters(with_new_adapter(model, spec, seed))
    # The head is multiplied by its own rows, and so an adapter on it would be passed over.
    if any(weight.requires_grad for weight in model.get_output_embeddings().parameters()):
        raise EnvlabError("envlab does not train the output layer. Leave it out of `model.lora_targets`.")
    # Left to decide, PEFT asks the Hub at every checkpoint whether the vocabulary has changed.
    model.save_pretrained = partial(model.save_pretrained, save_embedding_layers=False)
    return model


def checkpoints_activations(spec: ModelSpec) -> bool:
    return torch.cuda.is_available() if spec.gradient_checkpointing is None else spec.gradient_checkpointing
