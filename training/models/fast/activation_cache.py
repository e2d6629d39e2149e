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

from training.models.fast.matmul import FrozenProduct, NarrowLinear
from training.models.prefix_tree import PrefixTree

# In batches of `train.batch_tokens`. Together they take less memory than one batch's activations in every layer.
PRODUCT_BATCHES = 1 / 3
LAYER_BATCHES = 8
REPLAYED_BATCHES = 3

Lookup = Callable[[], Tensor]


class _KnownLayer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Lookup, known: Lookup, run: Callable[[Tensor], Tensor], *inputs: Tensor) -> Tensor:
        """`inputs` are the hidden states, which `given` gives again, and then the layer's trainable weights."""
        context.given, context.run, context.weights = given, run, inputs[1:]
        return known()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            hidden = context.given().requires_grad_()
            output = context.run(hidden)
        found = torch.autograd.grad(output, [hidden, *context.weights], gradients, allow_unused=True)
        return None, None, None, *found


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


class ActivationCache:
    """Holds products for the first nodes of the sampler's tree, and layers' outputs for more.

    With `ends_in_sum`, each layer's last product is only added to its output, and so no gradient needs its value.
    """

    def __init__(self, model: Module, batch_tokens: int, ends_in_sum: bool) -> None:
        self.max_nodes = LAYER_BATCHES * batch_tokens
        plain = [module for module in model.modules() if "forward" not in vars(module)]
        frozen = {each for each in plain if type(each) in (Linear, NarrowLinear) and not each.weight.requires_grad}
        self.linears: dict[Module, list[Module]] = {
            layer: [module for module in layer.modules() if module in frozen]
            for layer in plain
            if isinstance(layer, GradientCheckpointingLayer)
        }
        self.unread = {own[-1] for own in self.linears.values() if own and ends_in_sum}
        read = [each for own in self.linears.values() for each in own if each not in self.unread]
        self.room = dict.fromkeys(read, int(PRODUCT_BATCHES * batch_tokens))
        self.room |= dict.fromkeys(self.linears, self.max_nodes)
        self.outputs: dict[Module, Tensor] = {}
        self.clear()

    def clear(self) -> None:
        """Call after each optimiser step."""
        self.tree, self.filled = PrefixTree(), dict.fromkeys(self.room, 0)

    def recording(self, tree: PrefixTree, nodes: range) -> AbstractContextManager[None]:
        if nodes.start == 0:
            self.clear()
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

    def covers(self, tree: PrefixTree) -> bool:
        return self.places(tree) is not None

    def places(self, tree: PrefixTree) -> list[int] | None:
        """Where each of the tree's nodes was recorded, if all of them were."""
        recorded = min((self.filled[layer] for layer in self.linears), default=0)
        found = [twin for twin in self.tree.twins(tree) if twin is not None and twin < recorded]
        return found if len(found) == len(tree) else None

    def replaying(self, tree: PrefixTree, device: torch.device) -> AbstractContextManager[None]:
        """For a pass over the whole of `tree`. Unless every node of it was recorded, the pass is an ordinary one."""
        if (found := self.places(tree)) is None:
            return nullcontext()
        places = torch.tensor(found, device=device)
        latest: dict[int, tuple[Tensor, Lookup]] = {}

        def multiply(linear: Linear, inputs: Tensor) -> Tensor:
            return FrozenProduct.apply(inputs, linear.weight, partial(self._product, places, linear))

        def forward(layer: Module, hidden: Tensor, *arguments: Any, **options: Any) -> Tensor:
            def run(hidden: Tensor) -> Tensor:
                taped = [each for each in self.linears[layer] if each in self.unread or self.filled[each]]
                with _in_place_of_forward(taped, multiply):
                    return type(layer).forward(layer, hidden, *arguments, **options)

            def known() -> Tensor:
                return self.outputs[layer].index_select(0, places)[None]

            # The last layer's output is on the tape already, and need not be kept twice.
            _, given = latest.pop(id(hidden), (hidden, hidden.detach))
            weights = [weight for weight in layer.parameters() if weight.requires_grad]
            output = _KnownLayer.apply(given, known, run, hidden, *weights)
            latest[id(output)] = output, known
            return output

        return _in_place_of_forward(self.linears, forward)

    def _product(self, places: Tensor, linear: Linear, inputs: Tensor) -> Tensor:
        if linear in self.unread:
            return inputs.new_full((*inputs.shape[:-1], linear.out_features), torch.nan)  # Shows if it is read.
        beyond = (places >= self.filled[linear]).nonzero()[:, 0]
        if len(beyond) > 0.85 * len(places):  # Sorting out the few that are known would cost more than it saves.
            return type(linear).forward(linear, inputs)
        output = self.outputs[linear].index_select(0, places.clamp(max=self.filled[linear] - 1))
        if len(beyond):
            output[beyond] = type(linear).forward(linear, inputs[0, beyond])
        return output[None]
