import json

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

import training
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action


def chat(requests):
    """Knows the quiz, writes fenced JSON, takes no schema, and wants a key."""
    app = FastAPI()
    app.get("/v1/models")(lambda: {"data": [{"id": "knower"}]})

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        requests.append(body := await request.json())
        if request.headers.get("authorization") != "Bearer sk-secret":
            return JSONResponse({}, 401)
        if "response_format" in body:
            return JSONResponse({"error": "unknown parameter"}, 400)
        word = body["messages"][-1]["content"].split()[1]
        return {"choices": [{"message": {"content": f"```json\n{json.dumps(best_action({'word': word}))}\n```"}}]}

    return app


def test_an_endpoint_plays_with_the_same_prompt_and_its_key_stays_out_of_the_run(serve, monkeypatch, home):
    requests, settings = [], {"env.source": serve(socket()).url, "eval.episodes": 4}
    address = serve(chat(requests)).url
    assert "ENVLAB_API_KEY" in training.wait(training.evaluate(address, settings).id).error
    monkeypatch.setenv("ENVLAB_API_KEY", "sk-secret")
    assert training.wait(training.evaluate(address, settings).id).report.after.mean == 2.0
    assert requests[-1]["model"] == "knower"
    assert [message["role"] for message in requests[-1]["messages"]] == ["system", "user", "assistant", "user"]
    assert not any(b"sk-secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_an_address_that_is_no_endpoint_is_refused_before_a_run_is_made(serve):
    with pytest.raises(training.EnvlabError, match="does not answer as a chat endpoint"):
        training.evaluate(serve(socket()).url)
    assert training.list_runs() == []
