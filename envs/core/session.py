"""What envlab needs of an environment, whatever its transport."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from envs.core.errors import EnvlabError
from envs.core.records import Action, EndedInstance, Reply

NO_ORACLE = "This environment has no oracle. Give it one in `env.solver`."


class Conclusion(NamedTuple):
    """What an environment gives only once an episode has ended."""

    payment: Reply  # its reward is added to that of the last accepted turn
    instance: EndedInstance | None


class Session(ABC):
    """One instance of an environment, which plays one episode at a time and can be reset for the next.

    Its methods raise `Rejected`, `Lost` or `Unreachable` (see errors.py). The last five are optional.
    """

    closed = False

    @abstractmethod
    def reset(self, arguments: dict[str, Any]) -> Reply:
        """Starts an episode, and returns its first observation."""

    @abstractmethod
    def step(self, action: Action) -> Reply:
        """Plays one turn. The name is OpenEnv's."""

    @abstractmethod
    def state(self) -> dict[str, Any] | None:
        """OpenEnv's state of the episode, where the server gives one."""

    @abstractmethod
    def close(self) -> None:
        """Frees the session's slot on the server."""

    def conclude(self) -> Conclusion | None:
        """Is called when an episode ends, in whatever way, for an environment that pays only then."""
        return None

    def snapshot(self) -> Any:
        """A copy of the current state for `restore`, or None if a state can only be reached by replay."""
        return None

    def restore(self, snapshot: Any) -> None:
        """Returns to a state that `snapshot` copied, in this session or another."""
        raise EnvlabError("This environment offers no snapshots.")

    def render(self) -> str | None:
        """The environment's own picture of its state, for a person: an image as a `data:` URL, or text."""
        return None

    def oracle_action(self) -> Action:
        """The best action in the current state."""
        raise EnvlabError(NO_ORACLE)
