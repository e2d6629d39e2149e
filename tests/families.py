"""The families of models that people train, each with its real chat template.

Granite's tokenizer is the real one. The others are small stand-ins. They split text by the family's own rule, and have
its control tokens, special or merely added as the real ones are.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import TokenizersBackend

from tests.models import ARCHITECTURES, random_model
from training.models.loading import load_tokenizer
from training.spec.run_spec import ModelSpec

GRANITE = "ibm-granite/granite-4.0-350m"
# It joins punctuation to the line breaks after it. Qwen takes digits one by one, and Llama in threes.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,DIGITS}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The merges are learnt from this. It has the seams at which a real tokenizer joins a message to the markup around it.
CORPUS = [
    'Call one tool.\n\nuser\n\nword: tiger?\n"word: it is}\n]\n{"name": "animal", "arguments": {"size": "small"}}\n',
    '{"kind": "fruit", "parameters": {"sure": true, "count": 5}}\n{"a": false, "b": ["red", "blue"]}}\n{}}\n',
    "<function=vehicle>\n<parameter=large>\nTrue\n</parameter>\n</function>\nFalse\nNone\nnull\nassistant\nsystem",
    "call:animal{size:small,sure:true}[],response:model thought the quick brown fox jumps over a lazy dog",
]


def template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def byte_level(digits):
    backend = Tokenizer(models.BPE())
    words = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", str(digits))), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(CORPUS, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    return backend


def sentence_piece(adds_space):
    """With `adds_space`, a text is read as if a space came first."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(r"▁?\p{L}+|▁?[^\p{L}\p{N}▁]+"), "isolated")
    lines = [line.replace(" ", "▁") for text in CORPUS for line in text.splitlines()]
    alphabet = [chr(code) for code in range(ord("!"), ord("~") + 1)]
    learner.train_from_iterator(lines, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]
    tokens = [*learnt["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {token: number for number, token in enumerate(tokens)}

    backend = Tokenizer(models.BPE(vocabulary, list(map(tuple, learnt["merges"])), byte_fallback=True))
    if adds_space:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        backend.normalizer = normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return backend


@dataclass(frozen=True)
class Vocabulary:
    backend: Callable[[], Tokenizer]
    bos: str | None
    stops: tuple[str, ...]  # The first is the tokenizer's `eos_token`, and the generation config has them all.
    special: tuple[str, ...]
    added: tuple[str, ...] = ()  # not special
    strips: bool = False  # whether a special token absorbs the white space after it


def qwen(*added):
    return Vocabulary(lambda: byte_level(1), None, ("<|im_end|>", "<|endoftext|>"), ("<|im_start|>",), added)


QWEN2 = qwen("<tool_call>", "</tool_call>", "<|fim_prefix|>")
QWEN3 = qwen(*QWEN2.added, "<tool_response>", "</tool_response>", "<think>", "</think>")
LLAMA = Vocabulary(
    lambda: byte_level(3),
    "<|begin_of_text|>",
    ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
    ("<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"),
)
GEMMA_THOUGHT = ("<|think|>", "<|channel>", "<channel|>")
GEMMA_TEXT = ("\n", "\n\n", "<table>")  # added tokens that are ordinary text
GEMMA3 = Vocabulary(
    lambda: sentence_piece(False), "<bos>", ("<eos>", "<end_of_turn>"), ("<start_of_turn>",), GEMMA_TEXT
)
GEMMA4 = Vocabulary(
    lambda: sentence_piece(False),
    "<bos>",
    ("<eos>", "<turn|>", "<|tool_response>"),
    ("<|turn>", "<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>', *GEMMA_THOUGHT),
    GEMMA_TEXT,
)
PHI3 = Vocabulary(
    lambda: sentence_piece(True),
    None,
    ("<|endoftext|>", "<|end|>", "<|assistant|>"),
    ("<|system|>", "<|user|>"),
    strips=True,
)
PHI4 = Vocabulary(
    lambda: byte_level(3), None, ("<|endoftext|>", "<|end|>"), ("<|system|>", "<|user|>", "<|assistant|>"), strips=True
)


@dataclass(frozen=True)
class Family:
    architecture: str  # of `tests.models.ARCHITECTURES`
    template: str | None = None  # of those that TRL ships
    vocabulary: Vocabulary | None = None
    has_tools: bool = True
    options: dict = field(default_factory=dict, hash=False)


FAMILIES = {
    "qwen2.5": Family("qwen2", "qwen2_5", QWEN2),
    "qwen3": Family("qwen3", "qwen3", QWEN3),
    "qwen3, thinking off": Family("qwen3", "qwen3", QWEN3, options={"enable_thinking": False}),
    "qwen3.5": Family("qwen3_5_text", "qwen3_5_think", QWEN3),
    "qwen3.5 small": Family("qwen3_5_text", "qwen3_5_nothink", QWEN3),
    "gemma3": Family("gemma3_text", "gemma3", GEMMA3, has_tools=False),
    "gemma4 small": Family("gemma4_text", "gemma4_v5", GEMMA4),
    "gemma4": Family("gemma4_text", "gemma4_v10", GEMMA4),
    "llama3.1": Family("llama", "llama3_1", LLAMA),
    "llama3.2": Family("llama", "llama3_2", LLAMA, options={"date_string": "1 May 2025"}),
    "phi3": Family("phi3", "phi3", PHI3, has_tools=False),
    "phi4 mini": Family("phi3", "phi4_mini", PHI4, has_tools=False),
    "granite": Family("granite"),
}


@cache
def stand_in_tokenizer(vocabulary, template_name):
    backend = vocabulary.backend()
    special = filter(None, [vocabulary.bos, *vocabulary.stops, *vocabulary.special])
    backend.add_special_tokens([AddedToken(token, normalized=False, rstrip=vocabulary.strips) for token in special])
    backend.add_tokens([AddedToken(token, normalized=False) for token in vocabulary.added])
    if bos := vocabulary.bos:  # The template writes it too, so it must not be added a second time.
        backend.post_processor = processors.TemplateProcessing(f"{bos} $A", None, [(bos, backend.token_to_id(bos))])
    return TokenizersBackend(
        tokenizer_object=backend, bos_token=bos, eos_token=vocabulary.stops[0], chat_template=template(template_name)
    )


def tokenizer_of(family):
    if family.vocabulary is None:
        return load_tokenizer(ModelSpec(name=GRANITE))
    return stand_in_tokenizer(family.vocabulary, family.template)


@cache
def model_of(family):
    tokenizer = tokenizer_of(family)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 8192}
    if family.architecture == "gemma4_text":
        sizes["vocab_size_per_layer_input"] = len(tokenizer)
    model = random_model(family.architecture, **ARCHITECTURES[family.architecture] | sizes)
    stops = family.vocabulary.stops if family.vocabulary else [tokenizer.eos_token]
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(list(stops))
    return model
