"""A Hugging Face Space, given as owner/name or by its page on the Hub."""

import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from envs.core.errors import Asleep, Unreachable
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.sources.connectors.base import Connector
from envs.sources.connectors.spelling import named_file, unquoted
from envs.sources.connectors.table import HUB_PREFIX, TableConnector
from envs.sources.options import ConnectOptions
from envs.sources.servers.connection import Server, connect_server
from envs.sources.servers.manifest import MANIFEST, read_manifest
from envs.sources.transports.address import Address

if TYPE_CHECKING:
    from huggingface_hub import HfApi

SPACE_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/spaces/([\w.-]+/[\w.-]+)(?:[/?#].*)?")
SPACE_ID = re.compile(r"(?!localhost/)[\w-]+/[\w.-]+")
STOPPED_STAGES = ("PAUSED", "RUNTIME_ERROR", "BUILD_ERROR", "CONFIG_ERROR", "NO_APP_FILE")
LOOKUP_SECONDS = 15
MANIFEST_SECONDS = 5


class _NoSuchSpace(Unreachable):
    """The Hub knows no such Space, or hides it."""


class SpaceConnector(Connector):
    kind = "space"
    description = "a Space as owner/name"

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        text = unquoted(text)
        page = SPACE_PAGE.fullmatch(text)
        if page:
            return cls(page[1])
        space_id = text.rstrip("/")
        if SPACE_ID.fullmatch(space_id) and not named_file(text):
            return cls(space_id)
        return None

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        try:
            address = self._address()
        except _NoSuchSpace:
            if not self._is_dataset():
                raise
            return TableConnector(HUB_PREFIX + self.name).open(spec, options)
        server = Server(address, may_sleep=True, read_manifest=self._manifest)
        return connect_server(server, spec, options)

    def _address(self) -> Address:
        """Asks the Hub for the Space's host. The user's token goes there only if the Space is private."""
        from huggingface_hub import get_token
        from huggingface_hub.errors import HfHubHTTPError

        space = self.name
        try:
            info = _hub().space_info(space, timeout=LOOKUP_SECONDS)
        except HfHubHTTPError as error:
            if error.response.status_code >= 500:
                raise Asleep(f"The Hub does not answer for the Space {space}. Try again shortly.") from error
            raise _NoSuchSpace(
                f"There is no folder {space}, and the Space or dataset of that name is private or does not exist. "
                "For a private one, set HF_TOKEN to a token that can read it."
            ) from error
        except Exception as error:
            raise Unreachable(f"Cannot look up the Space {space}: {error}. Check the name and the network.") from error

        # The stage is a string or a member of an enum, which prints as `SpaceStage.PAUSED`.
        stage = str(getattr(info.runtime, "stage", "")).rpartition(".")[2]
        if stage in STOPPED_STAGES or not info.host:
            state = stage.lower().replace("_", " ") or "no server"
            raise Unreachable(f"The Space {space} is not running ({state}). Its owner must restart it.")
        token = get_token() if info.private else None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return Address(info.host.rstrip("/"), headers)

    def _is_dataset(self) -> bool:
        """A dataset's id is spelt like a Space's."""
        try:
            return bool(_hub().list_repo_files(self.name, repo_type="dataset"))
        except Exception:  # The client's errors have no common base class.
            return False

    def _manifest(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            try:
                _hub().hf_hub_download(
                    self.name, MANIFEST, repo_type="space", local_dir=folder, etag_timeout=MANIFEST_SECONDS
                )
            except Exception:  # The client's errors have no common base class, and the file is optional.
                return {}
            return read_manifest(Path(folder))


def _hub() -> "HfApi":
    # Imported here, since every command reads an ENV and few need the Hub.
    from huggingface_hub import HfApi

    return HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
