"""The script that a worker process starts with: `python -P worker_main.py RUN_FOLDER`.

It prepares the interpreter before anything else is imported, so it imports no part of envlab at the top.
"""

import gc
import sys
from pathlib import Path

OPENENV_WEB_INTERFACE = "openenv.core.env_server.web_interface"


def skip_openenv_web_interface() -> None:
    """Patches OpenEnv so that importing it does not import Gradio, which takes seconds and serves no worker.

    OpenEnv does without its web interface if that module is not found, and `None` in `sys.modules` makes it so.
    `tests/training/test_worker.py` fails when OpenEnv changes this.
    """
    sys.modules[OPENENV_WEB_INTERFACE] = None  # type: ignore[assignment]


def main(folder: str) -> None:
    # Together with -P, this keeps a `training` or `envs` in the user's own folder from shadowing envlab's.
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    skip_openenv_web_interface()

    gc.disable()  # Imports make many objects and little garbage.
    from training.pipeline import processes, worker

    gc.set_threshold(*processes.GC_THRESHOLD)
    gc.enable()
    worker.main(folder)


if __name__ == "__main__":
    main(sys.argv[1])
