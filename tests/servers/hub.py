"""A stand-in for the Hub, with the routes that huggingface_hub's client calls. A job's command really runs."""

import base64
import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

TOKEN = "hf_standin"
OWNER = {"id": "1", "name": "ada", "type": "user"}
HARDWARE = [
    {
        "name": name,
        "prettyName": name,
        "cpu": "2",
        "ram": "16 GB",
        "unitCostMicroUSD": 1,
        "unitCostUSD": cost,
        "unitLabel": "minute",
    }
    for name, cost in (("cpu-upgrade", 0.0005), ("a10g-large", 0.025))
]


def digest(data):
    return hashlib.sha1(data).hexdigest()


def missing(code):
    return JSONResponse({"error": code}, 404, {"X-Error-Code": code})


class Hub:
    def __init__(self):
        self.repos, self.created, self.settings, self.jobs, self.processes = {}, {}, {}, [], []
        self.refuses_commits = False
        self.app = FastAPI()
        self._add_repositories(self.app)
        self._add_jobs(self.app)

    def serve(self, serve, monkeypatch, folder):
        self.url, self.folder = serve(self.app).url, folder
        self.variables = {"HF_ENDPOINT": self.url, "HF_HUB_DISABLE_XET": "1", "HF_HUB_CACHE": str(folder / "hub")}
        for name, value in (self.variables | {"HF_TOKEN": TOKEN}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder / "hub"))
        return self

    def close(self):
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _add_repositories(self, app):
        def revision(files):
            return digest(repr({path: digest(data) for path, data in files.items()}).encode())

        app.get("/api/whoami-v2")(lambda: OWNER | {"auth": {"accessToken": {"role": "write"}}})
        app.post("/api/validate-yaml")(lambda: {})

        @app.post("/api/repos/create")
        def create(body: dict, request: Request):
            if request.headers.get("authorization") != f"Bearer {TOKEN}":
                return JSONResponse({"error": "Invalid credentials"}, 401)
            kind, name = f"{body.get('type', 'model')}s", f"{body['organization']}/{body['name']}"
            status = 409 if (kind, name) in self.repos else 200
            self.repos.setdefault((kind, name), {})
            self.created.setdefault((kind, name), body if status == 200 else {})
            return JSONResponse({"url": f"{self.url}/{kind}/{name}".replace("/models/", "/")}, status)

        @app.get("/api/spaces/{owner}/{name}/variables")
        def variables(owner: str, name: str):
            return {
                key: {"value": value} for key, value in self.settings.get((f"{owner}/{name}", "variables"), {}).items()
            }

        @app.post("/api/spaces/{owner}/{name}/{what}")
        def configure(owner: str, name: str, what: str, body: dict):
            self.settings.setdefault((f"{owner}/{name}", what), {})[body["key"]] = body["value"]
            return {}

        @app.post("/api/{kind}/{owner}/{name}/preupload/main")
        def preupload(body: dict):
            return {
                "files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in body["files"]]
            }

        @app.post("/api/{kind}/{owner}/{name}/commit/main")
        async def commit(kind: str, owner: str, name: str, request: Request):
            if self.refuses_commits:
                return JSONResponse({"error": "The quota is used up"}, 403)
            files = dict(self.repos[kind, f"{owner}/{name}"])
            for line in map(json.loads, (await request.body()).splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            self.repos[kind, f"{owner}/{name}"] = files
            place = f"{self.url}/{kind}/{owner}/{name}".replace("/models/", "/")
            return {"commitUrl": f"{place}/commit/{revision(files)}", "commitOid": revision(files)}

        @app.get("/api/models/{owner}/{name}")
        @app.get("/api/datasets/{owner}/{name}")
        def describe(owner: str, name: str, request: Request):
            made = self.created.get((request.url.path.split("/")[2], f"{owner}/{name}"), {})
            return {"id": f"{owner}/{name}", "private": made.get("visibility") == "private"}

        @app.get("/api/{kind}/{owner}/{name}/tree/{version}")
        def tree(kind: str, owner: str, name: str):
            if (files := self.repos.get((kind, f"{owner}/{name}"))) is None:
                return missing("RepoNotFound")
            return [
                {"type": "file", "path": path, "size": len(data), "oid": digest(data)} for path, data in files.items()
            ]

        @app.api_route("/{owner}/{name}/resolve/{version}/{path:path}", methods=["GET", "HEAD"])
        @app.api_route("/{kind}/{owner}/{name}/resolve/{version}/{path:path}", methods=["GET", "HEAD"])
        def resolve(owner: str, name: str, path: str, kind: str = "models"):
            files = self.repos.get((kind, f"{owner}/{name}"))
            if files is None or path not in files:
                return missing("RepoNotFound" if files is None else "EntryNotFound")
            return Response(files[path], headers={"ETag": f'"{digest(files[path])}"', "X-Repo-Commit": revision(files)})

    def _add_jobs(self, app):
        app.get("/api/jobs/hardware")(lambda: HARDWARE)

        @app.get("/api/jobs/{namespace}/{number}")
        def inspect(number: int):
            stage = {None: "RUNNING", 0: "COMPLETED", -signal.SIGKILL: "CANCELED"}.get(
                self.processes[number].poll(), "ERROR"
            )
            return {"id": str(number), "owner": OWNER, "status": {"stage": stage}}

        @app.post("/api/jobs/{namespace}")
        def start(body: dict):
            """In an empty folder, with only what the job was given, and this interpreter as the image's."""
            folder = self.folder / f"job-{len(self.jobs)}"
            folder.mkdir()
            image = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(folder), "PIP_NO_INDEX": "1"}
            variables = image | self.variables | body["environment"] | body.get("secrets", {})
            with (folder / "log").open("w") as log:
                options = {"cwd": folder, "env": variables, "stdout": log, "stderr": log, "start_new_session": True}
                self.processes.append(subprocess.Popen(body["command"], **options))
            self.jobs.append(body)
            return inspect(len(self.jobs) - 1)

        @app.post("/api/jobs/{namespace}/{number}/cancel")
        def cancel(number: int):
            os.killpg(self.processes[number].pid, signal.SIGKILL)
            self.processes[number].wait()

        @app.get("/api/jobs/{namespace}/{number}/logs")
        def logs(number: int):
            lines = (self.folder / f"job-{number}" / "log").read_text().splitlines()
            return Response("".join(f"data: {json.dumps({'data': line})}\n\n" for line in lines))
