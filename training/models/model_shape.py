"""The sizes of a transformer, read from its config.json without loading any model library."""

import json
from dataclasses import dataclass
from typing import Any

from training.models.files import config_path
from training.spec.run_spec import ModelSpec


def read_config(spec: ModelSpec) -> dict[str, Any]:
    """Returns the model's config.json, or an empty dict if that cannot be read."""
    try:
        return dict(json.loads(config_path(spec).read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


@dataclass(frozen=True)
class ModelShape:
    hidden_size: int
    intermediate_size: int
    layers: int
    vocab_size: int
    query_size: int  # of one token in one layer, over all heads
    kv_size: int  # the same for keys and values together
    experts: int
    expert_size: int
    has_tied_embeddings: bool
    is_stored_in_16_bits: bool
    is_quantised: bool

    @property
    def linear_weights(self) -> int:
        """The number of weights in all layers: the query, output, key and value projections, and gated MLPs."""
        attention = 2 * self.query_size + self.kv_size
        mlp = 3 * self.expert_size * self.experts
        return self.layers * self.hidden_size * (attention + mlp)

    @property
    def embedding_weights(self) -> int:
        """The number of weights in one embedding matrix."""
        return self.vocab_size * self.hidden_size


def read_shape(spec: ModelSpec) -> ModelShape | None:
    """Returns None for a config that does not give its sizes under the usual names."""
    config = read_config(spec)
    text = config.get("text_config", config)
    try:
        hidden_size = int(text["hidden_size"])
        intermediate_size = int(text["intermediate_size"])
        heads = int(text["num_attention_heads"])
        head_size = text.get("head_dim") or hidden_size // heads
        return ModelShape(
            hidden_size=hidden_size,
            intermediate_size=intermediate_size,
            layers=int(text["num_hidden_layers"]),
            vocab_size=int(text["vocab_size"]),
            query_size=head_size * heads,
            kv_size=2 * head_size * (text.get("num_key_value_heads") or heads),
            experts=text.get("num_local_experts") or text.get("num_experts") or 1,
            expert_size=text.get("moe_intermediate_size") or intermediate_size,
            has_tied_embeddings=bool(text.get("tie_word_embeddings")),
            is_stored_in_16_bits=(config.get("dtype") or config.get("torch_dtype")) in ("bfloat16", "float16"),
            is_quantised="quantization_config" in config,
        )
    except (ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError):
        return None
