"""What a connector must do, and what other code may ask of one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from envs.core.spec import EnvSpec, PlaySpec
from envs.core.tasks import Catalogue
from envs.play.environment import Environment
from envs.sources.options import ConnectOptions
from envs.user_code.files import Shipment


@dataclass(frozen=True)
class Connector(ABC):
    """A subclass is one kind of ENV, and an instance is one environment of that kind.

    A subclass sets `kind` and `description`, and implements `recognise` and `open`. The rest has defaults.
    Code that treats kinds differently asks a property here, so that a new kind needs no change there.
    """

    name: str  # the one spelling that a run stores; `recognise` must accept it

    kind: ClassVar[str]
    description: ClassVar[str]  # completes "Give ...", in the message for an ENV that is not recognised
    known_names: ClassVar[Sequence[str]] = ()  # offered as "Did you mean ...?"
    takes_data: ClassVar[bool] = False  # whether `env.data` and `env.judge` apply
    may_have_oracle: ClassVar[bool] = False  # whether its sessions may give the best action
    is_class: ClassVar[bool] = False  # whether its episodes are played in the user's process
    starts_server: ClassVar[bool] = False  # if so, `env.python` is for that server alone
    states_all_choices: ClassVar[bool] = False  # if not, `connect` tries values in the action's free strings

    @classmethod
    @abstractmethod
    def recognise(cls, text: str) -> Self | None:
        """The environment that the text names, or None if it is of another kind.

        Makes no request. May raise `EnvlabError` if the text is of this kind but malformed.
        """

    @abstractmethod
    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        """Connects. By now, `spec.env.tasks` and `spec.env.eval_tasks` hold rows, and not a table's path."""

    def watched_files(self) -> dict[str, Path]:
        """The files whose change would make it another environment, by name. A lone file has the name ""."""
        return {}

    def shipment(self) -> Shipment | None:
        """The files that must travel with a run to another machine."""
        return None

    @property
    def direct_url(self) -> str | None:
        """The URL, if the user gave the environment as one. Another machine may be unable to reach it."""
        return None

    def check_files(self) -> None:  # noqa: B027 - most kinds have no files
        """Raises if the environment's files cannot be started. Starts nothing."""

    def needs_trial_connection(self, spec: EnvSpec) -> bool:
        """Whether to connect once before launching a run, so that a mistake is reported at once."""
        return True

    def catalogue(self, spec: EnvSpec) -> Catalogue:
        """The tasks that are known without connecting."""
        return Catalogue()

    def server_log(self, spec: EnvSpec) -> str | None:
        """The end of the server's output, if envlab starts the server."""
        return None

    def stop_server(self, spec: EnvSpec) -> None:  # noqa: B027 - most kinds start no server
        """Stops the server, if envlab has started one. The next connection starts it again."""
