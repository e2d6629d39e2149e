"""A session plays one episode at a time, over whatever transport."""

from abc import ABC, abstractmethod
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.records import Action, Reply


class Session(ABC):
    closed = False

    @abstractmethod
    def reset(self, arguments: dict[str, Any]) -> Reply: ...

    @abstractmethod
    def step(self, action: Action) -> Reply: ...

    @abstractmethod
    def state(self) -> dict[str, Any] | None:
        """OpenEnv's state of the episode, where the server gives one."""

    @abstractmethod
    def close(self) -> None: ...

    def snapshot(self) -> Any:
        """Something that `restore` takes, or None where the state can only be replayed."""
        return None

    def restore(self, snapshot: Any) -> None:
        raise EnvlabError("This environment offers no snapshots.")

    def oracle_action(self) -> Action:
        raise EnvlabError("Only a bundled environment, named directly, has an oracle.")
