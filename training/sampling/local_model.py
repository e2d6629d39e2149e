"""A model on this machine, with what its samplers and policies share."""

import math
from typing import Any

from training.models.memory import cache_budget
from training.models.network import Network
from training.prompts.grammar import Grammars
from training.spec.run_spec import RunSpec


class LocalModel:
    """A loaded model, its tokenizer, and the grammars compiled for that. With `fast` off, it takes the plain path."""

    def __init__(self, model: Any, tokenizer: Any, spec: RunSpec, fast: bool = True) -> None:
        self.network = Network(model, fast)
        self.tokenizer = tokenizer
        self.grammars = Grammars(tokenizer, self.network.vocab_size, spec.actions)
        self.cache_bytes = cache_budget(spec)
        self.max_positions = getattr(self.network.config, "max_position_embeddings", None) or math.inf
