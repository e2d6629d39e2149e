"""An OpenAI-compatible endpoint that answers by a rule, and keeps what it was asked."""

from fastapi import FastAPI
from fastapi.responses import JSONResponse


def chat(answer):
    """`answer(system, user)` gives the reply's text, or an HTTP status."""
    app = FastAPI()
    app.state.asked = []

    @app.get("/models")
    def models():
        return {"data": [{"id": "rule"}]}

    @app.post("/chat/completions")
    def complete(body: dict):
        app.state.asked.append(body)
        reply = answer(body["messages"][0]["content"], body["messages"][-1]["content"])
        if isinstance(reply, int):
            return JSONResponse({"error": "refused"}, reply)
        return {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}

    return app
