"""The dashboard in a process of its own, and a client that calls its handlers without the page."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx

from envs.core.ports import free_port
from tests.servers.running import until


class Dashboard:
    def __init__(self, home, variables=None, folder=Path(__file__).parents[2], prefix=()):
        self.port, self.log_path, self.folder = free_port(), home.with_name(f"{home.name}.log"), folder
        self.url = f"http://127.0.0.1:{self.port}/"
        own = {"ENVLAB_HOME": str(home), "GRADIO_SERVER_PORT": str(self.port), "GRADIO_SERVER_NAME": "127.0.0.1"}
        self.prefix = prefix  # a command that runs the dashboard's own
        self.variables = os.environ | own | (variables or {})

    def __enter__(self):
        with self.log_path.open("a") as log:
            command = [*self.prefix, sys.executable, "app.py"]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.variables, stdout=log, stderr=log)
        try:
            until(self._answers)
        except BaseException:
            self.process.kill()
            raise
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            return httpx.get(self.url).is_success
        except httpx.HTTPError:
            return False

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        log = self.log_path.read_text()
        # A Space's image adds the package with which Gradio reloads. Without it, only that thread ends.
        assert log.count("Traceback") == log.count("required to run hot-reloading"), log[-3000:]


class Caller:
    """One browser's session, without the page. `env`, `edits` and the other keywords are the page's state."""

    def __init__(self, url, **options):
        self.client, self.session = httpx.Client(base_url=url, timeout=120, **options), uuid.uuid4().hex
        config = self.client.get("config").json()
        self.components = {each["id"]: each["props"] for each in config["components"]}
        self.handlers = {each["api_name"]: each for each in config["dependencies"] if each["backend_fn"]}
        self.call("arrive")

    def _state(self, edits=None, **address):
        return {"address": address, "edits": edits or {}, "session": self.session}

    def call(self, name, values=None, event=None, **state):
        """The last outputs of a Gradio handler, as JSON text. `values` are its inputs by label or by position."""
        handler = self.handlers[name]
        values = {"page-state": json.dumps(self._state(**state))} | (values or {})
        inputs = [self.components[number] for number in handler["inputs"]]
        data = [
            values.get(props.get("label") or props.get("elem_id") or place, props.get("value"))
            for place, props in enumerate(inputs)
        ]
        body = {"data": data, "fn_index": handler["id"], "session_hash": self.session, "event_data": event}
        self.client.post("gradio_api/queue/join", json=body).raise_for_status()
        with self.client.stream("GET", "gradio_api/queue/data", params={"session_hash": self.session}) as stream:
            messages = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
            return json.dumps(next(each for each in messages if each["msg"] == "process_completed")["output"])

    def views(self, **state):
        """The HTML of each view of a tab."""
        answer = self.client.post("envlab/views", json={"state": self._state(**state)}).raise_for_status().json()
        return {name: view["html"] for name, view in answer["views"].items()}

    def act(self, action, fields=None, **state):
        message = {"state": self._state(**state), "action": action, "fields": fields or {}}
        return self.client.post("envlab/act", json=message).raise_for_status().json()

    def leave(self):
        with self.client.stream("GET", f"gradio_api/heartbeat/{self.session}") as stream:
            next(stream.iter_lines())
