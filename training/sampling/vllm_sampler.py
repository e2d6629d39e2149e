"""vLLM as the writer in training, through TRL's `VLLMGeneration`, which also syncs the weights."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from envs.schema.budgets import ANY_KEY, Budgets, fit_budgets
from envs.schema.normalise import Schema
from training.prompts.grammar import MAX_CLOSED_TOKENS, SPACING, Allowed, Grammars
from training.sampling.sampler import Choice, Completion, Request

CHARS_A_TOKEN = 4


class VllmSampler:
    """vLLM samples under the grammar. The same grammar is then walked here, to learn what each token's rivals were."""

    def __init__(self, generation: Any, grammars: Grammars) -> None:
        self.generation, self.grammars = generation, grammars

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        return self.sample_share(requests, [True] * len(requests), temperature)

    def release(self) -> None:
        """vLLM keeps its share of the GPU, or with `vllm_enable_sleep_mode` gives it up by itself."""

    def sync(self) -> None:
        self.generation.sync_weights()

    def sample_share(self, requests: Sequence[Request], mine: Sequence[bool], temperature: float) -> list[Completion]:
        """Writes the requests that are this process's. Every process is given all, and so calls vLLM equally often."""
        keys = [json.dumps([request.schema, request.end_tokens]) for request in requests]
        written: dict[int, Completion] = {}
        for key in dict.fromkeys(keys):
            first = requests[keys.index(key)]
            own = [place for place, each in enumerate(keys) if each == key and mine[place]]
            budgets = fit_budgets(first.schema or {}, self.grammars.spec)
            schema = first.schema and _bounded(first.schema, budgets)
            self.generation.max_completion_length = first.max_tokens or budgets.turn
            self.generation.temperature = temperature
            self.generation.generation_kwargs = {"stop_token_ids": list(first.end_tokens)} | _constraint(schema)
            # With more than one generation a prompt, a server would give every member the first one's history.
            _, ids, logs, *_ = self.generation.generate([requests[place].context for place in own], None, 1)
            for place, reply, chances in zip(own, ids, logs or [], strict=True):
                written[place] = self._walk(requests[place], schema, list(reply), [each[0] for each in chances])
                written[place].closed_by_budget = self._is_closed_by_budget(written[place], schema, budgets)
        return [written[place] for place in sorted(written)]

    def _is_closed_by_budget(self, written: Completion, schema: Schema | None, budgets: Budgets) -> bool:
        if written.cut_off or schema is None:
            return written.cut_off
        text = self.grammars.tokenizer.decode_bytes(written.ids).decode(errors="replace")
        return _fills_a_string(json.loads(text, strict=False), budgets)

    def _walk(self, request: Request, schema: Schema | None, ids: list[int], logs: list[float | None]) -> Completion:
        start, known = len(request.context), [math.nan if log is None else log for log in logs]
        if schema is None:
            choices = [Choice(start + place, self.grammars.everything, log) for place, log in enumerate(known)]
            return Completion(ids, choices, cut_off=not ids or ids[-1] not in request.end_tokens)
        matcher, written = self.grammars.compiled(schema).matcher.deep_copy(), Completion()
        for token, log in zip(ids, known, strict=True):
            if matcher.is_accepting():
                break
            free = Allowed(bits=matcher.compute_bitmask())
            rivals = np.flatnonzero(free.mask(self.grammars.tokenizer.vocab_size))
            if not matcher.consume_token(token):
                break
            if len(rivals) > 1 and token in rivals:
                allowed = free if len(rivals) > MAX_CLOSED_TOKENS else Allowed(tuple(rivals.tolist()))
                written.choices.append(Choice(start + len(written.ids), allowed, log))
            written.ids.append(token)
        written.cut_off = not matcher.is_accepting()
        return written


def _constraint(schema: Schema | None) -> dict[str, Any]:
    """As Lark with a JSON rule, which only llguidance reads, so vLLM's masks are those of the scorer."""
    if schema is None:
        return {}
    return {"structured_outputs": {"grammar": f"start: %json {json.dumps(schema | {'x-guidance': SPACING})}"}}


def _bounded(node: Schema, budgets: Budgets, key: str = "") -> Schema:
    """vLLM cannot close a string at a budget of tokens, so the schema limits its length."""
    if node.get("type") == "string" and not {"pattern", "format"} & set(node):
        chars = CHARS_A_TOKEN * budgets.string(key)
        return node | {"maxLength": max(node.get("minLength", 0), min(node.get("maxLength", chars), chars))}
    bounded = dict(node)
    if "items" in node:
        bounded["items"] = _bounded(node["items"], budgets, key)
    if node.get("additionalProperties"):
        bounded["additionalProperties"] = _bounded(node["additionalProperties"], budgets, ANY_KEY)
    for keyword in {"anyOf", "prefixItems"} & set(node):
        bounded[keyword] = [_bounded(each, budgets, key) for each in node[keyword]]
    if "properties" in node:
        bounded["properties"] = {name: _bounded(field, budgets, name) for name, field in node["properties"].items()}
    return bounded


def _fills_a_string(value: Any, budgets: Budgets, key: str = "") -> bool:
    """Whether a string in the value has just the length that `_bounded` allows."""
    if isinstance(value, dict):
        return any(_fills_a_string(item, budgets, name) for name, item in value.items())
    if isinstance(value, list):
        return any(_fills_a_string(item, budgets, key) for item in value)
    return isinstance(value, str) and len(value) == CHARS_A_TOKEN * budgets.string(key)
