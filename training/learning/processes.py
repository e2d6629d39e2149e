"""The processes of a run under DDP, and which groups each one samples and learns from."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar

from accelerate.utils import broadcast_object_list, gather_object

from training.spec.run_spec import RunSpec

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    """The defaults describe a run on one process."""

    count: int = 1
    index: int = 0  # of this process
    groups_each: int = 1

    @classmethod
    def of(cls, spec: RunSpec, count: int, index: int) -> Self:
        return cls(count, index, groups_each=max(1, spec.train.tasks_per_step // count))

    def owner(self, group: int) -> int:
        """One process both samples a group and learns from it, so that it can reuse its activations."""
        return group // self.groups_each % self.count

    def owns(self, group: int) -> bool:
        return self.owner(group) == self.index

    def gather(self, value: Value) -> list[Value]:
        """Returns the value of each process, in order. Every process has to call it."""
        return gather_object([value]) if self.count > 1 else [value]


def from_leader(value: Any = None) -> Any:
    """Returns process 0's value. Every process has to call it."""
    return broadcast_object_list([value])[0]
