"""Plays this adapter without envlab: pip install torch transformers peft llguidance

    act = load("folder/with/these/files")
    action = act("issue: The exporter crashes.")

`act` takes an observation as text, like `example` in play.json.
For earlier turns, pass them as chat messages in `history`.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

# The spacing of the JSON that the adapter was trained to write.
JSON_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Training closed an action at `max_tokens`. Nothing closes it here, so it is given this many times the room.
LENGTH_MARGIN = 8


def load(folder: str) -> Callable[..., Any]:
    """Loads the base model with the adapter, and returns the function `act`."""
    config = json.loads(Path(folder, "play.json").read_text("utf-8"))
    tokenizer = AutoTokenizer.from_pretrained(config["model"], revision=config["revision"])
    base = AutoModelForCausalLM.from_pretrained(config["model"], revision=config["revision"], dtype=config["dtype"])
    model = PeftModel.from_pretrained(base, folder).eval()
    vocabulary = from_tokenizer(tokenizer, n_vocab=max(len(tokenizer), base.get_output_embeddings().out_features))

    def generate_text(prompt_ids: list[int]) -> str:
        output = model.generate(torch.tensor([prompt_ids]), max_new_tokens=config["max_tokens"], do_sample=False)
        return tokenizer.decode(output[0, len(prompt_ids) :], skip_special_tokens=True)

    def think(prompt_ids: list[int], thinking: dict[str, Any]) -> list[int]:
        """The prompt, followed by a free thought and by the tokens that lead from it to the action."""
        ids = torch.tensor([prompt_ids + thinking["opening"]])
        ends = [thinking["end"][-1], tokenizer.eos_token_id]
        output = model.generate(ids, max_new_tokens=thinking["max_tokens"], do_sample=False, eos_token_id=ends)
        thought = output[0].tolist()
        return thought + ([] if thought[-1] == ends[0] else thinking["end"]) + thinking["bridge"]

    def generate_json(prompt_ids: list[int], schema: Any) -> Any:
        """Decodes greedily among the tokens that the schema allows."""
        matcher = LLMatcher(vocabulary, LLMatcher.grammar_from_json_schema(schema, overrides=JSON_SPACING))
        reply_ids: list[int] = []
        while not matcher.is_accepting() and len(reply_ids) < LENGTH_MARGIN * config["max_tokens"]:
            next_ids = matcher.compute_ff_tokens()  # those that the grammar forces
            if not next_ids:
                logits = model(torch.tensor([prompt_ids + reply_ids]), logits_to_keep=1).logits[0, -1]
                allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)[: len(logits)]
                next_ids = [int(logits.masked_fill(allowed == 0, -torch.inf).argmax())]
            matcher.consume_tokens(next_ids)
            reply_ids += next_ids
        return json.loads(vocabulary.decode_str(reply_ids))

    @torch.no_grad()
    def act(observation: str, history: tuple[dict[str, str], ...] = (), schema: Any = config["schema"]) -> Any:
        """The action as parsed JSON, or as text if the adapter was trained without a grammar."""
        system = [{"role": "system", "content": config["system"]}] if config["system"] else []
        messages = [*system, *history, {"role": "user", "content": observation}]
        options = {"tokenize": False, "add_generation_prompt": True, **config["template_options"]}
        prompt = tokenizer.apply_chat_template(messages, **options)
        prompt_ids = tokenizer(prompt, add_special_tokens=False)["input_ids"]
        if config["thinking"]:
            prompt_ids = think(prompt_ids, config["thinking"])
        if schema is None:
            return generate_text(prompt_ids)
        return generate_json(prompt_ids + config["call_opening"], schema)

    return act
