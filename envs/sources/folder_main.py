"""Serves a folder's app. Its text runs under the folder's own interpreter, so it imports nothing of envlab."""

import importlib
import os
import sys
import threading
from pathlib import Path
from typing import Any


def exit_with_parent(pipe: int) -> None:
    """The pipe closes when envlab ends, however it ends."""
    os.read(pipe, 1)
    os._exit(0)


def load(folder: Path, module: str) -> Any:
    """Servers are written to be imported from inside their folder, from `src/`, or as a package from above."""
    sys.path.insert(0, str(folder / "src"))
    sys.path.insert(0, str(folder))
    sys.path.append(str(folder.parent))
    for above in (folder.parent, folder.parent.parent):
        if above.name == "src":
            sys.path += [str(above), str(above.parent)]
    if module.startswith(f"{folder.parent.name}.{folder.name}."):
        sys.path.insert(0, str(folder.parent.parent))
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if "relative import" not in str(error):
            raise
    return importlib.import_module(f"{folder.name}.{module}")


if __name__ == "__main__":
    threading.Thread(target=exit_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    module_name, attribute = sys.argv[1].split(":")
    app = getattr(load(Path.cwd(), module_name), attribute)
    importlib.import_module("uvicorn").run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False)
