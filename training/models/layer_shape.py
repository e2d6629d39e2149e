"""The sizes of one decoder layer, from the entries of a config: a token mixer of some kind, and an MLP."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

Config = Mapping[str, Any]

DELTA_CHUNK_TOKENS = 64
ADAPTED_EXPERTS = ("mixtral", "qwen3_moe")  # PEFT passes over the fused experts of newer models.
NORMS_QUERIES_AND_KEYS = ("qwen3", "gemma3", "gemma4", "olmo")  # by how `model_type` begins


@dataclass(frozen=True)
class LayerShape:
    """Sizes are numbers of values. Those that autograd saves are for one token, and leave out the adapters' inputs."""

    linears: tuple[tuple[int, int], ...]  # the inputs and outputs of each linear map that gets an adapter
    distinct_inputs: int  # Some of those maps read the same tensor.
    saved: int  # in the model's type
    saved_in_fp32: int
    expert_weights: int = 0
    expert_adapters: int = 0  # the weights of their adapters, at a rank of 1
    kv_size: int = 0  # the keys and values that one token adds to the cache
    window: float = math.inf
    state_size: int = 0  # the recurrent state of one sequence

    @property
    def linear_weights(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.linears)

    @property
    def adapter_weights(self) -> int:
        """At a rank of 1."""
        return sum(map(sum, self.linears)) + self.expert_adapters

    def then(self, other: "LayerShape") -> "LayerShape":
        """This token mixer, followed by an MLP."""
        return replace(
            self,
            linears=self.linears + other.linears,
            distinct_inputs=self.distinct_inputs + other.distinct_inputs,
            saved=self.saved + other.saved,
            saved_in_fp32=self.saved_in_fp32 + other.saved_in_fp32,
            expert_weights=other.expert_weights,
            expert_adapters=other.expert_adapters,
        )


def layer_shapes(config: Config) -> tuple[LayerShape, ...]:
    """Raises `KeyError` for a kind of layer that is not known here."""
    count = int(config["num_hidden_layers"])
    first_without_keys = count - (config.get("num_kv_shared_layers") or 0)
    overrides = {int(number): own for number, own in (config.get("per_layer_config") or {}).items()}
    layers = []
    for number, kind in enumerate(_layer_kinds(config, count)):
        has_keys = number < first_without_keys
        if kind in ("attention", "full_attention", "sliding_attention"):
            mixer = _attention({**config, **overrides.get(number, {})}, kind == "sliding_attention", has_keys)
        elif kind == "linear_attention" and "linear_num_value_heads" in config:
            mixer = _gated_delta_net(config)
        else:
            mixer = _mamba_2(config)
        layers.append(mixer.then(_mlp(config, is_double=not has_keys and bool(config.get("use_double_wide_mlp")))))
    return tuple(layers)


def _layer_kinds(config: Config, count: int) -> list[str]:
    if kinds := config.get("layer_types"):
        return list(kinds)
    has_window = config.get("sliding_window") and config.get("use_sliding_window", True)
    usual = "sliding_attention" if has_window else "full_attention"
    if "full_attention_interval" in config:
        usual = "linear_attention"
    interval = config.get("sliding_window_pattern") or config.get("full_attention_interval") or math.inf
    return [usual if number % interval else "full_attention" for number in range(1, count + 1)]


def _attention(config: Config, has_window: bool, has_keys: bool) -> LayerShape:
    hidden = int(config["hidden_size"])
    heads = int(config["num_attention_heads"])
    head_size = (not has_window and config.get("global_head_dim")) or config.get("head_dim") or hidden // heads
    kv_heads = (not has_window and config.get("num_global_key_value_heads")) or config.get("num_key_value_heads")
    queries = heads * head_size
    keys = (kv_heads or heads) * head_size
    gate = queries if "linear_num_value_heads" in config else 0  # Qwen3.5 gates attention's output.
    normed = queries + keys if config.get("model_type", "").startswith(NORMS_QUERIES_AND_KEYS) else 0
    return LayerShape(
        linears=((hidden, queries + gate), *[(hidden, keys)] * 2 * has_keys, (queries, hidden)),
        distinct_inputs=hidden + queries,
        saved=2 * (queries + keys) + gate,
        saved_in_fp32=_norm_inputs(config) + normed,
        kv_size=2 * keys * has_keys,
        window=config["sliding_window"] if has_window else math.inf,
    )


def _gated_delta_net(config: Config) -> LayerShape:
    """As transformers computes it without the `fla` kernels, which save less."""
    hidden = int(config["hidden_size"])
    heads = config["linear_num_value_heads"]
    key_size = config["linear_key_head_dim"]
    values = heads * config["linear_value_head_dim"]
    convolved = 2 * config["linear_num_key_heads"] * key_size + values
    state = key_size * values
    return LayerShape(
        linears=((hidden, convolved), (hidden, values), (hidden, heads), (hidden, heads), (values, hidden)),
        distinct_inputs=hidden + values,
        saved=2 * convolved + values,
        saved_in_fp32=hidden
        + heads * (9 * key_size + 5 * DELTA_CHUNK_TOKENS)
        + 7 * values
        + state // DELTA_CHUNK_TOKENS,
        state_size=state + convolved * config["linear_conv_kernel_dim"],
    )


def _mamba_2(config: Config) -> LayerShape:
    """As transformers computes it without the `mamba_ssm` kernels, which save less."""
    hidden = int(config["hidden_size"])
    heads = config["mamba_n_heads"]
    inner = config["mamba_expand"] * hidden
    state = config["mamba_d_state"]
    convolved = inner + 2 * config["mamba_n_groups"] * state
    return LayerShape(
        linears=((hidden, inner + convolved + heads), (inner, hidden)),
        distinct_inputs=hidden,
        saved=2 * convolved + inner,
        saved_in_fp32=hidden + heads * (3 * config["mamba_chunk_size"] + 4 * state) + 7 * inner,
        state_size=inner * state + convolved * config["mamba_d_conv"],
    )


def _mlp(config: Config, is_double: bool) -> LayerShape:
    """A gated MLP, or experts with or without one beside them."""
    hidden = int(config["hidden_size"])
    experts = config.get("num_local_experts") or config.get("num_experts") or 0
    expert_size = experts and (config.get("moe_intermediate_size") or config["intermediate_size"])
    active = experts and (config.get("num_experts_per_tok") or config["top_k_experts"])
    size = config.get("shared_intermediate_size") or config.get("shared_expert_intermediate_size") or 0
    if not size and (not experts or config.get("enable_moe_block")):
        size = int(config["intermediate_size"]) * (1 + is_double)
    return LayerShape(
        linears=((hidden, size), (hidden, size), (size, hidden)) if size else (),
        distinct_inputs=hidden + size,
        saved=3 * size + active * (2 * hidden + 3 * expert_size),
        saved_in_fp32=_norm_inputs(config),
        expert_weights=3 * hidden * expert_size * experts,
        expert_adapters=(3 * hidden + 5 * expert_size) * experts * (config.get("model_type") in ADAPTED_EXPERTS),
    )


def _norm_inputs(config: Config) -> int:
    """Gemma has a norm after each block, as well as before it."""
    return int(config["hidden_size"]) * (2 if config.get("model_type", "").startswith("gemma") else 1)
