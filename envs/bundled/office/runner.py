"""The program inside the sandbox. It writes the episode's files, sets the limits, runs the code, and replies.

It reads a JSON request from standard input, and writes a JSON reply to the descriptor that the request names.
Nothing here is trusted: the policy's code could forge the reply, but that gains it only files of its own choice.
"""

import base64
import json
import os
import resource
import sys
import traceback
from pathlib import Path

CODE_NAME = "<code>"


def main() -> None:
    request = json.load(sys.stdin)
    sys.path += request["libraries"]
    for name, data in request["files"].items():
        Path(name).write_bytes(base64.b64decode(data))
    for name, limit in request["limits"].items():
        resource.setrlimit(getattr(resource, name), (limit, limit))

    folder = Path.cwd()  # The code may change the working directory.
    succeeded = run_code(request["code"])

    paths = [path for path in folder.iterdir() if path.is_file() and not path.is_symlink()]
    files = {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}
    with os.fdopen(request["reply_descriptor"], "w") as reply:
        json.dump({"files": files, "failed": not succeeded}, reply)
    os._exit(0)  # This also ends any threads that the code left running.


def run_code(code: str) -> bool:
    """Runs the code and returns whether it succeeded. An error is printed as one line, to keep the prompt short."""
    try:
        exec(compile(code, CODE_NAME, "exec"), {"__name__": "__main__"})
    except SystemExit as exit_request:
        return not exit_request.code
    except BaseException as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == CODE_NAME]
        where = f"Line {lines[-1]}: " if lines else ""
        print(f"{where}{type(error).__name__}: {error}", file=sys.__stderr__)
        return False
    return True


if __name__ == "__main__":
    main()
