"""A model's output layer, which can compute the logits of a few tokens without those of the whole vocabulary."""

from typing import Any

import torch
from torch import Tensor

from training.models.plain_path import PlainPath


class OutputHead:
    """Repeats what the model's `forward` does after its last layer. `Network` checks that the two agree."""

    def __init__(self, causal_lm: Any, path: PlainPath) -> None:
        config = causal_lm.config.get_text_config()
        self.layer = causal_lm.get_output_embeddings()
        self.dtype = path.compute_dtype(self.layer)
        self._linear = path.linear
        # Cohere's models multiply their logits, Granite's divide them, and Gemma's cap them.
        divisor = getattr(config, "logits_scaling", None) or 1
        self._scale = getattr(config, "logit_scale", None) or 1 / divisor
        self._softcap = getattr(config, "final_logit_softcapping", None)

    def logits(self, hidden: Tensor, tokens: list[int] | None = None) -> Tensor:
        """Returns fp32 logits, with a column for each of `tokens`, or for the whole vocabulary."""
        weight = self.layer.weight
        bias = self.layer.bias
        if tokens is not None:
            weight = weight[tokens]
            bias = None if bias is None else bias[tokens]
        logits = self._linear(hidden.to(self.dtype), weight, bias).float()
        if self._scale != 1:
            logits = logits * self._scale
        if self._softcap:
            logits = torch.tanh(logits / self._softcap) * self._softcap
        return logits
