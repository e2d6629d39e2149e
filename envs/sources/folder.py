"""Finds the OpenEnv server in a folder, and runs it on loopback in a process of its own."""

import atexit
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from envs.core.errors import Unreachable
from envs.core.ports import free_port
from envs.core.secrets import without_secrets
from envs.core.seeds import derive
from envs.sources.servers.lease import scratch_folder
from envs.sources.servers.manifest import read_manifest
from envs.sources.transports.address import Address
from envs.user_code.launch import host_command

APP_FILES = ("server/app.py", "app.py", "server/main.py", "main.py", "server.py")
SRC_PACKAGES = ("src", "src/*", "src/*/*")
MAX_START_SECONDS = 120
MAX_STOP_SECONDS = 3
POLL_SECONDS = 0.05
LOG_TAIL_CHARS = 6000

_shared_servers: dict[tuple[Path, str | None], "FolderServer"] = {}


def find_app(folder: Path) -> str:
    """The server as `module:attribute`: the one that `openenv.yaml` names, else one in a usual place."""
    named = read_manifest(folder).get("app")
    if isinstance(named, str) and re.fullmatch(r"[\w.]+:\w+", named):
        module, attribute = named.split(":")
        file = module.replace(".", "/") + ".py"
        if not (folder / file).is_file():
            module = _module_in_src(folder, file) or module
        return f"{module}:{attribute}"
    for file in APP_FILES:
        if (folder / file).is_file():
            return f"{_module_name(Path(file))}:app"
    for file in APP_FILES:
        if found := _module_in_src(folder, file):
            return f"{found}:app"
    raise Unreachable(
        f"{folder} holds no server: none of {', '.join(APP_FILES)} is there or in a package under src/. "
        "Name it in openenv.yaml, as `app: module:attribute`."
    )


def _module_in_src(folder: Path, file: str) -> str | None:
    """The import name of the shallowest such file under `src/`."""
    for package in SRC_PACKAGES:
        paths = sorted(path.relative_to(folder) for path in folder.glob(f"{package}/{file}"))
        if len(paths) > 1:
            raise Unreachable(
                f"{folder} holds several servers: {', '.join(map(str, paths))}. "
                "Name one in openenv.yaml, as `app: module:attribute`."
            )
        if paths:
            src_is_package = (folder / "src" / "__init__.py").exists()
            return _module_name(paths[0] if src_is_package else paths[0].relative_to("src"))
    return None


def _module_name(path: Path) -> str:
    return ".".join(path.with_suffix("").parts)


def _default_python(folder: Path) -> str:
    own_python = folder / ".venv" / "bin" / "python"
    return str(own_python) if own_python.exists() else sys.executable


class FolderServer:
    """One process of a folder's server. It keeps its port when it is restarted."""

    def __init__(self, folder: Path, python: str | None) -> None:
        self.folder = folder
        self.python = python or _default_python(folder)
        self.port = free_port()
        self.address = Address(f"http://127.0.0.1:{self.port}")
        self.log_path = scratch_folder() / f"server-{derive(str(folder)):x}-{self.port}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    @classmethod
    def shared(cls, folder: Path, python: str | None) -> "FolderServer":
        """The copy that every connection of this process uses. Once started, it runs until the process ends."""
        key = (folder, python)
        if key not in _shared_servers:
            # `setdefault`, since two threads may get here at once.
            server = _shared_servers.setdefault(key, cls(folder, python))
            atexit.register(server.remove)
        return _shared_servers[key]

    def ensure(self) -> Address:
        """Starts the server unless it is running, so one that has crashed comes back."""
        with self._lock:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                self.process = self._spawn()
                self._wait_until_listening(self.process)
        return self.address

    def stop(self) -> None:
        with self._lock:
            if self.process is None:
                return
            self.process.terminate()
            try:
                self.process.communicate(timeout=MAX_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.process = None

    def remove(self) -> None:
        """Stops the server and deletes its log."""
        self.stop()
        self.log_path.unlink(missing_ok=True)

    def log(self) -> str:
        """The end of what the server has printed since it last started."""
        if not self.log_path.exists():
            return ""
        return self.log_path.read_text("utf-8", "replace")[-LOG_TAIL_CHARS:]

    def _spawn(self) -> "subprocess.Popen[bytes]":
        command = host_command(self.python, "serve_folder", find_app(self.folder), str(self.port))
        # Servers often seed from `hash(task)`, which must not change between copies or on a resume.
        variables = {"PYTHONHASHSEED": "0"} | without_secrets()
        try:
            with self.log_path.open("wb") as log:
                return subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=variables,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        except OSError as error:
            raise Unreachable(f"Cannot run {self.python}: {error.strerror}. Check `env.python`.") from error

    def _wait_until_listening(self, process: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + MAX_START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if self._is_listening():
                return
            time.sleep(POLL_SECONDS)
        self.stop()
        lines = self.log().strip().splitlines()
        last_line = lines[-1] if lines else "it printed nothing"
        raise Unreachable(
            f"The server in {self.folder} did not start: {last_line}. "
            "If it needs packages of its own, name their interpreter in `env.python`."
        )

    def _is_listening(self) -> bool:
        try:
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
        except OSError:
            return False
        return True
