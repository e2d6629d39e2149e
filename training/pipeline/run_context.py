"""What the phases of a run share."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from envs.core.records import Episode, Phase
from envs.play.environment import Environment
from training.pipeline.connection import connect_run
from training.pipeline.policies import PolicyName
from training.store.database import EpisodeFilter
from training.store.monitor import Monitor
from training.store.run_store import RunStore


class RunContext:
    """A run in progress: its store, its spec and its connection. What is put in `resources` lasts until it ends."""

    environment: Environment  # set by `connect`

    def __init__(self, store: RunStore, monitor: Monitor, resources: ExitStack) -> None:
        self.store = store
        self.monitor = monitor
        self.resources = resources
        self.spec = store.spec()
        self.policy = store.state().policy  # set if the run only evaluates
        self._connection = ExitStack()

    @property
    def loads_model(self) -> bool:
        return self.policy is None or PolicyName(self.policy).loads_model

    @property
    def evaluates_with_vllm(self) -> bool:
        return self.loads_model and self.spec.eval.backend == "vllm"

    @property
    def final_step(self) -> int:
        """The step after which training ends, as far as is known yet."""
        return self.store.state().final_step or self.spec.train.steps

    def is_finished(self, phase: str) -> bool:
        return phase in self.store.state().finished

    def phase(self, name: str, work: Callable[[Self], None]) -> None:
        """Runs a phase, unless it is finished already."""
        if not self.is_finished(name):
            with self.monitor.phase(name):
                work(self)

    def connect(self) -> None:
        """Connects to the environment, until `disconnect` or the end of the run."""
        self._connection = self.resources.enter_context(ExitStack())
        self.environment = self._connection.enter_context(connect_run(self.store, self.monitor))

    def disconnect(self) -> None:
        self._connection.close()

    def log(self, episodes: list[Episode], phase: Phase, policy: str, step: int = 0) -> None:
        """Logs a policy's episodes of a phase, in place of any that an interrupted attempt has left."""
        self.store.log(labelled(episodes, phase, policy, step), replacing=EpisodeFilter(phase=phase, policy=policy))


def labelled(episodes: list[Episode], phase: Phase, policy: str, step: int) -> list[Episode]:
    """Copies of the episodes that say where in the run they were played."""
    return [episode.model_copy(update={"phase": phase, "policy": policy, "step": step}) for episode in episodes]
