"""The activation cache, which lets sampling serve as the forward pass of the update.

GRPO scores the tokens that it has just sampled, with the weights that sampled them. So the update's forward pass would
compute what the sampler has computed already.

Recording. For each node of the sampler's prefix tree, the cache keeps each decoder layer's output h_l = f_l(h_(l-1)).
For the first nodes it also keeps x W^T, the output of each frozen linear layer, which is most of a layer's work.

Replay. The update's forward pass runs no layer, and looks each h_l up. Its backward pass runs one layer at a time again
from the recorded h_(l-1), as gradient checkpointing does, but looks x W^T up. That leaves the adapters, attention, the
norms and the activation function to compute. Counted in passes through the frozen weights, a token costs:

                              sampling   forward   recomputation   backward   in all
    no cache                  1          1         0               1          3
    gradient checkpointing    1          1         1               1          4
    h_l recorded              1          0         1               1          3
    h_l and x W^T recorded    1          0         0               1          2

For example, the sampler's tree of `A B C` and `A B D E` has the nodes 0 to 4. A micro-batch with only the second
sequence has a tree of its own, and finds its four nodes in rows 0, 1, 3 and 4 of what was recorded.

Why it is exact. A node's activations depend only on its prefix and on the weights, and both are the same in the update.
No gradient is cached: autograd differentiates the same functions at the same values, up to rounding.

When it is invalid:
- After an optimiser step. The learner calls `clear`.
- If the update makes a different pass, as with LoRA dropout, or vLLM sampled. The learner then asks for no cache.
- If layers pass each other more than their output. `Network.new_activation_cache` finds that out by a trial.
- For a micro-batch with a node that was not recorded, because the cache was full, or because another process sampled
  it. That micro-batch gets an ordinary pass.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Module
from transformers import GradientCheckpointingLayer

from training.models.fast.matmul import FrozenMatmul
from training.models.fast.storage import Linear16Bit
from training.models.footprint import LAYER_BATCHES, MATMUL_BATCHES, REPLAYED_BATCHES
from training.models.prefix_tree import PrefixTree

# If more of a micro-batch's nodes lack their x W^T, picking out the rest would cost more than it saves.
MAX_MISSING_SHARE = 0.85

Lookup = Callable[[], Tensor]


class _ReplayedLayer(torch.autograd.Function):
    """A decoder layer y = f(h, w), for a recorded input h and output y, and trainable weights w.

    The forward pass looks y up, and keeps no tensor. The backward pass looks h up, runs f again, and returns

        dL/dh = dL/dy * df/dh        dL/dw = dL/dy * df/dw
    """

    @staticmethod
    def forward(
        ctx: Any,
        look_up_input: Lookup,
        look_up_output: Lookup,
        run_layer: Callable[[Tensor], Tensor],
        hidden: Tensor,  # It is not read. As an argument, it links this layer to the one before in autograd's graph.
        *weights: Tensor,
    ) -> Tensor:
        ctx.look_up_input = look_up_input
        ctx.run_layer = run_layer
        ctx.weights = weights
        return look_up_output()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            hidden = ctx.look_up_input().requires_grad_()
            output = ctx.run_layer(hidden)
        input_gradients = torch.autograd.grad(output, [hidden, *ctx.weights], gradients, allow_unused=True)
        return None, None, None, *input_gradients


class _LayerOutput(NamedTuple):
    tensor: Tensor
    look_up: Lookup  # returns the same values again


@contextmanager
def _patched_forward(modules: Iterable[Module], forward: Callable[..., Any]) -> Iterator[None]:
    """Within it, each module runs `forward(module, ...)`. Its own method is still `type(module).forward`."""
    modules = list(modules)
    for module in modules:
        vars(module)["forward"] = partial(forward, module)
    try:
        yield
    finally:
        for module in modules:
            del vars(module)["forward"]


def _frozen_linears_by_layer(decoder: Module) -> dict[Module, list[Module]]:
    """Leaves out any module whose `forward` is patched already, as by one of Accelerate's hooks."""
    unpatched = [module for module in decoder.modules() if "forward" not in vars(module)]
    frozen = {each for each in unpatched if type(each) in (Linear, Linear16Bit) and not each.weight.requires_grad}
    layers = [module for module in unpatched if isinstance(module, GradientCheckpointingLayer)]
    return {layer: [module for module in layer.modules() if module in frozen] for layer in layers}


class ActivationCache:
    """Implements `Activations`.

    In most models, a layer's last matmul is only added to the residual stream, so that no gradient depends on its
    value. With `skip_last_matmul`, it is neither recorded nor computed again.
    """

    def __init__(self, decoder: Module, batch_tokens: int, skip_last_matmul: bool) -> None:
        self.max_nodes = LAYER_BATCHES * batch_tokens
        self.max_batch_tokens = REPLAYED_BATCHES * batch_tokens
        self.linears = _frozen_linears_by_layer(decoder)
        self.skipped: set[Module] = set()
        self.capacity: dict[Module, int] = {}  # in nodes, for each module that is recorded
        for layer, linears in self.linears.items():
            self.capacity[layer] = self.max_nodes
            for linear in linears:
                if skip_last_matmul and linear is linears[-1]:
                    self.skipped.add(linear)
                else:
                    self.capacity[linear] = int(MATMUL_BATCHES * batch_tokens)
        self.outputs: dict[Module, Tensor] = {}  # a row for each node; allocated once, and reused at every step
        self.clear()

    def clear(self) -> None:
        """Drops what was recorded. Call after each optimiser step."""
        self.tree = PrefixTree()
        self.recorded = dict.fromkeys(self.capacity, 0)  # how many of each module's rows are valid

    def covers(self, tree: PrefixTree) -> bool:
        return self._find_rows(tree) is not None

    def recording(self, tree: PrefixTree, nodes: range) -> AbstractContextManager[None]:
        if nodes.start == 0:
            self.clear()
            self.tree = tree
        if tree is not self.tree:
            return nullcontext()  # The sampler has evicted nodes, and numbered the rest anew.

        def forward(module: Module, *args: Any, **kwargs: Any) -> Any:
            output = type(module).forward(module, *args, **kwargs)
            self._record(module, nodes, output)
            return output

        with_space = [module for module, capacity in self.capacity.items() if nodes.start < capacity]
        return _patched_forward(with_space, forward)

    def replaying(self, tree: PrefixTree, device: torch.device) -> AbstractContextManager[None]:
        found = self._find_rows(tree)
        if found is None:
            return nullcontext()
        rows = torch.tensor(found, device=device)
        previous: _LayerOutput | None = None

        def forward(layer: Module, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            nonlocal previous

            def run_layer(layer_input: Tensor) -> Tensor:
                with self._replaying_matmuls(layer, rows):
                    return type(layer).forward(layer, layer_input, *args, **kwargs)

            def look_up_output() -> Tensor:
                return self.outputs[layer].index_select(0, rows)[None]

            # An input that is the previous layer's output is in the cache already, and need not be kept twice.
            look_up_input = previous.look_up if previous and previous.tensor is hidden else hidden.detach
            weights = [weight for weight in layer.parameters() if weight.requires_grad]
            output = _ReplayedLayer.apply(look_up_input, look_up_output, run_layer, hidden, *weights)
            previous = _LayerOutput(output, look_up_output)
            return output

        return _patched_forward(self.linears, forward)

    def _record(self, module: Module, nodes: range, output: Any) -> None:
        # A module that sees only some of the nodes, as an expert does, or sees them twice, has no one row for each.
        has_row_per_node = isinstance(output, Tensor) and output.shape[:-1] == (1, len(nodes))
        if not has_row_per_node or self.recorded[module] != nodes.start:
            self.recorded[module] = 0
            return
        capacity = self.capacity[module]
        if module not in self.outputs:
            self.outputs[module] = output.new_empty(capacity, output.shape[-1])
        stop = min(nodes.stop, capacity)
        self.outputs[module][nodes.start : stop] = output[0, : stop - nodes.start]
        self.recorded[module] = stop

    def _find_rows(self, tree: PrefixTree) -> list[int] | None:
        """Returns the row in which each node of the tree was recorded, or None unless all were, in every layer."""
        rows = self.tree.locate(tree)
        recorded = min((self.recorded[layer] for layer in self.linears), default=0)
        if rows is None or any(row >= recorded for row in rows):
            return None
        return rows

    def _replaying_matmuls(self, layer: Module, rows: Tensor) -> AbstractContextManager[None]:
        def forward(linear: Linear, inputs: Tensor) -> Tensor:
            return FrozenMatmul.apply(inputs, linear.weight, partial(self._matmul_output, rows, linear))

        replayed = [linear for linear in self.linears[layer] if linear in self.skipped or self.recorded[linear]]
        return _patched_forward(replayed, forward)

    def _matmul_output(self, rows: Tensor, linear: Linear, inputs: Tensor) -> Tensor:
        """Returns x W^T, looked up for the nodes that have it recorded, and computed for the rest."""
        if linear in self.skipped:
            # If the model reads the value after all, NaN reaches the gradient, and the trial rejects this cache.
            return inputs.new_full((*inputs.shape[:-1], linear.out_features), torch.nan)
        recorded = self.recorded[linear]
        missing = (rows >= recorded).nonzero()[:, 0]
        if len(missing) > MAX_MISSING_SHARE * len(rows):
            return type(linear).forward(linear, inputs)
        output = self.outputs[linear].index_select(0, rows.clamp(max=recorded - 1))
        if len(missing):
            output[missing] = type(linear).forward(linear, inputs[0, missing])
        return output[None]
