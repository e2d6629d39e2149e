"""Servers that people wrote themselves, each bending the protocol in its own way."""

import asyncio
import itertools
import json
import uuid
from collections import Counter
from typing import Literal

from fastapi import FastAPI, HTTPException, Request, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel

from tests.servers.quiz import ACTION_SCHEMA, Quiz

ABOUT = {"/metadata": {"name": "quiz", "description": "Name the kind of each word."}}
SCHEMA = {"/schema": {"action": ACTION_SCHEMA}}
LATE_SECONDS = 0.6


def with_documents(app, documents):
    """Serves each document at its path, along with the quiz's metadata."""

    def answer(document):
        return lambda: document

    for path, document in (ABOUT | documents).items():
        app.get(path)(answer(document))
    return app


def nested(seen, reward=None, done=None):
    """A reply with the observation under `observation`. A reset's has no reward or `done`."""
    return {"observation": seen} if done is None else {"observation": seen, "reward": reward, "done": done}


def flat(seen, reward=None, done=None):
    """A reply with the reward and `done` among the observation's own fields."""
    return seen if done is None else {**seen, "reward": reward, "done": done}


def http(
    sessions=False, wrapped=True, shape=nested, lenient=False, stateless=False, documents=SCHEMA, gate=None, **switches
):
    """The quiz over `/reset` and `/step`, with no OpenAPI document.

    sessions    a reset returns a `session_id`; otherwise there is one global episode
    wrapped     a step's action is under `action`, and not bare
    shape       `nested` or `flat`
    lenient     an action that cannot be read is played, and not refused
    stateless   each step meets a new game
    gate        `gate(path, body)` may return a response in the server's place
    switches    the fields of `Quiz`
    """
    app = FastAPI(openapi_url=None)
    games = {None: Quiz(**switches)}
    app.state.games = games

    def reply(payload):
        # FastAPI's own JSON response refuses NaN, which some tests send.
        return Response(json.dumps(payload), media_type="application/json")

    @app.post("/reset")
    async def reset(request: Request):
        body = await request.json()
        if gate and (response := gate("/reset", body)):
            return response
        name = uuid.uuid4().hex if sessions else None
        games[name] = Quiz(**switches)
        payload = shape(games[name].reset(**body))
        if sessions:
            payload = payload | {"session_id": name}
        return reply(payload)

    @app.post("/step")
    async def step(request: Request):
        body = await request.json()
        if gate and (response := gate("/step", body)):
            return response
        name = body.pop("session_id", None)
        if name not in games or (sessions and name is None):
            raise HTTPException(404, "Unknown session")
        action = body.get("action", {}) if wrapped else body
        if not lenient and action.get("kind") not in ACTION_SCHEMA["properties"]["kind"]["enum"]:
            raise HTTPException(422, "kind: not one of the kinds")
        game = Quiz(**switches) if stateless else games[name]
        return reply(shape(*game.step(action)))

    return with_documents(app, documents)


class Move(BaseModel):
    kind: Literal["animal", "fruit", "vehicle"]


class Envelope(BaseModel):
    action: Move
    session_id: str


class Start(BaseModel):
    seed: int | None = None
    level: Literal["easy", "hard"] = "easy"


def typed_http(wrapped):
    """A server that only its OpenAPI document describes. Bare steps carry the session in the query."""
    app = FastAPI(title="Typed quiz", description="Name the kind.")
    games = {}

    @app.post("/reset")
    async def reset(start: Start):
        name = uuid.uuid4().hex
        games[name] = Quiz()
        return {"session_id": name, "observation": games[name].reset(start.seed, level=start.level)}

    async def wrapped_step(body: Envelope):
        return nested(*games[body.session_id].step(body.action.model_dump()))

    async def bare_step(move: Move, session_id: str):
        return nested(*games[session_id].step(move.model_dump()))

    app.post("/step")(wrapped_step if wrapped else bare_step)
    return app


def socket(sessions=16, fault=None, linger=0.0, idle=None, documents=SCHEMA, game=Quiz, **switches):
    """The quiz over OpenEnv's socket protocol.

    sessions    how many it holds at once
    linger      seconds for which a closed session keeps its slot
    idle        seconds after which it closes a silent session
    fault       `fault(count, message, game)` is asked after each reset and step, and may return:
                "cut" (reply, then close), "drop" (close), "late" (reply slowly) or "error, close"
    game        a class to play in the quiz's place
    switches    the arguments of `game`

    `app.state.seen` counts resets and steps by type and seed. `app.state.most_open` is the peak of sessions.
    """
    app = FastAPI(openapi_url=None)
    counter = itertools.count(1)
    open_now = set()
    app.state.seen = Counter()
    app.state.open = open_now
    app.state.most_open = 0

    @app.websocket("/ws")
    async def serve(connection: WebSocket):
        await connection.accept()
        if len(open_now) >= sessions:
            await connection.send_json({"type": "error", "data": {"code": "CAPACITY_REACHED", "message": "Full"}})
            return await connection.close()
        open_now.add(connection)
        app.state.most_open = max(app.state.most_open, len(open_now))
        try:
            await converse(connection, game(**switches))
            await connection.close()
        except (WebSocketDisconnect, RuntimeError):
            pass
        finally:
            await asyncio.sleep(linger)
            open_now.discard(connection)

    async def converse(connection, game):
        while True:
            try:
                message = await asyncio.wait_for(connection.receive_json(), idle)
            except TimeoutError:
                return
            kind = message["type"]
            if kind == "close":
                return
            if kind not in ("reset", "step"):
                await connection.send_json({"type": "error", "data": {"code": "UNKNOWN_TYPE", "message": kind}})
                continue
            reply = nested(game.reset(**message["data"])) if kind == "reset" else nested(*game.step(message["data"]))
            app.state.seen[kind, game.seed] += 1
            trouble = fault(next(counter), message, game) if fault else None
            if trouble == "error, close":
                await connection.send_json({"type": "error", "data": {"code": "EXECUTION_ERROR", "message": "No."}})
            elif trouble != "drop":
                await asyncio.sleep(LATE_SECONDS if trouble == "late" else 0)
                await connection.send_text(json.dumps({"type": "observation", "data": reply}))
            if trouble not in (None, "late"):
                return

    return with_documents(app, documents)


def with_foreign_socket(app, answers=True):
    """Adds a /ws that speaks another protocol, or never answers."""

    @app.websocket("/ws")
    async def chat(connection: WebSocket):
        await connection.accept()
        async for _ in connection.iter_text():
            if answers:
                await connection.send_json({"event": "hello"})

    return app


def mcp_messages():
    """Tools that are listed and called by `mcp` messages alone, and that report their own reward."""
    app = FastAPI(openapi_url=None)
    listing = {"tools": [{"name": "answer", "description": "Name the kind.", "inputSchema": ACTION_SCHEMA}]}

    @app.websocket("/ws")
    async def serve(connection: WebSocket):
        await connection.accept()
        game = Quiz()
        async for message in connection.iter_json():
            data = message.get("data", {})
            if message["type"] == "reset":
                await connection.send_json({"type": "observation", "data": nested(game.reset(**data))})
            elif message["type"] == "mcp":
                result = listing
                if data["method"] == "tools/call":
                    played = flat(*game.step(data["params"]["arguments"]))
                    result = {"content": [{"type": "text", "text": json.dumps(played)}], "structuredContent": played}
                await connection.send_json({"type": "mcp", "data": {"jsonrpc": "2.0", "id": 1, "result": result}})
            elif message["type"] != "close":
                await connection.send_json({"type": "error", "data": {"code": "VALIDATION_ERROR", "message": "No."}})

    return app
