"""A causal language model as two halves: hidden states of sequences, and the head at a branch."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from envs.core.errors import EnvlabError
from training.models.fast import attention
from training.models.fast.activation_cache import ActivationCache
from training.models.fast.matmul import NarrowLinear, linear
from training.models.prefix_tree import PrefixTree
from training.prompts.grammar import Allowed

Ids = Sequence[int]
TRIAL = [[5, 6, 7, 8], [5, 9, 7, 8]]


class Network:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.causal = model.get_base_model() if hasattr(model, "peft_config") else model
        self.config = self.causal.config.get_text_config()
        self.head = self.causal.get_output_embeddings()
        self.device = self.head.weight.device
        self.dtype = torch.float32 if isinstance(self.head, NarrowLinear) else self.head.weight.dtype
        self.softcap = getattr(self.config, "final_logit_softcapping", None)
        self.scale = getattr(self.config, "logit_scale", None) or 1 / (getattr(self.config, "logits_scaling", 0) or 1)
        self.tolerance = 1e-3 if self.dtype == torch.float32 else 5e-2
        self.in_blocks, self.tree_depth = False, 0.0
        self._try_tree()

    @property
    def vocabulary(self) -> int:
        return self.head.weight.shape[0]

    def shares_prefixes(self, sequences: Sequence[Ids]) -> bool:
        return max(map(len, sequences)) <= self.tree_depth

    def hidden(
        self, sequences: Sequence[Ids], places: Sequence[Ids], activations: ActivationCache | None = None
    ) -> Tensor:
        """The last layer's state at the given places of each sequence, one row a place."""
        if self.shares_prefixes(sequences):
            return self.tree_hidden(sequences, places, activations)
        return self.padded_hidden(sequences, places)

    def tree_hidden(
        self, sequences: Sequence[Ids], places: Sequence[Ids], activations: ActivationCache | None = None
    ) -> Tensor:
        tree = PrefixTree()
        wanted = [nodes[p] for nodes, row in zip(map(tree.add, sequences), places, strict=True) for p in row]
        return self.run_nodes(tree, range(len(tree)), activations=activations)[wanted]

    def padded_hidden(self, sequences: Sequence[Ids], places: Sequence[Ids]) -> Tensor:
        """The plain computation. Padding is on the right, where a causal model cannot see it."""
        rows = {ids: row for row, ids in enumerate(dict.fromkeys(map(tuple, sequences)))}
        width = max(map(len, rows))
        batch = torch.tensor([[*ids, *[0] * (width - len(ids))] for ids in rows], device=self.device)
        states = self.causal.base_model(input_ids=batch, use_cache=False).last_hidden_state
        wanted = [rows[tuple(ids)] * width + p for ids, row in zip(sequences, places, strict=True) for p in row]
        return states.flatten(0, 1)[wanted]

    def run_nodes(
        self, tree: PrefixTree, nodes: range, cache: Any = None, activations: ActivationCache | None = None
    ) -> Tensor:
        """Runs tree nodes as one row, each at its depth and seeing only its ancestors. `cache` holds earlier nodes."""
        like, options = torch.empty(0, dtype=self.dtype, device=self.device), {} if cache is None else {"cache": cache}
        if self.in_blocks:
            options["tree_blocks"] = attention.Blocks.of(tree, nodes, like)
            mask = like.new_zeros(()).expand(len(nodes), nodes.stop)  # Unread; it keeps the model from making one.
        else:
            mask = attention.additive_mask(tree, nodes, range(nodes.stop), like)
        taping: AbstractContextManager[None] = nullcontext()
        if activations:
            taping = activations.replaying(tree, self.device) if cache is None else activations.recording(tree, nodes)
        with taping:
            return self.causal.base_model(
                input_ids=torch.tensor([tree.tokens[nodes.start : nodes.stop]], device=self.device),
                position_ids=torch.tensor([tree.depths[nodes.start : nodes.stop]], device=self.device),
                attention_mask=mask[None, None],
                use_cache=cache is not None,
                **options,
            ).last_hidden_state[0]

    def new_activation_cache(self, batch_tokens: int) -> ActivationCache | None:
        """None if a trial shows that replay changes the gradient, as where layers pass on more than their output."""
        tree = PrefixTree.of(TRIAL)
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]

        def gradient(activations: ActivationCache | None = None) -> Tensor:
            total = self.run_nodes(tree, range(len(tree)), activations=activations).float().sin().sum()
            return torch.cat([each.flatten() for each in torch.autograd.grad(total, weights, materialize_grads=True)])

        if not self.tree_depth:
            return None
        expected = gradient()
        for ends_in_sum in (True, False):
            tape = ActivationCache(self.causal.base_model, batch_tokens, ends_in_sum)
            with suppress(KeyError, RuntimeError, TypeError):
                with torch.no_grad():
                    self.run_nodes(tree, range(len(tree)), DynamicCache(), tape)
                if (gradient(tape) - expected).norm() <= self.tolerance * expected.norm():
                    tape.clear()
                    return tape
        return None

    def logits(self, hidden: Tensor, tokens: list[int] | None = None) -> Tensor:
        weight, bias = self.head.weight, self.head.bias
        if tokens is not None:
            weight, bias = weight[tokens], None if bias is None else bias[tokens]
        logits = linear(hidden.to(self.dtype), weight, bias).float()
        logits = logits if self.scale == 1 else logits * self.scale
        return torch.tanh(logits / self.softcap) * self.softcap if self.softcap else logits

    def log_probs(
        self, hidden: Tensor, branches: Sequence[Allowed], temperature: float
    ) -> tuple[Tensor, list[int] | None]:
        """Normalised over each branch's allowed tokens. The branches are all closed, or all free.

        Closed branches multiply only their own rows of the head; the second result names those columns.
        """
        tokens = sorted({token for branch in branches for token in branch.ids}) or None
        if tokens:
            allowed = np.stack([np.isin(tokens, branch.ids) for branch in branches])
        else:
            allowed = np.stack([branch.mask(self.vocabulary) for branch in branches])
        logits = self.logits(hidden, tokens)
        logits = logits if temperature == 1 else logits / temperature
        if not allowed.all():
            logits = logits.masked_fill(torch.from_numpy(~allowed).to(self.device), -math.inf)
        return logits.log_softmax(-1), tokens

    @torch.no_grad()
    def _try_tree(self) -> None:
        """Finds whether attention can run `in_blocks`, and `tree_depth`: the longest sequence that a tree is right for.

        A tree is wrong past a sliding window, and always for recurrent layers and for positions that do not
        come from position ids.
        """
        sequences, places = TRIAL, [[3], [3]]
        training = self.model.training
        self.model.eval()
        try:
            expected = self.causal(input_ids=torch.tensor(sequences, device=self.device)).logits[:, -1].float()
            tolerance = self.tolerance * expected.abs().max()
            if (self.logits(self.padded_hidden(sequences, places)) - expected).abs().max() > tolerance:
                raise EnvlabError(f"envlab cannot read the output layer of {self.config.model_type} models.")
            layers = set(getattr(self.config, "layer_types", None) or ())
            if layers - {"full_attention", "sliding_attention"} or getattr(self.causal, "_is_stateful", False):
                return
            if self.causal.config._attn_implementation == "sdpa" and self.causal.is_backend_compatible():
                self.causal.set_attn_implementation(attention.NAME)
            for self.in_blocks in (True, False):
                with suppress(RuntimeError, TypeError, ValueError):
                    if (self.logits(self.tree_hidden(sequences, places)) - expected).abs().max() <= tolerance:
                        break
            else:
                return
        finally:
            self.model.train(training)
        window = getattr(self.config, "sliding_window", None) or getattr(self.config, "window_size", None)
        self.tree_depth = window if window and layers != {"full_attention"} else math.inf
