"""Makes sampling the forward pass of the update.

The update scores the tokens that were just sampled, with the same weights. So each layer's output is recorded in
sampling, and the update's forward pass only looks it up. The backward pass runs one layer at a time again, as gradient
checkpointing does, except that the products of the frozen weights, which are most of the work, are looked up too.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module
from transformers import GradientCheckpointingLayer

from training.policies.products import FrozenProduct, NarrowLinear
from training.policies.tree import PrefixTree

# Layers' outputs are small. For this many batches, a full tape is about the size of one batch's activations.
TAPED_BATCHES = 8
WORTH_LOOKING_UP = 0.85  # With a larger share of products missing, sorting them out costs more than it saves.


class _KnownLayer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, known: Callable[[], Tensor], run: Callable[[Tensor], Tensor], *inputs: Tensor) -> Tensor:
        """`inputs` are the hidden states, and then the layer's trainable weights."""
        context.run, context.weights = run, inputs[1:]
        context.save_for_backward(inputs[0])
        return known()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            hidden = context.saved_tensors[0].detach().requires_grad_()
            output = context.run(hidden)
        return None, None, *torch.autograd.grad(output, [hidden, *context.weights], gradients, allow_unused=True)


@contextmanager
def _in_place_of_forward(modules: Iterable[Module], forward: Callable[..., Any]) -> Iterator[None]:
    modules = list(modules)
    for module in modules:
        vars(module)["forward"] = partial(forward, module)
    try:
        yield
    finally:
        for module in modules:
            del vars(module)["forward"]


class Tape:
    """Holds products for the first `batch_tokens` nodes of the sampler's tree, and layers' outputs for more."""

    def __init__(self, model: Module, batch_tokens: int) -> None:
        self.most_nodes = TAPED_BATCHES * batch_tokens
        plain = [module for module in model.modules() if "forward" not in vars(module)]
        frozen = {each for each in plain if type(each) in (Linear, NarrowLinear) and not each.weight.requires_grad}
        self.linears: dict[Module, list[Module]] = {
            layer: [module for module in layer.modules() if module in frozen]
            for layer in plain
            if isinstance(layer, GradientCheckpointingLayer)
        }
        self.room = {each: batch_tokens // 3 for own in self.linears.values() for each in own}
        self.room |= dict.fromkeys(self.linears, self.most_nodes)
        self.outputs: dict[Module, Tensor] = {}
        self.forget()

    def forget(self) -> None:
        """Due whenever the weights change."""
        self.tree, self.filled = PrefixTree(), dict.fromkeys(self.room, 0)

    def recording(self, tree: PrefixTree, nodes: range) -> AbstractContextManager[None]:
        if nodes.start == 0:
            self.forget()
            self.tree = tree
        if tree is not self.tree:
            return nullcontext()

        def forward(module: Module, *arguments: Any, **options: Any) -> Any:
            output, room = type(module).forward(module, *arguments, **options), self.room[module]
            # A module that sees only some of the nodes, or sees them twice, has no one output for each.
            is_whole = isinstance(output, Tensor) and output.shape[:-1] == (1, len(nodes))
            if not is_whole or self.filled[module] != nodes.start:
                self.filled[module] = 0
                return output
            if module not in self.outputs:
                self.outputs[module] = output.new_empty(room, output.shape[-1])
            stop = self.filled[module] = min(nodes.stop, room)
            self.outputs[module][nodes.start : stop] = output[0, : stop - nodes.start]
            return output

        return _in_place_of_forward([module for module, room in self.room.items() if nodes.start < room], forward)

    def replaying(self, tree: PrefixTree, device: torch.device) -> AbstractContextManager[None]:
        """For a pass over the whole of `tree`. Unless every node of it was recorded, the pass is an ordinary one."""
        found = self.tree.twins(tree)
        if None in found or any(self.filled[layer] <= max(filter(None, found), default=0) for layer in self.linears):
            return nullcontext()
        twins = torch.tensor(found, device=device)

        def look_up(linear: Module, inputs: Tensor) -> Tensor:
            beyond = (twins >= self.filled[linear]).nonzero()[:, 0]
            if len(beyond) > WORTH_LOOKING_UP * len(twins):
                return type(linear).forward(linear, inputs)
            output = self.outputs[linear].index_select(0, twins.clamp(max=self.filled[linear] - 1))
            if len(beyond):
                output[beyond] = type(linear).forward(linear, inputs[0, beyond])
            return output[None]

        def multiply(linear: Linear, inputs: Tensor) -> Tensor:
            return FrozenProduct.apply(inputs, linear.weight, partial(look_up, linear))

        def forward(layer: Module, hidden: Tensor, *arguments: Any, **options: Any) -> Tensor:
            def run(hidden: Tensor) -> Tensor:
                with _in_place_of_forward(filter(self.filled.get, self.linears[layer]), multiply):
                    return type(layer).forward(layer, hidden, *arguments, **options)

            weights = [weight for weight in layer.parameters() if weight.requires_grad]
            return _KnownLayer.apply(lambda: self.outputs[layer].index_select(0, twins)[None], run, hidden, *weights)

        return _in_place_of_forward(self.linears, forward)
