"""The sizes of a transformer, read from its config.json without loading any model library."""

import json
from dataclasses import dataclass
from typing import Any

from training.models.files import config_path
from training.models.layer_shape import Config, LayerShape, layer_shapes
from training.spec.run_spec import ModelSpec

# What a config.json may leave out, since it is transformers' default for the `model_type`.
DEFAULTS: dict[str, Config] = {
    "gemma2": {"sliding_window_pattern": 2},
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "sliding_window_pattern": 6,
        "vocab_size": 262_208,
    },
}


def read_config(spec: ModelSpec) -> dict[str, Any]:
    """Returns the model's config.json, or an empty dict if that cannot be read."""
    try:
        return dict(json.loads(config_path(spec).read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def foreign_quantisation(spec: ModelSpec) -> str | None:
    """The method that the checkpoint is quantised with, such as awq, unless it is none or bitsandbytes."""
    method = (read_config(spec).get("quantization_config") or {}).get("quant_method", "bitsandbytes")
    return None if method == "bitsandbytes" else method


@dataclass(frozen=True)
class ModelShape:
    hidden_size: int
    vocab_size: int
    layers: tuple[LayerShape, ...]
    embedding_weights: int  # of the input, of each layer if it has its own, and of the output unless that is tied
    tower_weights: int  # of the encoders of images and sound
    is_stored_in_16_bits: bool
    is_quantised: bool

    @property
    def linear_weights(self) -> int:
        return sum(layer.linear_weights for layer in self.layers) + self.tower_weights

    @property
    def weights(self) -> int:
        return self.linear_weights + self.embedding_weights + sum(layer.expert_weights for layer in self.layers)

    def fits_a_tree(self, tokens: int) -> bool:
        """Whether sequences of this length can share their prefixes."""
        return all(not layer.state_size and tokens <= layer.window for layer in self.layers)


def read_shape(spec: ModelSpec) -> ModelShape | None:
    """Returns None for a config that does not give its sizes under the usual names."""
    try:
        return shape_of(read_config(spec))
    except (ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError):
        return None


def shape_of(config: Config) -> ModelShape:
    text = config.get("text_config") or config
    text = {**DEFAULTS.get(text.get("model_type", ""), {}), **text}
    hidden_size = int(text["hidden_size"])
    vocab_size = int(text["vocab_size"])
    layers = layer_shapes(text)
    is_tied = text.get("tie_word_embeddings", config.get("tie_word_embeddings", True))
    per_layer = (text.get("hidden_size_per_layer_input") or 0) * len(layers)
    towers = [config[name] for name in ("vision_config", "audio_config") if config.get(name)]
    return ModelShape(
        hidden_size=hidden_size,
        vocab_size=vocab_size,
        layers=layers,
        embedding_weights=vocab_size * (hidden_size * (1 if is_tied else 2) + per_layer),
        tower_weights=sum(12 * each.get("hidden_size", 0) ** 2 * each.get("num_hidden_layers", 0) for each in towers),
        is_stored_in_16_bits=(config.get("dtype") or config.get("torch_dtype")) in ("bfloat16", "float16"),
        is_quantised="quantization_config" in config,
    )
