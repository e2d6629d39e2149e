"""The one adapter to TRL's `VLLMGeneration`, which runs vLLM or calls its server, and syncs the weights.

TRL gives all prompts of a call the same sampling options, and here each has its own grammar, limit and seed. TRL never
looks inside a prompt, so it is handed `Prompt` records, and the call with which it reaches vLLM is replaced by one that
reads them. It keeps the gathering across processes, and sleep mode. `tests/training/test_library_contracts.py` fails
when that stops working.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from accelerate.utils import gather_object

from envs.core.errors import EnvlabError
from training.models.memory import is_out_of_memory

logger = logging.getLogger(__name__)

MAX_CONCURRENT_REQUESTS = 64  # as many connections as TRL's client keeps
MAX_REASON_CHARS = 240


class VllmError(EnvlabError):
    """vLLM could not start, take the weights, or sample."""


@contextmanager
def vllm_errors(failure: str) -> Iterator[None]:
    """Turns what vLLM and TRL raise, often a bare `Exception`, into a `VllmError`. A lack of memory stays as it is."""
    try:
        yield
    except Exception as error:
        if isinstance(error, EnvlabError) or is_out_of_memory(error):
            raise
        logger.error(f"vLLM {failure}.", exc_info=error)
        reason = " ".join(str(error).split())[:MAX_REASON_CHARS] or type(error).__name__
        raise VllmError(f"vLLM {failure} ({reason.rstrip('.')}).") from error


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    max_tokens: int
    temperature: float
    seed: int
    end_tokens: tuple[int, ...] = ()
    grammar: str | None = None  # in llguidance's Lark

    def options(self) -> dict[str, Any]:
        """The options but the grammar, by the names that `SamplingParams` and the server share."""
        return {
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "seed": self.seed,
            "stop_token_ids": list(self.end_tokens),
            "logprobs": 0,  # those of the sampled tokens alone
        }


class Generated(NamedTuple):
    ids: list[int]
    log_probs: list[float]  # of each token, or NaN where vLLM gave none


class VllmClient:
    """Under DDP, every process has to make each call. `max_length` limits a prompt and its completion together."""

    def __init__(self, generation: Any, max_length: int) -> None:
        self._generation = generation
        self.max_length = max_length
        if generation.mode == "colocate":
            generation.llm.generate = partial(_generate_in_engine, generation.llm.generate)
        elif generation.accelerator.is_main_process:
            generation.vllm_client.generate = partial(_generate_at_server, generation.vllm_client.generate)

    def any_process(self, condition: bool) -> bool:
        """Whether the condition holds in some process."""
        return any(gather_object([condition])) if self._generation.accelerator.num_processes > 1 else condition

    def generate(self, prompts: Sequence[Prompt]) -> list[Generated]:
        """Returns one completion for each prompt. They are all sampled in one batch."""
        with vllm_errors("failed to sample"):
            # With more than one generation a prompt, a server would give every member the first one's history.
            _, completions, log_probs, *_ = self._generation.generate(list(prompts), images=None, num_generations=1)

        generated = []
        for ids, top_log_probs in zip(completions, log_probs or [], strict=True):
            sampled = [math.nan if top[0] is None else top[0] for top in top_log_probs]
            generated.append(Generated(list(ids), sampled))
        return generated

    def sync_weights(self) -> None:
        with vllm_errors("could not take the model's weights"):
            self._generation.sync_weights()


def _generate_in_engine(generate: Callable[..., Any], rows: list[dict[str, Prompt]], **_: Any) -> Any:
    """In place of `LLM.generate`, which takes sampling options for each prompt."""
    from trl.generation import vllm_generation

    prompts = [row["prompt_token_ids"] for row in rows]
    params = []
    for prompt in prompts:
        grammar = vllm_generation.StructuredOutputsParams(grammar=prompt.grammar) if prompt.grammar else None
        params.append(vllm_generation.SamplingParams(**prompt.options(), structured_outputs=grammar))
    return generate([{"prompt_token_ids": prompt.ids} for prompt in prompts], sampling_params=params, use_tqdm=False)


def _generate_at_server(generate: Callable[..., Any], prompts: list[Prompt], **_: Any) -> dict[str, list[Any]]:
    """In place of `VLLMClient.generate`. Each prompt is a request, and the server batches those that it has."""

    def request(prompt: Prompt) -> Any:
        grammar = {"structured_outputs": {"grammar": prompt.grammar}} if prompt.grammar else {}
        return generate([prompt.ids], generation_kwargs=prompt.options() | grammar)

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        replies = list(pool.map(request, prompts))
    return {key: [reply[key][0] for reply in replies] for key in ("prompt_ids", "completion_ids", "logprobs")}
