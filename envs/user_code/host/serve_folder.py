"""The program that serves a folder's app. Its arguments are `module:attribute` and a port."""

import importlib
import os
import sys
import threading
from pathlib import Path
from types import ModuleType

from .imports import add_folders


def exit_with_parent() -> None:
    """Ends this process when its standard input closes, as it does when envlab ends in any way."""
    pipe = os.dup(0)

    def wait_for_close() -> None:
        os.read(pipe, 1)
        os._exit(0)

    threading.Thread(target=wait_for_close, daemon=True).start()
    # The server's own code must not read from the pipe.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def extend_import_path(folder: Path, module: str) -> None:
    """Servers are written to be imported from inside their folder, from `src/`, or as a package from above."""
    sys.path.insert(0, str(folder / "src"))
    sys.path.insert(0, str(folder))
    add_folders([str(folder), str(folder / "src"), str(folder.parent)])
    for ancestor in (folder.parent, folder.parent.parent):
        if ancestor.name == "src":
            add_folders([str(folder), str(ancestor), str(ancestor.parent)])
    if module.startswith(f"{folder.parent.name}.{folder.name}."):
        add_folders([str(folder.parent.parent)])


def import_server(folder: Path, module: str) -> ModuleType:
    """Imports the module as it is named, or else as part of a package that is named after the folder."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # Python names the module in every ImportError of its own but one: a relative import that has no parent.
        may_need_parent = error.name is None
        can_be_package = "." not in folder.name
        if not (may_need_parent and can_be_package):
            raise
    return importlib.import_module(f"{folder.name}.{module}")


def main() -> None:
    exit_with_parent()
    module, attribute = sys.argv[1].split(":")
    port = int(sys.argv[2])
    folder = Path.cwd()
    extend_import_path(folder, module)
    app = getattr(import_server(folder, module), attribute)
    importlib.import_module("uvicorn").run(app, host="127.0.0.1", port=port, access_log=False)
