"""Plays this adapter without envlab: pip install torch transformers peft llguidance

    act = load("folder/with/these/files")
    action = act("issue: The exporter crashes.")

`act` takes an observation as text, one `name: value` line a field, like `example` in play.json.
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


def load(folder: str) -> Callable[..., Any]:
    about = json.loads(Path(folder, "play.json").read_text("utf-8"))
    tokenizer = AutoTokenizer.from_pretrained(about["model"], revision=about["revision"])
    base = AutoModelForCausalLM.from_pretrained(about["model"], revision=about["revision"], dtype=about["dtype"])
    model = PeftModel.from_pretrained(base, folder).eval()
    vocabulary = from_tokenizer(tokenizer, n_vocab=max(len(tokenizer), base.get_output_embeddings().out_features))

    @torch.no_grad()
    def act(observation: str, history: tuple[dict[str, str], ...] = (), schema: Any = about["schema"]) -> Any:
        """The parsed JSON; or the text, if the adapter was trained without a grammar."""
        messages = [{"role": "system", "content": about["system"]}, *history, {"role": "user", "content": observation}]
        options = {"tokenize": False, "add_generation_prompt": True, **about["template_options"]}
        prompt = tokenizer(tokenizer.apply_chat_template(messages, **options), add_special_tokens=False)["input_ids"]
        if schema is None:
            whole = model.generate(torch.tensor([prompt]), max_new_tokens=about["max_tokens"], do_sample=False)
            return tokenizer.decode(whole[0, len(prompt) :], skip_special_tokens=True)
        spacing: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        matcher, reply = (
            LLMatcher(vocabulary, LLMatcher.grammar_from_json_schema(schema, overrides=spacing)),
            list[int](),
        )
        while not matcher.is_accepting() and len(reply) < 8 * about["max_tokens"]:
            if not (tokens := matcher.compute_ff_tokens()):
                logits = model(torch.tensor([prompt + about["call_opening"] + reply]), logits_to_keep=1).logits[0, -1]
                allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)[: len(logits)]
                tokens = [int(logits.masked_fill(allowed == 0, -torch.inf).argmax())]
            matcher.consume_tokens(tokens)
            reply += tokens
        return json.loads(vocabulary.decode_str(reply))

    return act
