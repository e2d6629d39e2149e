"""An OpenAI-compatible endpoint that answers by a rule, and records what it was asked."""

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

RETRY_AT_ONCE = {"retry-after-ms": "1"}  # Spares the tests the client's pauses.


def chat(answer):
    """`answer(system, user)` gives the reply's text, or an HTTP status to fail with.

    `app.state.asked` holds the body of each chat request, and `app.state.headers` the headers of every request.
    """
    app = FastAPI()
    app.state.asked = []
    app.state.headers = []

    @app.get("/models")
    def models(request: Request):
        app.state.headers.append(dict(request.headers))
        return {"data": [{"id": "rule"}]}

    @app.post("/chat/completions")
    def complete(body: dict, request: Request):
        app.state.asked.append(body)
        app.state.headers.append(dict(request.headers))
        reply = answer(body["messages"][0]["content"], body["messages"][-1]["content"])
        if isinstance(reply, int):
            return JSONResponse({"error": "refused"}, reply, headers=RETRY_AT_ONCE)
        return {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}

    return app
