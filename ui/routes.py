"""The dashboard's own HTTP routes: the page's views and actions, Plotly's script, downloads and uploads."""

import dataclasses
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from envs.core.errors import EnvlabError
from training import operations
from ui import access, downloads, views
from ui.visit import OUT_OF_DATE, PageState, Visit

MAX_UPLOAD_MEGABYTES = 100
MAX_EXPORTS_AT_ONCE = 2

_export_slots = threading.Semaphore(MAX_EXPORTS_AT_ONCE)


class Message(BaseModel):
    """What page.js posts."""

    state: PageState = PageState()
    drawn: dict[str, str] = {}  # the version of each view on the page
    action: str = ""
    fields: dict[str, str] = {}


def routes() -> list[Route]:
    return [
        Route("/envlab/views", draw, methods=["POST"]),
        Route("/envlab/act", act, methods=["POST"]),
        Route("/envlab/plotly.js", plotly),
        Route("/envlab/export/{run}/{name}", download),
        Route("/envlab/upload", upload, methods=["POST"]),
    ]


async def draw(request: Request) -> Response:
    return await _answer(request, lambda visit, message: views.answer(visit, message.drawn))


async def act(request: Request) -> Response:
    def carry_out(visit: Visit, message: Message) -> dict[str, Any]:
        return dataclasses.asdict(views.act(visit, message.action, defaultdict(str, message.fields)))

    return await _answer(request, carry_out)


async def _answer(request: Request, handle: Callable[[Visit, Message], dict[str, Any]]) -> Response:
    try:
        message = Message.model_validate_json(await request.body())
    except ValidationError:
        return JSONResponse({"error": OUT_OF_DATE}, HTTPStatus.BAD_REQUEST)
    try:
        return JSONResponse(await run_in_threadpool(handle, Visit(message.state, _is_owner(request)), message))
    except EnvlabError as error:
        return JSONResponse({"error": str(error)})


def _is_owner(request: Request) -> bool:
    has_token = access.is_valid(request.headers.get("x-envlab-token", ""))
    return has_token or access.owns(request.headers, request.scope.get("session", {}), None)


def plotly(request: Request) -> Response:
    return FileResponse(operations.plotly_script())


def download(request: Request) -> Response:
    """Writes one file of an export into a temporary folder, and serves it."""
    name = request.path_params["name"]
    folder = Path(tempfile.mkdtemp())
    cleanup = BackgroundTask(shutil.rmtree, folder, ignore_errors=True)
    try:
        with _export_slots:
            path = downloads.write(request.path_params["run"], name, dict(request.query_params), folder)
    except EnvlabError as error:
        status = HTTPStatus.FORBIDDEN if isinstance(error, access.Forbidden) else HTTPStatus.NOT_FOUND
        return PlainTextResponse(str(error), status, background=cleanup)
    return FileResponse(path, filename=name, background=cleanup)


async def upload(request: Request) -> Response:
    """Stores the request's body as a file, and answers with its `path` or with an `error`."""
    if not _is_owner(request):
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
