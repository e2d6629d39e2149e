"""A stand-in for the Hub, with the routes that huggingface_hub's client calls. A job's command really runs."""

import base64
import contextlib
import hashlib
import json
import math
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
NEEDS_A_PLAN = (
    "Static Spaces are free for everyone, but hosting Gradio and Docker Spaces on free cpu-basic requires a PRO "
    "subscription. Subscribe at https://huggingface.co/pro"
)
TOO_MANY_COMMITS = "You have exceeded the rate limit for repository commits (128 per hour)."


def flavor(name, dollars_an_hour, ram, disk, model=None, cards=1, vram=0, manufacturer="Nvidia"):
    """Sizes are in GB, and `vram` is the total of all cards."""
    card = {"type": "gpu", "model": model, "quantity": str(cards), "vram": f"{vram} GB", "manufacturer": manufacturer}
    return {
        "name": name,
        "prettyName": name,
        "cpu": "8 vCPU",
        "ram": f"{ram} GB",
        "ephemeralStorage": f"{disk} GB",
        "accelerator": card if model else None,
        "unitCostMicroUSD": round(dollars_an_hour / 60 * 1e6),
        "unitCostUSD": dollars_an_hour / 60,
        "unitLabel": "minute",
    }


# From the Hub's price list, except the last two.
HARDWARE = [
    flavor("cpu-upgrade", 0.03, 32, 50),
    flavor("a10g-large", 1.5, 46, 200, "A10G", 1, 24),
    flavor("t4-small", 0.4, 15, 50, "T4", 1, 16),
    flavor("l4x4", 3.8, 186, 3200, "L4", 4, 96),
    flavor("rtx-pro-6000", 2.75, 256, 475, "RTX PRO 6000", 1, 96),
    flavor("h200x8", 40, 2048, 24000, "H200", 8, 1128),
    flavor("next-years", 9, 256, 3000, "Z1", 1, 288),
    flavor("other-maker", 9, 256, 3000, "Y1", 1, 192, "Acme"),
]


def digest(data):
    return hashlib.sha1(data).hexdigest()


def blob_id(data):
    return digest(b"blob %d\0" % len(data) + data)


def missing(code):
    return JSONResponse({"error": code}, 404, {"X-Error-Code": code})


def refusal(status, message):
    return JSONResponse({"error": message}, status, {"X-Error-Message": message})


class Hub:
    def __init__(self):
        self.repos, self.created, self.settings, self.jobs, self.processes = {}, {}, {}, [], []
        self.refuses_commits = False
        self.commits_left = math.inf  # in this hour
        self.has_paid_plan = True
        self.gated = set()  # the models whose terms the user has not accepted
        self.sizes = {}  # by path, for files that stand for larger ones
        self.running_stage = "RUNNING"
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
            if body.get("sdk") == "gradio" and not self.has_paid_plan:
                return refusal(402, NEEDS_A_PLAN)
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
        def preupload(kind: str, owner: str, name: str, body: dict):
            ids = {path: blob_id(data) for path, data in self.repos[kind, f"{owner}/{name}"].items()}
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return {"files": [regular | {"path": f["path"], "oid": ids.get(f["path"])} for f in body["files"]]}

        @app.post("/api/{kind}/{owner}/{name}/commit/main")
        async def commit(kind: str, owner: str, name: str, request: Request):
            if self.refuses_commits:
                return JSONResponse({"error": "The quota is used up"}, 403)
            if not self.commits_left:
                return refusal(429, TOO_MANY_COMMITS)
            self.commits_left -= 1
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
        @app.get("/api/spaces/{owner}/{name}")
        @app.get("/api/{kind}/{owner}/{name}/revision/{version}")
        def describe(owner: str, name: str, request: Request):
            key = (request.url.path.split("/")[2], f"{owner}/{name}")
            if (files := self.repos.get(key)) is None:
                return missing("RepoNotFound")
            return {
                "id": f"{owner}/{name}",
                "sha": revision(files),
                "private": self.created.get(key, {}).get("visibility") == "private",
                "siblings": [{"rfilename": path, "size": self.sizes.get(path, len(files[path]))} for path in files],
            }

        @app.get("/api/models/{owner}/{name}/auth-check")
        def auth_check(owner: str, name: str):
            if f"{owner}/{name}" in self.gated:
                return JSONResponse({"error": "Access is restricted."}, 403, {"X-Error-Code": "GatedRepo"})
            return {} if ("models", f"{owner}/{name}") in self.repos else missing("RepoNotFound")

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
            stage = {None: self.running_stage, 0: "COMPLETED", -signal.SIGKILL: "CANCELED"}.get(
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
