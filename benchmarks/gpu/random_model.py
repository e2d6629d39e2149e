"""Writes a model folder with random weights and a made-up tokenizer, which loads as a downloaded one would."""

import itertools
import json
import string
from importlib import metadata
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.gpu.results import Reporter, Result
from benchmarks.gpu.setup import Setup
from training.models.memory import GB

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
PAD, START, END = range(len(SPECIAL_TOKENS))
TOKEN_IDS = {"pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LIBRARIES = ("torch", "transformers", "trl", "peft", "accelerate", "bitsandbytes", "vllm")
SHARD_SIZE = "2GB"  # Each passes through the host's memory.


def write(setup: Setup, report: Reporter) -> None:
    report(_machine(setup))
    config = AutoConfig.for_model(**json.loads(setup.shape.read_text("utf-8")))
    for section in (config, config.get_text_config()):
        section.update(TOKEN_IDS)
        vars(section).pop("quantization_config", None)
    torch.manual_seed(0)
    with torch.device(setup.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(setup.model_folder, max_shard_size=SHARD_SIZE)
    made_up_tokenizer(config.get_text_config().vocab_size).save_pretrained(setup.model_folder)
    count = model.num_parameters()
    report(Result("random weights", "measured", f"{count:,} for {config.model_type}", {"parameters": count}))


def made_up_tokenizer(size: int) -> Any:
    """A byte-level BPE, whose tokens are the bytes, and then all words of two letters, of three, and so on."""
    tokens = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    spellings = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(2))
    words = list(map("".join, itertools.islice(itertools.chain.from_iterable(spellings), size - len(tokens))))
    vocabulary = {token: number for number, token in enumerate(tokens + words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=SPECIAL_TOKENS[PAD],
        eos_token=SPECIAL_TOKENS[END],
        chat_template=CHAT_TEMPLATE,
    )


def _machine(setup: Setup) -> Result:
    versions = {name: found.version for name in LIBRARIES for found in list(metadata.distributions(name=name))[:1]}
    figures: dict[str, Any] = {"versions": versions, "threads": torch.get_num_threads()}
    device = "a CPU"
    if setup.device == "cuda":
        card = torch.cuda.get_device_properties(torch.cuda.current_device())
        device = f"{card.name} with {card.total_memory / GB:.1f} GB"
        figures |= {"card": card.name, "bytes": card.total_memory, "capability": f"{card.major}.{card.minor}"}
        figures |= {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
    libraries = ", ".join(f"{name} {version}" for name, version in versions.items())
    return Result("the machine", "measured", f"{device}; {libraries}", figures)
