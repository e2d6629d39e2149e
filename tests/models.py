"""Small random models, which have the size of SmolLM2's vocabulary unless a test changes that."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from training.sampling.local_model import LocalModel
from training.sampling.local_policy import LocalPolicy

SIZES = {
    "vocab_size": 49152,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}

WINDOW = {"sliding_window": 8}
ALTERNATING = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
# By `model_type`, what each needs besides `SIZES`. Their windows are short, so that a test passes them.
ARCHITECTURES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "granite": {"logits_scaling": 4.0},
    "phi3": WINDOW,
    "gemma3_text": ALTERNATING,
    "gemma4_text": {
        **ALTERNATING,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 4,
        "vocab_size_per_layer_input": SIZES["vocab_size"],
    },
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 0,
        "shared_intermediate_size": 64,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "rwkv": {},
}


def random_model(kind="llama", **changes):
    """`kind` is a `model_type` of transformers, and `changes` go into its config."""
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | changes)).eval()


def local_policy(model, tokenizer, environment, temperature):
    spec = environment.spec
    return LocalPolicy(LocalModel(model, tokenizer, spec), environment, spec, temperature)


# Tool calls as Qwen and Hermes write them.
TOOL_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if loop.first %}{% for tool in tools or [] %}{{ tool.function | tojson }}\n{% endfor %}{% endif %}"
    "{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
