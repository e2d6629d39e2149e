"""The command that starts a program of `host/` under the user's interpreter."""

import os
import sys
from pathlib import Path

HOST = Path(__file__).with_name("host")
# It loads `host/` under a name of its own, and takes the current folder off the path, where `-c` has put it.
BOOTSTRAP = """\
import importlib, importlib.util, sys
if sys.path[:1] == [""]:
    del sys.path[0]
spec = importlib.util.spec_from_file_location("envlab_host", sys.argv.pop(1))
sys.modules["envlab_host"] = importlib.util.module_from_spec(spec)
importlib.import_module("envlab_host." + sys.argv.pop(1)).main()
"""


def interpreter(name: str) -> str:
    """`env.python` in a form that works from any folder.

    A path is made absolute, but not resolved: a venv's Python is a link, and must stay one.
    """
    return str(Path(name).expanduser().absolute()) if os.sep in name else name


def host_command(python: str | None, program: str, *arguments: str) -> list[str]:
    package = str(HOST / "__init__.py")
    return [interpreter(python or sys.executable), "-B", "-u", "-c", BOOTSTRAP, package, program, *arguments]
