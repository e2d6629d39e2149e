"""The one adapter to TRL's `VLLMGeneration`, which runs vLLM or calls its server, and syncs the weights.

TRL fixes the sampling options when it builds that object, and envlab changes them for each call, by setting its
attributes. `tests/training/test_library_contracts.py` fails when that stops working.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Generated(NamedTuple):
    ids: list[int]
    log_probs: list[float]  # of each token, or NaN where vLLM gave none


class VllmClient:
    def __init__(self, generation: Any) -> None:
        self._generation = generation

    def generate(
        self,
        prompts: list[list[int]],
        temperature: float,
        max_tokens: int,
        end_tokens: Sequence[int],
        grammar: str | None,
    ) -> list[Generated]:
        """Returns one completion for each prompt. Under DDP every process has to call it, even with no prompts."""
        options: dict[str, Any] = {"stop_token_ids": list(end_tokens)}
        if grammar is not None:
            options["structured_outputs"] = {"grammar": grammar}
        self._generation.generation_kwargs = options
        self._generation.max_completion_length = max_tokens
        self._generation.temperature = temperature
        # With more than one generation a prompt, a server would give every member the first one's history.
        _, completions, log_probs, *_ = self._generation.generate(prompts, images=None, num_generations=1)

        generated = []
        for ids, top_log_probs in zip(completions, log_probs or [], strict=True):
            sampled = [math.nan if top[0] is None else top[0] for top in top_log_probs]
            generated.append(Generated(list(ids), sampled))
        return generated

    def sync_weights(self) -> None:
        self._generation.sync_weights()
