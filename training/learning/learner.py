"""What every process of a run holds: the model, the trainer and a writer.

Process 0 plays the episodes and owns the run. It hands the others whole groups to write and to learn from,
so the environment, its capacity and the run's folder have one user however many processes there are.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list, gather_object
from transformers import PrinterCallback

from envs.core.errors import EnvlabError
from training.models.memory import uses_vllm
from training.models.loading import load_trainable
from training.sampling.vllm_sampler import VllmSampler
from training.sampling.sampler import Request, TreeSampler, Completion
from training.store.monitor import say
from training.spec.run_spec import RunSpec
from training.learning.config import grpo_config
from training.learning.grpo import Batch, TreeGRPOTrainer


class Dismissed(Exception):
    """Process 0 has ended the run early."""


def from_leader(value: Any = None) -> Any:
    return broadcast_object_list([value])[0]


def load_learner(spec: RunSpec, adapter: Path | None) -> Any:
    """For vLLM, TRL merges the adapter into the weights and out again, which 16 bits would not survive."""
    return load_trainable(spec.model, spec.seed, adapter, narrow=not uses_vllm(spec))


class Learner:
    def __init__(
        self,
        spec: RunSpec,
        own: TreeSampler,
        tokenizer: Any,
        output: Path,
        processes: int,
        play: Callable[[int], Batch] | None,
    ) -> None:
        """`play` is process 0's: it plays a step through `write`."""
        if spec.train.tasks_per_step % processes:
            raise EnvlabError(
                f"Groups stay whole, so `train.tasks_per_step` must be a multiple of {processes} processes."
            )
        self.own, self.play, self.processes = own, play, processes
        self.groups_each = spec.train.tasks_per_step // processes
        config = grpo_config(spec, str(output), processes)
        self.rank = config.process_index
        try:
            self.trainer = TreeGRPOTrainer(
                own.network,
                self._collect,
                config,
                spec.train.exploration,
                spec.train.batch_tokens,
                processing_class=tokenizer,
            )
        except (ConnectionError, ImportError) as error:
            raise EnvlabError(f"Cannot use vLLM: {error}") from error
        self.trainer.remove_callback(PrinterCallback)
        self.vllm = VllmSampler(self.trainer.vllm_generation, own.grammars) if config.use_vllm else None

    def write(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        return self._order("_write", requests, temperature)

    def dismiss(self) -> None:
        """Only while process 0 plays, when the others wait for its orders."""
        from_leader(("_leave", ()))

    def require_same_weights(self) -> None:
        """Every process calls this after the last step. If they differ, the saved adapter is only one's."""
        digest = hashlib.sha256()
        for weight in self.trainer.model.parameters():
            digest.update(weight.detach().float().cpu().numpy().tobytes() if weight.requires_grad else b"")
        if len(set(digests := gather_object([digest.hexdigest()[:12]]))) > 1:
            raise EnvlabError(f"The processes ended with different adapters: {', '.join(digests)}. Report this.")
        if self.play:
            say(f"The adapters of the {self.processes} processes have the digests {', '.join(digests)}.")

    def _order(self, name: str, *arguments: Any) -> Any:
        from_leader((name, arguments))
        return getattr(self, name)(*arguments)

    def _collect(self, step: int) -> Batch:
        if self.play:
            return self._order("_learn", self.play(step))
        while True:
            name, arguments = from_leader()
            result = getattr(self, name)(*arguments)
            if name == "_learn":
                return result

    def _write(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        owners = [request.group // self.groups_each % self.processes for request in requests]
        mine = [owner == self.rank for owner in owners]
        if self.vllm:
            written = self.vllm.write_share(requests, mine, temperature)
        else:
            written = self.own.write(
                [each for each, is_mine in zip(requests, mine, strict=True) if is_mine], temperature
            )
        shares = list(map(iter, gather_object([written])))
        return [next(shares[owner]) for owner in owners]

    def _learn(self, batch: Batch) -> Batch:
        self.own.cache.clear()
        size = len(batch.rows) // self.processes
        own = slice(self.rank * size, (self.rank + 1) * size)
        return Batch(batch.rows[own], batch.rewards[own])

    def _leave(self) -> None:
        raise Dismissed
