"""Whether envlab's sampler and update, with all their shortcuts, compute what a plain padded pass does.

In bf16 no two ways of computing agree, so the reference is the plain pass in fp32, on the same weights. The plain pass
in bf16 differs from that by rounding alone, and envlab may be `NOISE_FACTOR` times as far off. To show that such a
tolerance can catch a fault, one is put in on purpose, and has to exceed it.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpu.results import Reporter, Result, judged
from benchmarks.gpu.setup import Setup
from benchmarks.gpu.workloads import CHOICE_AND_TEXT, Workload, play, randomise_adapter
from benchmarks.plain_loss import flat, plain_log_probabilities, plain_loss, relative_error
from training.learning.grpo import GrpoLearner
from training.learning.learner import Row
from training.learning.processes import Processes
from training.models import memory
from training.models.loading import load_tokenizer, load_trainable
from training.models.network import ATTENTION_LAYERS, FP32_TOLERANCE, Network
from training.models.prefix_tree import PrefixTree
from training.sampling.local_model import LocalModel
from training.sampling.local_sampler import LocalSampler
from training.spec.run_spec import RunSpec

NOISE_FACTOR = 2
ADAPTER_STD = 0.02
WORKLOADS = {
    "cuda": Workload("", CHOICE_AND_TEXT, 2, reply_tokens=8, system_tokens=40, task_tokens=24, observation_tokens=8),
    "cpu": Workload("", CHOICE_AND_TEXT, 2, reply_tokens=5, system_tokens=4, task_tokens=4, observation_tokens=2),
}
# With checkpointing, a step is then several micro-batches, so that gradients accumulate.
SIZES = {"train.tasks_per_step": 2, "train.group_size": 4, "train.batch_tokens": 256, "model.lora_dropout": 0}
FAULT = "a planted fault"


class Computed(NamedTuple):
    log_probs: Tensor  # of the choices
    gradient: Tensor


class Shortcuts(NamedTuple):
    """What envlab computed."""

    rows: list[Row]
    adapter: dict[str, Tensor]
    gradients: dict[str, Tensor]  # by how the update ran
    kept: Result


def in_bf16(setup: Setup, report: Reporter) -> None:
    if setup.device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        report(Result("all of it", "skipped", "This card has no bf16."))
    else:
        with _Bf16MatmulOnCpu() if setup.device == "cpu" else nullcontext():
            _compare(setup, "bf16", report)


def in_4_bits(setup: Setup, report: Reporter) -> None:
    _compare(setup, "4bit", report)


def _compare(setup: Setup, precision: str, report: Reporter) -> None:
    settings = SIZES | {"model.precision": precision, "train.options": {}}
    found = _with_shortcuts(setup, settings)
    report(found.kept)
    memory.release()

    spec = setup.spec(settings)
    model = load_trainable(spec.model, spec.seed, None, store_in_16_bits=False, fast=False)
    model.load_state_dict(found.adapter, strict=False)
    rounded = _plain(model, found.rows, spec)
    _compute_in_fp32(model)
    exact = _plain(model, found.rows, spec)

    sampled = torch.tensor([choice.log_prob for row in found.rows for choice in row.choices])
    gaps = [float((each - exact.log_probs).square().mean().sqrt()) for each in (sampled, rounded.log_probs)]
    report(_judge("the sampler's log-probabilities", *gaps))
    noise = relative_error(rounded.gradient, exact.gradient)
    for name, gradient in found.gradients.items():
        report(_judge(name, relative_error(gradient, exact.gradient), noise))


def _judge(name: str, error: float, noise: float) -> Result:
    tolerance = max(NOISE_FACTOR * noise, FP32_TOLERANCE)
    summary = f"{error:.2g} from fp32; the plain pass {noise:.2g}; tolerance {tolerance:.2g}"
    is_right = error > tolerance if name == FAULT else error <= tolerance
    if name == FAULT:
        summary = f"{'caught' if is_right else 'not caught'}: {summary}"
    return Result(name, judged(is_right), summary, {"error": error, "noise": noise, "tolerance": tolerance})


def _with_shortcuts(setup: Setup, settings: dict[str, Any]) -> Shortcuts:
    spec = setup.spec(settings)
    weights = load_trainable(spec.model, spec.seed, None, store_in_16_bits=True)
    randomise_adapter(weights, ADAPTER_STD)
    model = LocalModel(weights, load_tokenizer(spec.model), spec)

    def new_learner(checkpointing: bool) -> GrpoLearner:
        own = setup.spec(settings | {"model.gradient_checkpointing": checkpointing})
        return GrpoLearner(model.network, model.tokenizer, own, setup.scratch / "gradient", Processes())

    learner = new_learner(checkpointing=False)
    kept = _kept_shortcuts(model.network, has_activation_cache=learner.activations is not None)
    rows = play(LocalSampler(model, learner.activations), spec, WORKLOADS[setup.device], step=1).rows
    gradients = {"the update without checkpointing": _gradient(learner, rows)}
    learner = new_learner(checkpointing=True)
    gradients["the update with checkpointing"] = _gradient(learner, rows)
    if model.network.shares_prefixes([row.ids for row in rows]):
        with mock.patch.object(PrefixTree, "attention_mask", _causal_mask):
            gradients[FAULT] = _gradient(learner, rows)
    adapter = {name: weight.detach().cpu() for name, weight in weights.named_parameters() if weight.requires_grad}
    return Shortcuts(rows, adapter, gradients, kept)


def _causal_mask(tree: PrefixTree, nodes: range, keys: np.ndarray) -> np.ndarray:
    """The planted fault: a kernel that takes the tree's mask for a causal one, so that replies see each other."""
    return keys <= np.array(nodes)[:, None]


def _kept_shortcuts(network: Network, has_activation_cache: bool) -> Result:
    """envlab drops a shortcut that fails its trial. No result would then be wrong, but all would be slow."""
    has_tree = network.max_tree_depth > 0
    kept = {
        "prefix tree": has_tree,
        "attention in blocks": has_tree and network.attention is network.path.tree_attentions(network.causal_lm)[0],
        "activation cache": has_activation_cache,
    }
    summary = ", ".join(f"{name} {'on' if is_on else 'off'}" for name, is_on in kept.items())
    has_only_attention = set(getattr(network.config, "layer_types", None) or ()) <= ATTENTION_LAYERS
    return Result("shortcuts", judged(has_tree) if has_only_attention else "measured", summary, kept)


def _gradient(learner: GrpoLearner, rows: Sequence[Row]) -> Tensor:
    """That of an update which leaves the weights as they are."""
    with mock.patch.object(learner.trl, "optimiser_step"):
        learner.update(rows)
    return _take_gradient(learner.network.model)


def _plain(model: Any, rows: Sequence[Row], spec: RunSpec) -> Computed:
    model.activation_checkpointing_enable({"use_reentrant": False})
    scores = plain_log_probabilities(model.train(), rows, spec.train.temperature)
    plain_loss(scores, rows, spec.train.exploration).backward()
    return Computed(scores.chosen.detach().cpu(), _take_gradient(model))


def _take_gradient(model: Any) -> Tensor:
    """In fp64, since the norm of millions of fp32 values is inexact on a CPU."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradient = flat(torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights)
    model.zero_grad()
    return gradient.cpu().double()


class _Bf16MatmulOnCpu(TorchDispatchMode):
    """Multiplies in fp32 and rounds the result, as a GPU does. A CPU without bf16 would take minutes for each pass."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator is torch.ops.aten.mm.default and args[0].dtype == args[1].dtype == torch.bfloat16:
            return operator(args[0].float(), args[1].float()).bfloat16()
        return operator(*args, **kwargs or {})


class _Fp32(torch.nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def _compute_in_fp32(model: Any) -> None:
    """Each weight is converted as it is used. A whole model in fp32 would not fit on every card."""
    for module in list(model.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.is_floating_point() and weight.dtype != torch.float32:
                parametrize.register_parametrization(module, name, _Fp32(), unsafe=True)
        if hasattr(module, "compute_dtype"):  # a 4-bit layer
            module.compute_dtype = torch.float32
