"""The bytes that each part of training takes, from the model's shape and the size of a step."""

import math
from dataclasses import dataclass

from envs.schema.budgets import max_turn_tokens
from training.models.layer_shape import LayerShape
from training.models.model_shape import ModelShape
from training.spec.gpus import Gpu
from training.spec.run_spec import ModelSpec, RunSpec

FP32_BYTES = 4
BYTES_PER_4_BIT_WEIGHT = 0.55  # with its share of the scales
BYTES_PER_ADAPTER_WEIGHT = 16  # fp32, with its gradient and Adam's two moments
FREE_CHOICES_AT_ONCE = 64  # in sampling and in the update. Each needs logits for the whole vocabulary.
LOGIT_ROWS = 6 * FREE_CHOICES_AT_ONCE  # Scoring them takes about six such tables.
BACKWARD_LAYERS = 1  # The gradients of the layer in hand take about as much as it has saved.
HEAP_OVERHEAD = 1.3  # On a CPU, tensors that come and go leave holes in the heap. Fitted to benchmarks/memory.py.
# The sizes of the activation cache, as multiples of `train.batch_tokens`. Together they take less memory than one
# micro-batch's activations in every layer. `fast/activation_cache.py` has the notation.
MATMUL_BATCHES = 1 / 3  # the nodes whose x W^T is recorded
LAYER_BATCHES = 8  # the nodes whose h_l is recorded
REPLAYED_BATCHES = 3  # the nodes in one replayed micro-batch


def pass_tokens(on_gpu: bool) -> int:
    """The most tokens in one forward pass of the sampler. A CPU gains nothing from more, and they take memory."""
    return 4096 if on_gpu else 512


def checkpoints_activations(spec: ModelSpec, on_gpu: bool) -> bool:
    """Whether training uses gradient checkpointing, which by default it does on a GPU."""
    return on_gpu if spec.gradient_checkpointing is None else spec.gradient_checkpointing


@dataclass(frozen=True)
class StepSize:
    episodes: int
    context: int  # the tokens of the longest sequence
    tokens: float  # of all sequences, where a shared prefix counts once

    @classmethod
    def largest(cls, spec: RunSpec) -> "StepSize":
        context = spec.prompt.max_tokens + spec.actions.think_tokens + max_turn_tokens(spec.actions)
        return cls(spec.train.tasks_per_step * spec.train.group_size, context, math.inf)

    @classmethod
    def one_micro_batch(cls, spec: RunSpec) -> "StepSize":
        """What a run is admitted by. A larger step is sampled in waves, and learnt from in several of these."""
        return cls(1, min(spec.train.batch_tokens, spec.prompt.max_tokens), spec.train.batch_tokens)


@dataclass(frozen=True)
class Footprint:
    spec: RunSpec
    shape: ModelShape
    gpu: Gpu | None
    with_vllm: bool

    @property
    def value_bytes(self) -> int:
        """Of one activation. A GPU without bf16, such as a T4, computes in fp32."""
        precision = self.spec.model.precision
        return 2 if precision == "bf16" or (precision != "fp32" and self.gpu and self.gpu.has_bf16) else FP32_BYTES

    def weights(self) -> float:
        """The base model, and the adapter with its optimiser."""
        model, shape = self.spec.model, self.shape
        is_4_bit = model.precision == "4bit" or shape.is_quantised
        is_converted = self.gpu or self.spec.sft.teacher or self.with_vllm or is_4_bit
        weight_bytes = 2 if shape.is_stored_in_16_bits and not is_converted else self.value_bytes
        quantised = shape.linear_weights if is_4_bit else 0  # bitsandbytes leaves embeddings and experts whole.
        adapter = model.lora_rank * sum(layer.adapter_weights for layer in shape.layers)
        base = quantised * BYTES_PER_4_BIT_WEIGHT + (shape.weights - quantised) * weight_bytes
        return base + adapter * BYTES_PER_ADAPTER_WEIGHT

    def vllm(self) -> float:
        """vLLM's own copy of the weights, which is never quantised, and the cache of two full contexts."""
        return 2 * self.shape.weights + 2 * self.sequence_cache(self.spec.prompt.max_tokens)

    def sampling(self, step: StepSize, budget: float) -> float:
        """The KV cache, and one forward pass. A wave always has one sequence, even if that is beyond the budget."""
        one = self.sequence_cache(step.context)
        cache = step.episodes * one
        if self.shape.fits_a_tree(step.context):
            # A tree drops the nodes that no episode needs any more, though not at once.
            nodes = min(step.tokens, LAYER_BATCHES * self.spec.train.batch_tokens + 2 * step.episodes * step.context)
            cache = nodes * (one / step.context + self.shape.hidden_size * self.value_bytes)
        forward = min(step.tokens, pass_tokens(bool(self.gpu))) * self._largest_layer()
        return self._allocated(max(one, min(cache, budget)) + forward)

    def recorded(self, step: StepSize) -> float:
        """The activation cache. On a CPU, the part that is never written takes no memory."""
        if not self._records(step):
            return 0
        batch = self.spec.train.batch_tokens
        written = math.inf if self.gpu else step.tokens
        layer_outputs = self.shape.hidden_size * len(self.shape.layers)
        matmul_outputs = sum(outputs for layer in self.shape.layers for _, outputs in layer.linears[:-1])
        values = min(written, LAYER_BATCHES * batch) * layer_outputs
        return (values + min(written, MATMUL_BATCHES * batch) * matmul_outputs) * self.value_bytes

    def update(self, step: StepSize) -> float:
        """The activations of one micro-batch, which holds at least one whole sequence."""
        batch = self.spec.train.batch_tokens
        is_replayed = self._records(step) and step.tokens <= LAYER_BATCHES * batch
        if self.shape.fits_a_tree(step.context):
            tokens = max(step.context, min(step.tokens, REPLAYED_BATCHES * batch if is_replayed else batch))
        else:  # A padded batch holds whole groups, unless one alone is too large.
            rows = max(1, min(step.episodes, batch // step.context))
            group_size = self.spec.train.group_size
            tokens = step.context * (rows // group_size * group_size or rows)

        per_token = BACKWARD_LAYERS * self._largest_layer() + step.context * self.value_bytes  # with attention's mask
        if is_replayed:
            per_token += self._largest_layer()
        elif self._checkpoints:
            per_token += self._largest_layer() + len(self.shape.layers) * self.shape.hidden_size * self.value_bytes
        else:
            per_token += sum(map(self.saved, self.shape.layers))
        return self._allocated(tokens * per_token)

    def saved(self, layer: LayerShape) -> float:
        """What autograd keeps of one token in this layer."""
        inputs = sum(size for size, _ in layer.linears)  # Each adapter makes its own copy, in fp32.
        if self.spec.model.lora_dropout:
            inputs *= 2  # with dropout's mask
        elif self.value_bytes == FP32_BYTES:
            inputs = layer.distinct_inputs
        return layer.saved * self.value_bytes + (layer.saved_in_fp32 + inputs) * FP32_BYTES

    @property
    def _checkpoints(self) -> bool:
        return checkpoints_activations(self.spec.model, on_gpu=bool(self.gpu))

    def _records(self, step: StepSize) -> bool:
        has_another_pass = self._checkpoints or self.with_vllm or self.spec.model.lora_dropout
        return not has_another_pass and self.shape.fits_a_tree(step.context)

    def _largest_layer(self) -> float:
        return max(map(self.saved, self.shape.layers))

    def sequence_cache(self, tokens: int) -> float:
        layers = self.shape.layers
        keys_and_values = sum(layer.kv_size * min(tokens, layer.window) for layer in layers)
        return keys_and_values * self.value_bytes + sum(layer.state_size for layer in layers) * FP32_BYTES

    def _allocated(self, activations: float) -> float:
        """What a pass takes in all, with its logits."""
        return activations * (1 if self.gpu else HEAP_OVERHEAD) + LOGIT_ROWS * self.shape.vocab_size * FP32_BYTES
