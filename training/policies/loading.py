"""Loads a model's weights and tokenizer for the hardware at hand."""

from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from envs.errors import EnvlabError
from training.policies.hub import model_folder
from training.spec import ModelSpec

transformers.utils.logging.disable_progress_bar()


def load_tokenizer(spec: ModelSpec) -> Any:
    try:
        return AutoTokenizer.from_pretrained(model_folder(spec, weights=False))
    except (OSError, ValueError) as error:
        raise EnvlabError(f"Cannot load the tokenizer of {spec.name}: {error}") from error


def load_model(spec: ModelSpec, adapter: Path | None = None) -> Any:
    """A fresh base, with the adapter beside it and never merged into it."""
    cuda = torch.cuda.is_available()
    dtype = torch.bfloat16 if cuda and torch.cuda.is_bf16_supported() else torch.float32
    try:
        model = AutoModelForCausalLM.from_pretrained(model_folder(spec), dtype=dtype)
    except (OSError, ValueError) as error:
        raise EnvlabError(f"Cannot load {spec.name} as a causal language model: {error}") from error
    # An adapter's config takes this name, and must not point into one machine's cache.
    model.name_or_path = model.config.name_or_path = spec.name
    model = model.to("cuda" if cuda else "cpu")
    return (PeftModel.from_pretrained(model, adapter) if adapter else model).eval()
