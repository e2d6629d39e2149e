"""Runs a policy's Python in bubblewrap, on a copy of the episode's folder.

The code sees its folder, Python and the document libraries. It has no network, no environment variables and
no second process. The folder lives in memory between steps, so no path or link of the code's making is ever
opened outside.
"""

import base64
import contextlib
import importlib.util
import json
import os
import platform
import re
import shutil
import signal
import struct
import subprocess
import sys
import sysconfig
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from envs.core.errors import EnvlabError

OPT_IN = "ENVLAB_UNSANDBOXED_CODE"
SECONDS = 10
MEMORY_BYTES = 2**30
FOLDER_BYTES = 8 * 2**20
MAX_FILES = 32
OUTPUT_CHARS = 2000
LIBRARIES = ("openpyxl", "et_xmlfile", "defusedxml", "docx", "pptx", "xlsxwriter", "lxml", "PIL", "typing_extensions")
SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
SETTINGS = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1"}
# For each machine: its audit number, the number of `clone`, and the calls that are refused. Those are the other
# ways to start a process (fork, vfork, clone3), and to hold memory past the limit (memfd_create, shmget).
SYSTEM_CALLS = {"x86_64": (0xC000003E, 56, (57, 58, 435, 319, 29)), "aarch64": (0xC00000B7, 220, (435, 279, 194))}

Files = dict[str, bytes]
_cores = threading.Semaphore(os.cpu_count() or 1)  # So that the time limit measures the code, and not a queue.


@dataclass(frozen=True)
class Result:
    output: str
    files: Files
    failed: bool


def run(code: str, files: Files) -> Result:
    return _run(code, files, boxed=require())


def require() -> bool:
    """Whether there is a sandbox. Without one, code runs only if the operator has opted in."""
    if (obstacle := _obstacle()) and os.environ.get(OPT_IN) != "1":
        raise EnvlabError(
            f"office runs a model's code, and has no sandbox here: {obstacle}. Install bubblewrap, on Linux "
            f"with user namespaces. On a machine that you can afford to lose, set {OPT_IN}=1 to run without."
        )
    return not obstacle


@cache
def _obstacle() -> str | None:
    if not shutil.which("bwrap") or platform.machine() not in SYSTEM_CALLS:
        return "`bwrap` is not on PATH" if sys.platform == "linux" else "bubblewrap needs Linux"
    trial = _run("import lxml.etree", {}, boxed=True)
    return trial.output.splitlines()[0][:200] if trial.failed else None


def _run(code: str, files: Files, boxed: bool) -> Result:
    with contextlib.ExitStack() as stack:
        order, output, reply, rules = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(4))
        limits = {"RLIMIT_CPU": SECONDS, "RLIMIT_FSIZE": 2 * FOLDER_BYTES, "RLIMIT_NOFILE": 64, "RLIMIT_CORE": 0}
        content = {
            "code": code,
            "files": {name: base64.b64encode(data).decode() for name, data in files.items()},
            "limits": limits | ({"RLIMIT_AS": MEMORY_BYTES} if sys.platform == "linux" else {}),
            "libraries": ["/libraries"] if boxed else sorted({str(path.parent) for path in _libraries()}),
            "reply": reply.fileno(),
        }
        for file, data in ((order, json.dumps(content).encode()), (rules, _no_processes() if boxed else b"")):
            file.write(data)
            file.seek(0)
        python = [os.path.realpath(sys.executable), "-SPBu", "-c", Path(__file__).with_name("runner.py").read_text()]
        stack.enter_context(_cores)
        process = subprocess.Popen(
            [*_bubblewrap(rules.fileno()), *python] if boxed else python,
            stdin=order,
            stdout=output,
            stderr=output,
            pass_fds=(reply.fileno(), rules.fileno()),
            cwd="/" if boxed else stack.enter_context(tempfile.TemporaryDirectory()),
            env=SETTINGS,
            start_new_session=True,
        )
        try:
            status = process.wait(SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
        return _result(_printed(output), reply, files, timed_out=status in (-signal.SIGKILL, 128 + signal.SIGKILL))


def _printed(output: IO[bytes]) -> str:
    """The start and the end. An object's address would make two plays of one episode differ."""
    size, half = output.seek(0, os.SEEK_END), OUTPUT_CHARS // 2
    output.seek(0)
    data = output.read(size if size <= OUTPUT_CHARS else half)
    if size > OUTPUT_CHARS:
        output.seek(size - half)
        data += b"\n[output clipped]\n" + output.read(half)
    return re.sub(r" at 0x[0-9a-f]+", "", data.decode(errors="replace")).strip()


def _result(printed: str, reply: IO[bytes], before: Files, timed_out: bool) -> Result:
    reply.seek(0)
    try:
        answer = json.load(reply)
        files = {name: base64.b64decode(data) for name, data in sorted(answer["files"].items())}
        failed = bool(answer["failed"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        cause = f"ran for over {SECONDS} seconds" if timed_out else "did not run to its end"
        return Result(f"{printed}\nThe code {cause}. No file was changed.".strip(), before, True)
    named = all(re.fullmatch(r"\w[\w .()-]{0,80}", name) for name in files)
    if not named or len(files) > MAX_FILES or sum(map(len, files.values())) > FOLDER_BYTES:
        rule = f"The folder takes {MAX_FILES} plainly named files, of {FOLDER_BYTES // 2**20} MB in all."
        return Result(f"{printed}\n{rule} No file was changed.".strip(), before, True)
    return Result(printed, files, failed)


@cache
def _libraries() -> list[Path]:
    origins = [Path(spec.origin) for name in LIBRARIES if (spec := importlib.util.find_spec(name)) and spec.origin]
    paths = [origin.parent if origin.name == "__init__.py" else origin for origin in origins]
    return [*paths, *{bundled for path in paths for bundled in path.parent.glob("[Pp]illow.libs")}]


def _bubblewrap(rules: int) -> list[str]:
    standard = Path(sysconfig.get_path("stdlib", vars={"installed_base": sys.base_prefix}))
    readable = [*SYSTEM, os.path.realpath(sys.executable), str(Path(sys.base_prefix) / "lib"), str(standard)]
    installed = [standard / "site-packages", Path("/usr/lib/python3/dist-packages")]
    options = [
        ["--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "office"],
        ["--uid", "1000", "--gid", "1000", "--seccomp", str(rules)],
        *(["--ro-bind-try", path, path] for path in readable),
        *(["--tmpfs", str(path), "--remount-ro", str(path)] for path in installed if path.is_dir()),
        *(["--ro-bind", str(path), f"/libraries/{path.name}"] for path in _libraries()),
        *(["--dev-bind", device, device] for device in ("/dev/null", "/dev/urandom")),
        *(["--size", str(FOLDER_BYTES), "--tmpfs", folder] for folder in ("/folder", "/tmp")),
        ["--remount-ro", "/", "--chdir", "/folder"],
    ]
    return [shutil.which("bwrap") or "bwrap", *(word for option in options for word in option)]


def _no_processes() -> bytes:
    """A seccomp program that allows threads and no processes. A limit on processes would not bind root."""
    machine, clone, refused = SYSTEM_CALLS[platform.machine()]
    load, if_equal, if_above, if_set, answer = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x00050000 | 38)  # ENOSYS
    program = [
        *[(load, 0, 0, 4), (if_equal, 1, 0, machine), refuse],
        *[(load, 0, 0, 0), (if_above, 0, 1, 0x40000000), refuse],  # The x32 numbers of the same calls.
        *(line for number in refused for line in [(if_equal, 0, 1, number), refuse]),
        *[(if_equal, 0, 3, clone), (load, 0, 0, 16), (if_set, 1, 0, 0x10000), refuse],  # CLONE_THREAD
        allow,
    ]
    return b"".join(struct.pack("HBBI", *line) for line in program)
