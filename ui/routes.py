"""The dashboard's own routes, and the guard that closes those of Gradio's that it does not use."""

import json
import re
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from envs.core.errors import EnvlabError
from training.reports import pages
from training.reports.export import FORMATS, export_file
from training.store.inputs import keep_upload
from ui import access, live
from ui.panels import PLOTLY_PATH

MAX_UPLOAD_BYTES = 100 * 2**20
MAX_EVENT_BYTES = 2 * 2**20
EXPORTS_AT_ONCE = 2
# What the page needs of Gradio's API. The rest would serve files, fetch addresses or take uploads.
OPEN_API = re.compile(
    r"/gradio_api/(queue/(join|data|status)|heartbeat/[^/]+|run/predict|cancel|reset|info|startup-events|app_id)/?"
)
_exports = threading.Semaphore(EXPORTS_AT_ONCE)


def _is_owner(request: Request) -> bool:
    return access.owns(request.headers, request.scope.get("session", {}), request.headers.get("x-envlab-session"))


def watch(request: Request) -> Response:
    return JSONResponse(live.view(request.query_params.get("run", ""), request.query_params.get("drawn", "")))


def download(request: Request) -> Response:
    """Makes one file of an export, and serves that alone."""
    run_id, name = request.path_params["run"], request.path_params["name"]
    folder = Path(tempfile.mkdtemp())
    cleanup = BackgroundTask(shutil.rmtree, folder, ignore_errors=True)
    try:
        if name in FORMATS["script"] and request.query_params.get("ticket") != access.ticket(f"{run_id}/{name}"):
            raise access.Forbidden("export a script, which reads the model's tokenizer,")
        with _exports:
            return FileResponse(export_file(run_id, name, folder), filename=name, background=cleanup)
    except EnvlabError as error:
        return PlainTextResponse(str(error), 403 if isinstance(error, access.Forbidden) else 404, background=cleanup)


async def upload(request: Request) -> Response:
    if not _is_owner(request):
        return JSONResponse({"error": str(access.Forbidden("upload a file"))}, 403)
    with tempfile.NamedTemporaryFile() as file:
        async for chunk in request.stream():
            if file.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                limit = f"An upload may have {MAX_UPLOAD_BYTES // 2**20} MB. Give a path or a Hub dataset instead."
                return JSONResponse({"error": limit}, 413)
            file.write(chunk)
        file.flush()
        try:
            kept = await run_in_threadpool(keep_upload, Path(file.name), request.query_params.get("name", "data"))
        except EnvlabError as error:
            return JSONResponse({"error": str(error)}, 507)
    return JSONResponse({"path": str(kept)})


def routes() -> list[Route]:
    return [
        Route(f"/{PLOTLY_PATH}", lambda request: FileResponse(pages.plotly_script())),
        Route("/envlab/live", watch),
        Route("/envlab/export/{run}/{name}", download),
        Route("/envlab/upload", upload, methods=["POST"]),
    ]


def _names_a_file(value: Any) -> bool:
    """Gradio would fetch such an input before any handler has a say."""
    if isinstance(value, dict):
        return "path" in value or any(map(_names_a_file, value.values()))
    return isinstance(value, list) and any(map(_names_a_file, value))


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, body = Request(scope, receive), b""
        path, is_post = "".join(scope["path"].partition("/gradio_api/")[1:]), scope["method"] == "POST"
        refusal = None
        if path and not OPEN_API.fullmatch(path):
            refusal = 403, "envlab does not use this route."
        elif is_post and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            refusal = 403, "Another site cannot act on this dashboard."
        elif is_post and path:
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_EVENT_BYTES:
                    break
            refusal = _fault_of(body)
        if refusal:
            return await JSONResponse({"error": refusal[1]}, refusal[0])(scope, receive, send)
        unread = [body] if is_post and path else []

        async def again() -> Message:
            return {"type": "http.request", "body": unread.pop(), "more_body": False} if unread else await receive()

        return await self.app(scope, again, send)


def _fault_of(body: bytes) -> tuple[int, str] | None:
    if len(body) > MAX_EVENT_BYTES:
        return 413, f"A request may have {MAX_EVENT_BYTES // 2**20} MB."
    try:
        return (403, "envlab takes no file in an event.") if _names_a_file(json.loads(body or b"{}")) else None
    except (ValueError, RecursionError):
        return 400, "The request is not JSON."
