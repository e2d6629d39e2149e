"""The program inside the sandbox: unpacks the folder, sets its limits, runs the code, and packs the folder.

It trusts nothing and is trusted with nothing: the code can forge its reply, and gains only files of its choice.
"""

import base64
import json
import os
import resource
import sys
import traceback
from pathlib import Path


def main() -> None:
    order = json.load(sys.stdin)
    sys.path += order["libraries"]
    for name, data in order["files"].items():
        Path(name).write_bytes(base64.b64decode(data))
    for name, most in order["limits"].items():
        resource.setrlimit(getattr(resource, name), (most, most))
    folder, failed = Path.cwd(), False
    try:
        exec(compile(order["code"], "<code>", "exec"), {"__name__": "__main__"})
    except SystemExit as ending:
        failed = bool(ending.code)
    except BaseException as error:
        failed = True
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<code>"]
        where = f"Line {lines[-1]}: " if lines else ""
        print(f"{where}{type(error).__name__}: {error}", file=sys.__stderr__)
    paths = [path for path in folder.iterdir() if path.is_file() and not path.is_symlink()]
    files = {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}
    with os.fdopen(order["reply"], "w") as reply:
        json.dump({"files": files, "failed": failed}, reply)
    os._exit(0)  # Threads that the code left behind end here.


if __name__ == "__main__":
    main()
