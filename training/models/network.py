"""Runs a causal language model in two halves: the hidden states of sequences, and log-probabilities from those.

The sampler and the learner both go through here, so they compute the same numbers. Each shortcut (the prefix tree,
attention in blocks, the activation cache) is first tried on the model, and is used only if it changes no result.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from envs.core.errors import EnvlabError
from training.models.cache_size import CacheSize, measure_cache
from training.models.output_head import OutputHead
from training.models.path_choice import choose_path
from training.models.plain_path import Activations, TreeAttention, masked_attention
from training.models.prefix_tree import PrefixTree
from training.prompts.grammar import Allowed

Ids = Sequence[int]
Positions = Sequence[int]

# They part after one token and then agree again, so a wrong mask or wrong position ids change the result.
TRIAL_SEQUENCES = [[5, 6, 7, 8], [5, 9, 7, 8]]
TRIAL_POSITIONS = [[3], [3]]
# The relative errors that a trial puts down to rounding.
FP32_TOLERANCE = 1e-3
BF16_TOLERANCE = 5e-2
ATTENTION_LAYERS = {"full_attention", "sliding_attention"}


class LogProbs(NamedTuple):
    table: Tensor  # a row for each branch, with -inf where a token is not allowed
    tokens: list[int] | None  # the token of each column, or None if the columns are the whole vocabulary


class Network:
    """Wraps a transformers model, which may have a PEFT adapter. With `fast` off, it takes the plain path."""

    def __init__(self, model: Any, fast: bool = True) -> None:
        self.model = model
        self.causal_lm = model.get_base_model() if hasattr(model, "peft_config") else model
        self.config = self.causal_lm.config.get_text_config()
        self.path = choose_path(fast)
        self.path.choose_attention_kernels()
        self.head = OutputHead(self.causal_lm, self.path)
        self.device = self.head.layer.weight.device
        self.vocab_size: int = self.head.layer.weight.shape[0]
        self.tolerance = FP32_TOLERANCE if self.head.dtype == torch.float32 else BF16_TOLERANCE
        self.attention: TreeAttention = masked_attention
        self.max_tree_depth = 0.0  # the length of the longest sequence that may go into a tree

        was_training = model.training
        model.eval()
        try:
            self._try_tree()
        finally:
            model.train(was_training)

    @cached_property
    def cache_size(self) -> CacheSize:
        return measure_cache(self.causal_lm)

    def shares_prefixes(self, sequences: Sequence[Ids]) -> bool:
        """Whether these sequences can run as a prefix tree. Otherwise they run as a padded batch."""
        return max(map(len, sequences)) <= self.max_tree_depth

    def hidden(
        self, sequences: Sequence[Ids], positions: Sequence[Positions], activations: Activations | None = None
    ) -> Tensor:
        """Returns the last layer's state at the given positions of each sequence, with one row for each position."""
        if self.shares_prefixes(sequences):
            return self.tree_hidden(sequences, positions, activations)
        return self.padded_hidden(sequences, positions)

    def tree_hidden(
        self, sequences: Sequence[Ids], positions: Sequence[Positions], activations: Activations | None = None
    ) -> Tensor:
        """`hidden`, from one prefix tree."""
        tree = PrefixTree()
        wanted = []
        for ids, own_positions in zip(sequences, positions, strict=True):
            nodes = tree.add(ids)
            wanted += [nodes[position] for position in own_positions]
        return self.run_nodes(tree, range(len(tree)), activations=activations)[wanted]

    def padded_hidden(self, sequences: Sequence[Ids], positions: Sequence[Positions]) -> Tensor:
        """`hidden`, from a batch of the distinct sequences. Padding on the right needs no mask in a causal model."""
        distinct = dict.fromkeys(map(tuple, sequences))
        row_of = {ids: row for row, ids in enumerate(distinct)}
        width = max(map(len, distinct))
        batch = torch.tensor([list(ids) + [0] * (width - len(ids)) for ids in distinct], device=self.device)
        states = self.causal_lm.base_model(input_ids=batch, use_cache=False).last_hidden_state
        wanted = []
        for ids, own_positions in zip(sequences, positions, strict=True):
            row_start = row_of[tuple(ids)] * width
            wanted += [row_start + position for position in own_positions]
        return states.flatten(0, 1)[wanted]

    def run_nodes(
        self, tree: PrefixTree, nodes: range, kv_cache: Any = None, activations: Activations | None = None
    ) -> Tensor:
        """Runs some nodes of a tree as one packed row, and returns the last layer's state of each.

        The sampler passes a `kv_cache` with the earlier nodes, and its pass is recorded in `activations`. The update
        runs a whole tree with no `kv_cache`, and its pass is replayed from them.
        """
        options = self.attention(tree, nodes, self.head.dtype, self.device)
        if kv_cache is not None:
            options["cache"] = kv_cache

        context: AbstractContextManager[None]
        if activations is None:
            context = nullcontext()
        elif kv_cache is None:
            context = activations.replaying(tree, self.device)
        else:
            context = activations.recording(tree, nodes)
        with context:
            output = self.causal_lm.base_model(
                input_ids=torch.tensor([tree.tokens[nodes.start : nodes.stop]], device=self.device),
                position_ids=torch.tensor([tree.depths[nodes.start : nodes.stop]], device=self.device),
                use_cache=kv_cache is not None,
                **options,
            )
        return output.last_hidden_state[0]

    def log_probs(self, hidden: Tensor, branches: Sequence[Allowed], temperature: float) -> LogProbs:
        """Returns log-probabilities that are normalised over the tokens allowed at each branch.

        The branches are all closed, or all free. Closed ones need only their own rows of the output layer.
        """
        tokens = sorted({token for branch in branches for token in branch.ids}) or None
        # Most free branches allow the same tokens, so few masks of a whole vocabulary are made and sent to the device.
        distinct = {branch: row for row, branch in enumerate(dict.fromkeys(branches))}
        masks = [np.isin(tokens, branch.ids) if tokens else branch.mask(self.vocab_size) for branch in distinct]
        is_masked = ~np.stack(masks)
        logits = self.head.logits(hidden, tokens)
        if temperature != 1:
            logits = logits / temperature
        if is_masked.any():
            rows = [distinct[branch] for branch in branches]
            logits = logits.masked_fill(torch.from_numpy(is_masked).to(self.device)[rows], -math.inf)
        return LogProbs(logits.log_softmax(-1), tokens)

    def new_activation_cache(self, batch_tokens: int) -> Activations | None:
        """Returns an empty cache, or None if the path has none that gives this model's gradient in a trial.

        A replay is wrong where layers pass each other more than their output.
        """
        candidates = self.path.activation_caches(self.causal_lm.base_model, batch_tokens)
        if not candidates or not self.max_tree_depth:
            return None
        tree = PrefixTree.of(TRIAL_SEQUENCES)
        expected = self._trial_gradient(tree, None)
        for activations in candidates:
            with suppress(KeyError, RuntimeError, TypeError):
                with torch.no_grad():
                    self.run_nodes(tree, range(len(tree)), DynamicCache(), activations)
                error = (self._trial_gradient(tree, activations) - expected).norm()
                if error <= self.tolerance * expected.norm():
                    activations.clear()
                    return activations
        return None

    def _trial_gradient(self, tree: PrefixTree, activations: Activations | None) -> Tensor:
        """Returns the gradient of an arbitrary function of the tree's hidden states, as one vector."""
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        loss = self.run_nodes(tree, range(len(tree)), activations=activations).float().sin().sum()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    @torch.no_grad()
    def _try_tree(self) -> None:
        """Sets `attention` and `max_tree_depth`, if a tree gives the logits of the model's own forward pass.

        It never does with recurrent layers, or with positions that do not come from position ids. With a sliding
        window it does only for sequences that fit in the window, since the tree's mask replaces the window's.
        """
        expected = self.causal_lm(input_ids=torch.tensor(TRIAL_SEQUENCES, device=self.device)).logits[:, -1].float()
        max_error = self.tolerance * expected.abs().max()

        def error(hidden: Tensor) -> Tensor:
            return (self.head.logits(hidden) - expected).abs().max()

        if error(self.padded_hidden(TRIAL_SEQUENCES, TRIAL_POSITIONS)) > max_error:
            raise EnvlabError(f"envlab cannot read the output layer of {self.config.model_type} models.")
        layer_types = set(getattr(self.config, "layer_types", None) or ())
        if layer_types - ATTENTION_LAYERS:
            return
        window = getattr(self.config, "sliding_window", None) or getattr(self.config, "window_size", None)
        for attention in self.path.tree_attentions(self.causal_lm):
            self.attention = attention
            with suppress(RuntimeError, TypeError, ValueError):
                if error(self.tree_hidden(TRIAL_SEQUENCES, TRIAL_POSITIONS)) <= max_error:
                    self.max_tree_depth = window if window and layer_types != {"full_attention"} else math.inf
                    return
