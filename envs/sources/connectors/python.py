"""The user's own class as `file.py:Class`, and a registered Gymnasium environment as `gymnasium:ID`."""

from pathlib import Path
from typing import Any, Self

from envs.core.errors import EnvlabError
from envs.core.ports import LOOPBACK
from envs.core.spec import GYMNASIUM, EnvSpec, PlaySpec
from envs.play.environment import Environment
from envs.sources.classes.gymnasium import open_gymnasium
from envs.sources.classes.openenv import open_openenv
from envs.sources.classes.tools import open_tools
from envs.sources.connectors.base import Connector
from envs.sources.connectors.spelling import unquoted
from envs.sources.connectors.url import HTTP_SCHEMES
from envs.sources.options import ConnectOptions
from envs.sources.servers.manifest import MANIFEST, read_manifest
from envs.user_code.files import Shipment, code_shipment, watched_code
from envs.user_code.reference import Reference


class GymnasiumConnector(Connector):
    kind = "gymnasium"
    description = "gymnasium:ID"
    is_class = True
    states_all_choices = True

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        text = unquoted(text)
        return cls(GYMNASIUM + text[len(GYMNASIUM) :].strip()) if text.lower().startswith(GYMNASIUM) else None

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        identifier = self.name.removeprefix(GYMNASIUM)
        described = options.process.load(self.name, "load_gymnasium", None, id=identifier, **_settings(spec.env))
        return open_gymnasium(described, spec, options.process)


class ClassConnector(Connector):
    kind = "class"
    description = "file.py:Class"
    is_class = True

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        reference = Reference.read(unquoted(text))
        is_mistyped_url = reference is not None and reference.location in (*LOOPBACK, *HTTP_SCHEMES)
        return None if reference is None or is_mistyped_url else cls(str(reference))

    @property
    def reference(self) -> Reference:
        return Reference(*self.name.rsplit(":", 1))

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        process = options.process
        described = process.load(self.name, "load_class", self.reference, **_settings(spec.env))
        if described["kind"] == "gymnasium":
            return open_gymnasium(described, spec, process)
        if described["kind"] == "tools":
            return open_tools(described, spec, process)
        return open_openenv(self.reference.name, spec, process, self._manifest)

    def check_files(self) -> None:
        file = self.reference.file
        if file and not file.is_file():
            raise EnvlabError(f"There is no file {file}.")

    def watched_files(self) -> dict[str, Path]:
        return watched_code(self.reference)

    def shipment(self) -> Shipment | None:
        return code_shipment(self.reference)

    def _manifest(self) -> dict[str, Any]:
        return next((read_manifest(folder) for folder in self.reference.folders if (folder / MANIFEST).exists()), {})


def _settings(spec: EnvSpec) -> dict[str, Any]:
    return {"arguments": spec.arguments, "action_names": spec.action_names}
