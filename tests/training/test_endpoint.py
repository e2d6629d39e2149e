import json
import subprocess
import sys

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

import training
from envs.core.chat import Endpoint, api
from envs.core.errors import EnvlabError
from envs.core.policy import Start
from envs.play.episode import play
from tests.servers.chat import LlamaCpp, OpenAi, Said, Vllm, chat
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action
from training.sampling.endpoint import EndpointPolicy

SCHEMA = {"type": "object"}


def quiz_solver(requests):
    """An endpoint under /v1 that knows the quiz, writes fenced JSON, takes no schema, and wants a key."""
    app = FastAPI()
    app.get("/v1/models")(lambda: {"data": [{"id": "knower"}]})

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        body = await request.json()
        requests.append(body)
        if request.headers.get("authorization") != "Bearer sk-secret":
            return JSONResponse({}, 401)
        if "response_format" in body:
            return JSONResponse({"error": "unknown parameter"}, 400)
        word = body["messages"][-1]["content"].split()[1]
        action = json.dumps(best_action({"word": word}))
        return {"choices": [{"message": {"content": f"```json\n{action}\n```"}}]}

    return app


def ask(endpoint, text="Hello", schema=None):
    return endpoint.complete([{"role": "user", "content": text}], schema, temperature=0, max_tokens=8).text


def test_an_endpoint_plays_with_the_same_prompt_and_its_key_stays_out_of_the_run(serve, monkeypatch, home):
    requests = []
    settings = {"env.source": serve(socket()).url, "eval.episodes": 4}
    address = serve(quiz_solver(requests)).url
    assert "ENVLAB_API_KEY" in training.wait(training.evaluate(address, settings).id).error

    monkeypatch.setenv("ENVLAB_API_KEY", "sk-secret")
    assert training.wait(training.evaluate(address, settings).id).report.after.mean == 2.0
    assert requests[-1]["model"] == "knower"
    assert [message["role"] for message in requests[-1]["messages"]] == ["system", "user", "assistant", "user"]
    assert not any(b"sk-secret" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def reasoned_answer(system, user):
    action = best_action({"word": user.split()[1]})
    if "Call one tool" in system:
        return Said(thinking="hm " * 500, call={"name": action["kind"], "arguments": {}})
    return Said(json.dumps(action), thinking="hm " * 500)


def play_one(environment, address):
    policy = EndpointPolicy(address, environment, environment.spec, temperature=0)
    return policy, play(environment, policy, [Start(environment.tasks.held_out(1)[0])])[0]


@pytest.mark.parametrize("action_format", ["json", "tools"])
def test_a_reasoning_model_plays_on_each_server(serve, connected, action_format):
    environment = connected(socket(), {"actions.format": action_format})
    for server in (OpenAi(), Vllm(context=4096), LlamaCpp()):
        app = chat(reasoned_answer, server)
        _, episode = play_one(environment, serve(app).url)
        assert episode.score == 2
        assert "hm" not in str(app.state.asked[-1])
        assert app.state.asked[-1].get("tool_choice") == ("required" if action_format == "tools" else None)
    assert episode.turns[0].thinking.startswith("hm hm")


def test_a_refusal_is_no_action_and_a_full_context_ends_only_its_episode(serve, connected):
    refusal = {"choices": [{"message": {"content": None, "refusal": 'I will not say {"kind": "fruit"}.'}}]}
    replies = iter([refusal, *[Vllm().error(400, "This model's maximum context length is 64 tokens.")] * 2])
    policy, episode = play_one(connected(socket()), serve(chat(lambda *_: next(replies))).url)
    [turn] = episode.turns
    assert (turn.action, turn.error, episode.end_reason) == (None, "The reply is a refusal.", "context_full")
    assert "maximum context length is 64 tokens" in policy.cautions[0]


def test_a_failure_ends_the_run_without_a_score_and_a_resume_reports_what_was_changed(serve, quick):
    answers = [lambda *_: OpenAi().error(429, "Pay first.", code="insufficient_quota")]
    address = serve(chat(lambda *messages: answers[-1](*messages), OpenAi())).url
    run = training.evaluate(address, {"env.source": serve(socket()).url, "eval.episodes": 4})
    assert (run.status, run.report) == ("failed", None)
    assert run.error.startswith(f"The account at {address}/v1 is out of credit")

    answers.append(reasoned_answer)
    report = training.resume(run.id).report
    assert report.after.mean == 2
    assert "refuses the temperature" in report.cautions[0]


def test_an_address_that_is_no_endpoint_is_refused_before_a_run_is_made(serve):
    with pytest.raises(training.EnvlabError, match="does not answer as a chat endpoint"):
        training.evaluate(serve(socket()).url)
    assert training.list_runs() == []


@pytest.mark.parametrize("key", [None, "sk-envlab"])
@pytest.mark.parametrize("prefix", ["", "/v1"])
def test_nothing_that_is_meant_for_openai_is_sent(serve, monkeypatch, key, prefix):
    elsewhere = chat(lambda *_: "from elsewhere")
    monkeypatch.setenv("OPENAI_BASE_URL", serve(elsewhere).url)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nAUTHORIZATION: private\nUser-Agent: private")
    monkeypatch.delenv("ENVLAB_API_KEY", raising=False)
    if key:
        monkeypatch.setenv("ENVLAB_API_KEY", key)
    app = chat(lambda *_: "Hi")
    server = FastAPI()
    server.mount(prefix, app)

    assert ask(Endpoint(serve(server).url)) == "Hi"
    assert elsewhere.state.headers == []
    assert "private" not in str(app.state.headers)
    expected = f"Bearer {key}" if key else None
    assert [headers.get("authorization") for headers in app.state.headers] == [expected, expected]


def test_only_loopback_bypasses_the_proxy(serve, monkeypatch):
    proxy = FastAPI()
    proxy.post("{address:path}")(lambda: {"choices": [{"message": {"content": "by proxy"}}]})
    proxy_url = serve(proxy).url
    for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy_url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    address = serve(chat(lambda *_: "direct")).url + "#rule"

    assert ask(Endpoint(address)) == "direct"
    monkeypatch.setattr(api, "LOOPBACK", ())  # The same server now counts as a remote one.
    assert ask(Endpoint(address)) == "by proxy"


def test_a_redirect_is_not_followed(serve):
    elsewhere = chat(lambda *_: "Hi")
    target = serve(elsewhere).url
    app = FastAPI()
    app.get("/models")(lambda: RedirectResponse(f"{target}/models"))
    with pytest.raises(EnvlabError, match="HTTP 307"):
        Endpoint(serve(app).url)
    assert elsewhere.state.headers == []


def test_a_passing_failure_is_retried_and_a_lasting_one_is_reported(serve):
    replies = iter([429, 500, "Hi"])
    app = chat(lambda *_: next(replies, 503))
    endpoint = Endpoint(serve(app).url)
    assert ask(endpoint) == "Hi"

    app.state.asked.clear()
    with pytest.raises(EnvlabError, match="HTTP 503: refused"):
        ask(endpoint)
    assert len(app.state.asked) == 1 + api.MAX_RETRIES


def test_a_request_that_is_refused_for_another_reason_leaves_schemas_on(serve):
    app = chat(lambda system, user: 400 if user == "Too long" else "{}")
    endpoint = Endpoint(serve(app).url)
    with pytest.raises(EnvlabError, match="HTTP 400"):
        ask(endpoint, "Too long", SCHEMA)
    ask(endpoint, "Short", SCHEMA)
    assert app.state.asked[-1]["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_web_page_a_stopped_server_and_a_malformed_address_are_named(serve, monkeypatch):
    monkeypatch.setattr(api, "MAX_RETRIES", 0)
    app = FastAPI()
    app.get("/models")(lambda: HTMLResponse("<p>Welcome</p>"))
    server = serve(app)
    with pytest.raises(EnvlabError, match="HTTP 200: it is not JSON"):
        Endpoint(server.url)
    server.stop()
    for address in (server.url, "http://127.0.0.1:port", "http://[::1"):
        with pytest.raises(EnvlabError, match=r"does not answer \("):
            Endpoint(address)


def test_openai_is_not_imported_at_start_up():
    code = "import sys, training, ui.cli, training.sampling.endpoint; assert 'openai' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
