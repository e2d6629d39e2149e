"""Runs an app on loopback in a thread, and can take it away and bring it back on the same port."""

import os
import threading
import time
from pathlib import Path

import uvicorn

from envs.core.ports import free_port


def until(condition, seconds=120, pause=0.2):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(pause)
    return result


class Running:
    def __init__(self, app, **options):
        self.app = app
        self.options = options  # for `uvicorn.Config`
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self, app=None):
        self.app = app or self.app
        config = uvicorn.Config(
            self.app, port=self.port, log_level="critical", timeout_graceful_shutdown=0.1, **self.options
        )
        self.server = uvicorn.Server(config)
        self.thread = threading.Thread(target=self.server.run, daemon=True)
        self.thread.start()
        until(lambda: self.server.started, 20, pause=0.01)

    def stop(self):
        self.server.should_exit = True
        self.thread.join(10)


def has_logged(step):
    """Whether any run has reached the step. Cheap enough for a server to ask at each message."""
    return any(f"Step {step}/" in log.read_text() for log in Path(os.environ["ENVLAB_HOME"]).glob("*/worker.log"))
