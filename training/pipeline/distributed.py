"""Makes the replicas of several processes look like one.

Process 0, the leader, plays the episodes and owns the run, so the environment and the run's folder have one user
however many processes there are. It broadcasts each call of its sampler and learner, and the others make the same call.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from envs.core.errors import EnvlabError
from training.learning.learner import Metrics, Row, Target
from training.learning.processes import Processes, from_leader
from training.pipeline.replica import Replica
from training.sampling.sampler import Completion, Request
from training.sampling.vllm_client import VllmError
from training.store.monitor import Stopped

logger = logging.getLogger(__name__)

DIGEST_CHARS = 12


class _Calls:
    """The calls that all processes make together."""

    def __init__(self, replica: Replica, processes: Processes) -> None:
        self.replica = replica
        self.processes = processes

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        """Each process samples its own groups. Returns all completions, in the order of the requests."""
        own_requests = [request for request in requests if self.processes.owns(request.group)]
        own = self.replica.sampler.sample(own_requests, temperature)
        shares = [iter(share) for share in self.processes.gather(own)]
        return [next(shares[self.processes.owner(request.group)]) for request in requests]

    def release(self) -> None:
        self.replica.sampler.release()

    def sync(self) -> None:
        self.replica.sampler.sync()

    def update(self, rows: Sequence[Row], targets: Sequence[Target]) -> Metrics:
        return self.replica.learner.update(rows, targets)

    def adapter_digests(self) -> list[str]:
        """A hash of the trained weights on each process. DDP keeps them equal."""
        digest = hashlib.sha256()
        for weight in self.replica.model.network.model.parameters():
            if weight.requires_grad:
                digest.update(weight.detach().float().cpu().numpy().tobytes())
        return self.processes.gather(digest.hexdigest()[:DIGEST_CHARS])


class _Leader:
    """A `Sampler` and a `Learner` that has every process take part."""

    def __init__(self, calls: _Calls) -> None:
        self.calls = calls

    def call(self, name: str, *arguments: Any) -> Any:
        """Has every process call the method `name` of `_Calls`."""
        from_leader((name, arguments))
        return getattr(self.calls, name)(*arguments)

    def sample(self, requests: Sequence[Request], temperature: float) -> list[Completion]:
        return self.call("sample", requests, temperature)

    def prefill(self, sequences: Sequence[Sequence[int]]) -> None:
        """Does nothing, since it is not told which process will score which."""

    def release(self) -> None:
        self.call("release")

    def sync(self) -> None:
        self.call("sync")

    @property
    def step(self) -> int:
        return self.calls.replica.learner.step

    def update(self, rows: Sequence[Row], targets: Sequence[Target] = ()) -> Metrics:
        return self.call("update", rows, targets)

    def save_checkpoint(self) -> None:
        self.calls.replica.learner.save_checkpoint()


@contextmanager
def lead(replica: Replica, processes: Processes) -> Iterator[Replica]:
    """For process 0: yields a replica that stands for all of them, and dismisses the others at the end."""
    leader = _Leader(_Calls(replica, processes))
    try:
        yield Replica(replica.model, sampler=leader, learner=leader)
    except VllmError:
        raise  # It comes from inside a call.
    except (Stopped, EnvlabError):
        # These come between two calls. After any other error the followers may be inside one; the launcher ends them.
        from_leader(None)
        raise
    digests = leader.call("adapter_digests")
    from_leader(None)
    if len(set(digests)) > 1:
        raise EnvlabError(f"The processes ended with different adapters: {', '.join(digests)}. Report this.")
    logger.info(f"The adapters of the {processes.count} processes have the digests {', '.join(digests)}.")


def follow(replica: Replica, processes: Processes) -> None:
    """For the other processes: makes each call that the leader makes, until it dismisses them."""
    calls = _Calls(replica, processes)
    while call := from_leader():
        name, arguments = call
        getattr(calls, name)(*arguments)
