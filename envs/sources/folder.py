"""Starts and stops the OpenEnv server in a folder, on loopback."""

import atexit
import os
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
from envs.sources.address import Address
from envs.sources.lease import scratch_folder
from envs.sources.manifest import folder_manifest

APP_FILES = ("server/app.py", "app.py", "server/main.py", "main.py", "server.py")
PACKAGE_DEPTHS = ("src", "src/*", "src/*/*")
START_SECONDS = 120
_shared: dict[tuple[Path, str | None], "FolderServer"] = {}


def find_app(folder: Path) -> str:
    """The server as `module:attribute`: the one that `openenv.yaml` names, else one in a usual place."""
    named = folder_manifest(folder).get("app")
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
    for depth in PACKAGE_DEPTHS:
        paths = sorted(path.relative_to(folder) for path in folder.glob(f"{depth}/{file}"))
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


def interpreter(name: str) -> str:
    """A path is made absolute, but not resolved: a venv's Python is a link, and must stay one."""
    return str(Path(name).expanduser().absolute()) if os.sep in name else name


class FolderServer:
    def __init__(self, folder: Path, python: str | None) -> None:
        own = folder / ".venv" / "bin" / "python"
        self.folder, self.python = folder, python or (str(own) if own.exists() else sys.executable)
        self.port = free_port()
        self.address = Address(f"http://127.0.0.1:{self.port}")
        self.log_path = scratch_folder() / f"server-{derive(str(folder)):x}-{self.port}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    @classmethod
    def shared(cls, folder: Path, python: str | None) -> "FolderServer":
        """The copy that Check and Play of this process use. It runs until the process ends."""
        if (folder, python) not in _shared:
            atexit.register(_shared.setdefault((folder, python), cls(folder, python)).remove)
        return _shared[folder, python]

    def ensure(self) -> Address:
        """Starts the server unless it is running; so one that has crashed comes back."""
        with self._lock:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                self.process = self._spawn()
                self._await(self.process)
        return self.address

    def stop(self) -> None:
        with self._lock:
            if self.process is not None:
                self.process.terminate()
                try:
                    self.process.communicate(timeout=3)
                except subprocess.TimeoutExpired:
                    self.process.kill()
                    self.process.wait()
                self.process = None

    def remove(self) -> None:
        self.stop()
        self.log_path.unlink(missing_ok=True)

    def log(self, chars: int = 6000) -> str:
        return self.log_path.read_text("utf-8", "replace")[-chars:] if self.log_path.exists() else ""

    def _spawn(self) -> "subprocess.Popen[bytes]":
        starter = Path(__file__).with_name("folder_main.py").read_text("utf-8")
        try:
            with self.log_path.open("wb") as log:
                return subprocess.Popen(
                    [interpreter(self.python), "-B", "-u", "-c", starter, find_app(self.folder), str(self.port)],
                    cwd=self.folder,
                    # Servers often seed from `hash(task)`, which must not change between copies or on a resume.
                    env={"PYTHONHASHSEED": "0"} | without_secrets(),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        except OSError as error:
            raise Unreachable(f"Cannot run {self.python}: {error.strerror}. Check `env.python`.") from error

    def _await(self, process: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            try:
                return socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
            except OSError:
                time.sleep(0.05)
        self.stop()
        last = (self.log().strip().splitlines() or ["it printed nothing"])[-1]
        raise Unreachable(
            f"The server in {self.folder} did not start: {last}. "
            "If it needs packages of its own, name their interpreter in `env.python`."
        )
