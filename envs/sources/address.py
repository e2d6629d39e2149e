"""What the user pasted, as a bundled name, a folder, a Space or a server's URL."""

import difflib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from envs import bundled
from envs.core.errors import Asleep, EnvlabError, Unreachable
from envs.core.ports import LOOPBACK
from envs.core.spec import TABLE_ENDINGS

SPACE_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/spaces/([\w.-]+/[\w.-]+)(?:[/?#].*)?")
SPACE_ID = re.compile(r"[\w-]+/[\w.-]+")
PAGES = re.compile(r"/(web(/.*)?|docs|redoc|ws|mcp|health|schema|metadata|reset|step|state|openapi\.json)$")
STOPPED_STAGES = ("PAUSED", "RUNTIME_ERROR", "BUILD_ERROR", "CONFIG_ERROR", "NO_APP_FILE")
DATA_ENDINGS = (*TABLE_ENDINGS, ".txt", ".xlsx", ".xls")
CODE_ENDINGS = (".py", ".ipynb")
FILE_ENDINGS = (*DATA_ENDINGS, *CODE_ENDINGS, ".toml", ".yaml", ".yml")


@dataclass(frozen=True)
class Source:
    kind: Literal["bundled", "folder", "space", "url"]
    name: str  # the one spelling that a run stores


@dataclass(frozen=True)
class Address:
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.url).hostname in LOOPBACK

    @property
    def is_space(self) -> bool:
        return bool(self.headers) or (urlsplit(self.url).hostname or "").endswith(".hf.space")


def read_source(text: str) -> Source:
    """Makes no request."""
    if text.strip() in bundled.NAMES:
        return Source("bundled", text.strip())
    text = text.strip().strip("<>\"'")
    folder = os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if page := SPACE_PAGE.fullmatch(text):
        return Source("space", page[1])
    if text and os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        return Source("folder", str(Path(folder).resolve()))
    _refuse_file(text)
    if text.startswith(("/", ".", "~")):
        raise EnvlabError(f"There is no folder {text}. Give the folder that holds the server.")
    host = text.partition("/")[0]
    if "://" in text or "." in host or ":" in host or host == "localhost":
        return Source("url", _url(text))
    if SPACE_ID.fullmatch(text.rstrip("/")):
        return Source("space", text.rstrip("/"))
    nearest = difflib.get_close_matches(text, bundled.NAMES, 1)
    raise EnvlabError(
        f"`{text}` is not an environment. {f'Did you mean `{nearest[0]}`? ' if nearest else ''}"
        f"Give a bundled name ({', '.join(bundled.NAMES)}), a URL, a Space as owner/name, or a folder."
    )


def _refuse_file(text: str) -> None:
    """Raises if the text names a file, existing or not. `qa.csv` would otherwise be looked up as a host."""
    path = re.sub(r"(?<=\.py):\w+$", "", text)
    name = path.lower()
    exists = os.path.isfile(os.path.expanduser(path))  # noqa: PTH111, PTH113 - as in read_source
    is_address = "://" in text or PAGES.search(text)
    if not exists and (is_address or not name.endswith(FILE_ENDINGS)):
        return
    if name.endswith(DATA_ENDINGS):
        advice = "Name an environment, and give a table as its `env.tasks`, or as a bundled one's `env.data`."
    elif name.endswith(CODE_ENDINGS):
        advice = "Give the folder that holds the server, or start the server and give its URL."
    elif name.endswith(".toml"):
        advice = "Give the environment that its `env.source` names, or the folder that holds the server."
    else:
        advice = "Give the folder that holds the server, a bundled name, a URL, or a Space as owner/name."
    if exists:
        raise EnvlabError(f"{path} is a file, not an environment. {advice}")
    raise EnvlabError(f"There is no file {path}, and a file is not an environment. {advice}")


def _url(text: str) -> str:
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname, parts.port
        if parts.username or parts.password:
            raise EnvlabError("The address holds a password, which would be stored with the run. Leave it out.")
        if not host or re.search(r"\s", text) or not host.encode("idna"):
            raise ValueError("it names no host")
    except ValueError as error:
        raise EnvlabError(f"`{text}` is not a valid address: {error}.") from None
    plain = host in LOOPBACK or port not in (None, 443) or host.replace(".", "").isdigit()
    scheme = {"": "http" if plain else "https", "ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
    if scheme not in ("http", "https"):
        raise EnvlabError(f"`{text}` is not a web address. It should start with http, https, ws or wss.")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    place = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    return f"{scheme}://{place}{PAGES.sub('', parts.path.rstrip('/'))}"


def space_address(space: str) -> Address:
    """The token goes only to a private Space, at the host that the Hub names for it."""
    from huggingface_hub import HfApi, get_token
    from huggingface_hub.errors import HfHubHTTPError

    try:
        info = HfApi(endpoint=os.environ.get("HF_ENDPOINT")).space_info(space, timeout=15)
    except HfHubHTTPError as error:
        if error.response.status_code >= 500:
            raise Asleep(f"The Hub does not answer for the Space {space}. Try again shortly.") from error
        raise Unreachable(
            f"There is no folder {space}, and the Space of that name is private or does not exist. "
            "For a private one, set HF_TOKEN to a token that can read it."
        ) from error
    except Exception as error:
        raise Unreachable(f"Cannot look up the Space {space}: {error}. Check the name and the network.") from error
    stage = str(getattr(info.runtime, "stage", "")).rpartition(".")[2]
    if stage in STOPPED_STAGES or not info.host:
        state = stage.lower().replace("_", " ") or "no server"
        raise Unreachable(f"The Space {space} is not running ({state}). Its owner must restart it.")
    token = get_token() if info.private else None
    return Address(info.host.rstrip("/"), {"Authorization": f"Bearer {token}"} if token else {})
