"""Samples with vLLM."""

from collections.abc import Sequence
from typing import Any

from training.prompts.grammar import Grammars
from training.sampling.sampler import Completion, Request
from training.sampling.vllm_client import Prompt, VllmClient
from training.sampling.vllm_replies import Reply


class VllmSampler:
    """A `Sampler`. Under DDP every process has to call `sample`, even with no requests."""

    def __init__(self, client: VllmClient, grammars: Grammars) -> None:
        self.client = client
        self.grammars = grammars

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """All requests go in one batch, whatever their schemas. Only a reply that reaches a limit needs another."""
        replies = [Reply(request, self.grammars, temperature, self.client.max_length).write() for request in requests]
        completions: dict[int, Completion] = {}
        answers: dict[int, Any] = dict.fromkeys(range(len(replies)))  # None starts a generator.
        while True:
            prompts: dict[int, Prompt] = {}
            for index, answer in answers.items():
                try:
                    prompts[index] = replies[index].send(answer)
                except StopIteration as end:
                    completions[index] = end.value
            if not self.client.any_process(bool(prompts)):
                return [completions[index] for index in range(len(replies))]
            answers = dict(zip(prompts, self.client.generate(list(prompts.values())), strict=True))

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """vLLM shares no activations with the update."""

    def release(self) -> None:
        """vLLM keeps its share of the GPU, or with `vllm_enable_sleep_mode` gives it up by itself."""

    def sync(self) -> None:
        self.client.sync_weights()
