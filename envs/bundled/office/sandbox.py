"""Runs a policy's Python in a sandbox, on a copy of the episode's folder.

The code sees its folder, Python and the document libraries. It has no network, none of this process's environment
variables, and no second process. Between turns the folder lives in memory, so no path or link that the code made is
ever opened outside.

`bubblewrap` and `seccomp` set up the isolation, and `runner` is the program that runs inside.
"""

import base64
import contextlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from envs.bundled.office import bubblewrap, seccomp
from envs.core.errors import EnvlabError

OPT_IN_VARIABLE = "ENVLAB_UNSANDBOXED_CODE"
MAX_SECONDS = 10
MAX_MEMORY_BYTES = 2**30
MAX_FOLDER_BYTES = 8 * 2**20
MAX_FILES = 32
MAX_OPEN_FILES = 64
MAX_OUTPUT_BYTES = 2000
PLAIN_FILE_NAME = re.compile(r"\w[\w .()-]{0,80}")
OBJECT_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

# No site packages, no working directory on the import path, no bytecode files, and no buffering.
PYTHON_FLAGS = "-SPBu"
# The same output on every run, and no address space reserved for each thread, which would count against the limit.
VARIABLES = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1"}

Files = dict[str, bytes]
_free_cores = threading.Semaphore(os.cpu_count() or 1)  # so that the time limit measures the code, and not a queue


@dataclass(frozen=True)
class Result:
    """What the code printed, and the folder as it left it."""

    output: str
    files: Files
    failed: bool


def run(code: str, files: Files) -> Result:
    """Runs the code in a folder that holds these files."""
    require()
    return _run(code, files, sandboxed=not _obstacle())


def require() -> None:
    """Raises unless this machine has a sandbox, or its operator has opted in to running code without one."""
    obstacle = _obstacle()
    if obstacle and os.environ.get(OPT_IN_VARIABLE) != "1":
        raise EnvlabError(
            f"office runs a model's code, and has no sandbox here: {obstacle}. Install bubblewrap, on Linux "
            f"with user namespaces. On a machine that you can afford to lose, set {OPT_IN_VARIABLE}=1 to run without."
        )


@cache
def _obstacle() -> str | None:
    """Why there is no sandbox on this machine, or None if a trial run in one works."""
    if not shutil.which("bwrap") or platform.machine() not in seccomp.ARCHITECTURES:
        return "`bwrap` is not on PATH" if sys.platform == "linux" else "bubblewrap needs Linux"
    trial = _run("import lxml.etree", {}, sandboxed=True)
    return trial.output.splitlines()[0][:200] if trial.failed else None


def _run(code: str, files: Files, sandboxed: bool) -> Result:
    """Starts `runner` and waits for it. It talks through files, since pipes could fill up and block."""
    with contextlib.ExitStack() as stack:

        def temporary_file(content: bytes = b"") -> IO[bytes]:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(content)
            file.seek(0)
            return file

        output = temporary_file()
        reply = temporary_file()
        request = temporary_file(_request(code, files, reply.fileno(), sandboxed))
        runner_source = Path(__file__).with_name("runner.py").read_text("utf-8")
        command = [os.path.realpath(sys.executable), PYTHON_FLAGS, "-c", runner_source]
        descriptors = [reply.fileno()]
        if sandboxed:
            seccomp_filter = temporary_file(seccomp.no_processes_filter())
            descriptors.append(seccomp_filter.fileno())
            command = bubblewrap.command(seccomp_filter.fileno(), MAX_FOLDER_BYTES) + command
            working_directory = "/"
        else:
            working_directory = stack.enter_context(tempfile.TemporaryDirectory())

        with _free_cores:
            process = subprocess.Popen(
                command,
                stdin=request,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                cwd=working_directory,
                env=VARIABLES,
                start_new_session=True,
            )
            timed_out = _wait_or_kill(process)
        return _read_reply(reply, _read_output(output), files, timed_out)


def _request(code: str, files: Files, reply_descriptor: int, sandboxed: bool) -> bytes:
    """What `runner` reads from its standard input."""
    limits = {
        "RLIMIT_CPU": MAX_SECONDS,
        "RLIMIT_FSIZE": 2 * MAX_FOLDER_BYTES,  # The reply holds the whole folder, in base64.
        "RLIMIT_NOFILE": MAX_OPEN_FILES,
        "RLIMIT_CORE": 0,
    }
    if sys.platform == "linux":
        limits["RLIMIT_AS"] = MAX_MEMORY_BYTES
    if sandboxed:
        libraries = [bubblewrap.LIBRARY_FOLDER]
    else:
        libraries = sorted({str(path.parent) for path in bubblewrap.library_paths()})
    request = {
        "code": code,
        "files": {name: base64.b64encode(data).decode() for name, data in files.items()},
        "limits": limits,
        "libraries": libraries,
        "reply_descriptor": reply_descriptor,
    }
    return json.dumps(request).encode()


def _wait_or_kill(process: subprocess.Popen[bytes]) -> bool:
    """Waits for the process to end, and returns whether it was killed for running out of time."""
    try:
        status = process.wait(MAX_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
    # The kernel kills it too, at RLIMIT_CPU. bubblewrap reports that as a shell would.
    return status in (-signal.SIGKILL, 128 + signal.SIGKILL)


def _read_output(output: IO[bytes]) -> str:
    """What the code printed, or only its start and end if that is too long."""
    size = output.seek(0, os.SEEK_END)
    output.seek(0)
    if size <= MAX_OUTPUT_BYTES:
        data = output.read(size)
    else:
        half = MAX_OUTPUT_BYTES // 2
        start = output.read(half)
        output.seek(size - half)
        data = start + b"\n[output clipped]\n" + output.read(half)
    # An object's address would make two plays of one episode differ.
    return OBJECT_ADDRESS.sub("", data.decode(errors="replace")).strip()


def _read_reply(reply: IO[bytes], output: str, files_before: Files, timed_out: bool) -> Result:
    """The result that the runner reports. The code may have forged it, so it is checked like any other input."""

    def failure(reason: str) -> Result:
        return Result(f"{output}\n{reason} No file was changed.".strip(), files_before, failed=True)

    reply.seek(0)
    try:
        content = json.load(reply)
        files = {name: base64.b64decode(data) for name, data in sorted(content["files"].items())}
        failed = bool(content["failed"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        if timed_out:
            return failure(f"The code ran for over {MAX_SECONDS} seconds.")
        return failure("The code did not run to its end.")

    has_plain_names = all(map(PLAIN_FILE_NAME.fullmatch, files))
    if not has_plain_names or len(files) > MAX_FILES or sum(map(len, files.values())) > MAX_FOLDER_BYTES:
        return failure(f"The folder takes {MAX_FILES} plainly named files, of {MAX_FOLDER_BYTES // 2**20} MB in all.")
    return Result(output, files, failed)
