"""The dashboard's own HTTP routes: Plotly's script, the live view, downloads and uploads."""

import dataclasses
import shutil
import tempfile
import threading
from http import HTTPStatus
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from envs.core.errors import EnvlabError
from training import operations
from ui import access, live
from ui.panels import PLOTLY_PATH

MAX_UPLOAD_MEGABYTES = 100
MAX_EXPORTS_AT_ONCE = 2

_export_slots = threading.Semaphore(MAX_EXPORTS_AT_ONCE)


def routes() -> list[Route]:
    return [
        Route(f"/{PLOTLY_PATH}", plotly),
        Route("/envlab/live", watch),
        Route("/envlab/export/{run}/{name}", download),
        Route("/envlab/upload", upload, methods=["POST"]),
    ]


def plotly(request: Request) -> Response:
    return FileResponse(operations.plotly_script())


def watch(request: Request) -> Response:
    """Answers the Train tab's poll."""
    query = request.query_params
    return JSONResponse(dataclasses.asdict(live.view(query.get("run", ""), query.get("charts_version", ""))))


def download(request: Request) -> Response:
    """Writes one file of an export into a temporary folder, and serves it."""
    run_id = request.path_params["run"]
    name = request.path_params["name"]
    has_ticket = request.query_params.get("ticket") == access.download_ticket(f"{run_id}/{name}")
    if name in operations.export_files()["script"] and not has_ticket:
        refusal = access.Forbidden("export a script, which reads the model's tokenizer,")
        return PlainTextResponse(str(refusal), HTTPStatus.FORBIDDEN)

    folder = Path(tempfile.mkdtemp())
    cleanup = BackgroundTask(shutil.rmtree, folder, ignore_errors=True)
    try:
        with _export_slots:
            path = operations.export_file(run_id, name, folder)
    except EnvlabError as error:
        return PlainTextResponse(str(error), HTTPStatus.NOT_FOUND, background=cleanup)
    return FileResponse(path, filename=name, background=cleanup)


async def upload(request: Request) -> Response:
    """Stores the request's body as a file, and answers with its `path` or with an `error`."""
    if not access.owns(request.headers, request.scope.get("session", {}), request.headers.get("x-envlab-session")):
        return JSONResponse({"error": str(access.Forbidden("upload a file"))}, HTTPStatus.FORBIDDEN)
    name = request.query_params.get("name", "data")
    with tempfile.NamedTemporaryFile() as file:
        async for chunk in request.stream():
            if file.tell() + len(chunk) > MAX_UPLOAD_MEGABYTES * 2**20:
                advice = f"An upload may have {MAX_UPLOAD_MEGABYTES} MB. Give a path or a Hub dataset instead."
                return JSONResponse({"error": advice}, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            file.write(chunk)
        file.flush()
        try:
            path = await run_in_threadpool(operations.keep_upload, Path(file.name), name)
        except EnvlabError as error:
            return JSONResponse({"error": str(error)}, HTTPStatus.INSUFFICIENT_STORAGE)
    return JSONResponse({"path": str(path)})
