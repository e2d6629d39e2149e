"""Shows that vLLM samples from the weights that it is sent. A sync can raise nothing and yet load nothing.

A new adapter changes nothing, so vLLM would agree with the trainer whether or not it had arrived. The check therefore
adds noise to the adapter until the model is clearly another, syncs, and has vLLM sample. vLLM's log-probabilities must
then lie much nearer to the trainer's than the noise has moved those. Rounding is small beside both, in any precision.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from training.prompts.syntax.annotation import lark_grammar
from training.sampling.local_model import LocalModel
from training.sampling.vllm_client import Prompt, VllmClient, VllmError

logger = logging.getLogger(__name__)

TEXT = "The ferry left at noon, and by the time it reached the island the weather had"
SEQUENCES = 4
TOKENS = 16
NOISE_SCALES = [0.001 * 2**doublings for doublings in range(10)]
MIN_SHIFT = 0.5  # the mean change of a log-probability, at which the noise is enough
MAX_GAP_SHARE = 1 / 3  # of the shift
FORCED_REPLY = '{"ok": 1}'


@torch.no_grad()
def require_sync(model: LocalModel, client: VllmClient) -> None:
    """Raises `VllmError` unless vLLM follows the adapter and a grammar. It leaves vLLM with the model as it was."""
    context = model.tokenizer(TEXT)["input_ids"][: client.max_length - TOKENS]
    with _noisy_adapter(model, context):
        client.sync_weights()
        answers = client.generate([Prompt(context, TOKENS, 1.0, seed) for seed in range(SEQUENCES)])
        replies = [answer.ids for answer in answers]
        with_noise = _log_probs_of(model, context, replies)
    client.sync_weights()

    sampled = torch.tensor([log_prob for answer in answers for log_prob in answer.log_probs])
    gap = (sampled - with_noise).abs().nanmean().item()
    shift = (_log_probs_of(model, context, replies) - with_noise).abs().mean().item()
    figures = f"after a change to the adapter that moved the log-probabilities by {shift:.2g}"
    if not gap <= MAX_GAP_SHARE * shift:
        raise VllmError(f"vLLM does not follow the weights that it is sent: {figures}, its own were {gap:.2g} off.")
    _require_grammar(model, client, context)
    logger.info(f"vLLM follows the trainer: {figures}, its own were {gap:.2g} off.")


def _require_grammar(model: LocalModel, client: VllmClient, context: list[int]) -> None:
    [answer] = client.generate([Prompt(context, TOKENS, 1.0, 0, grammar=lark_grammar({"const": {"ok": 1}}))])
    if not model.grammars.tokenizer.decode_bytes(answer.ids).startswith(FORCED_REPLY.encode()):
        raise VllmError("vLLM does not keep to the grammar that it is given.")


@contextmanager
def _noisy_adapter(model: LocalModel, context: list[int]) -> Iterator[None]:
    """Within it the adapter has the least noise that shifts the model by `MIN_SHIFT`, or else the most."""
    weights = [weight for weight in model.network.model.parameters() if weight.requires_grad]
    originals = [weight.detach().to("cpu", copy=True) for weight in weights]
    positions = [range(len(context))]
    before = _log_prob_table(model, [context], positions)
    try:
        for scale in NOISE_SCALES:
            generator = torch.Generator().manual_seed(0)
            for weight, original in zip(weights, originals, strict=True):
                weight.copy_(original + scale * torch.randn(original.shape, generator=generator))
            after = _log_prob_table(model, [context], positions)
            if (after.exp() * (after - before).abs()).sum(-1).mean() >= MIN_SHIFT:
                break
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)


def _log_probs_of(model: LocalModel, context: list[int], replies: list[list[int]]) -> Tensor:
    """The trainer's log-probability of each token of each reply."""
    positions = [range(len(context) - 1, len(context) + len(reply) - 1) for reply in replies]
    table = _log_prob_table(model, [context + reply for reply in replies], positions)
    tokens = [token for reply in replies for token in reply]
    return table[range(len(tokens)), tokens].cpu()


def _log_prob_table(model: LocalModel, sequences: list[list[int]], positions: Sequence[range]) -> Tensor:
    hidden = model.network.hidden(sequences, positions)
    return model.network.log_probs(hidden, [model.grammars.any_token] * len(hidden), 1.0).table.float()
