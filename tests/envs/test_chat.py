"""The chat client, against stand-ins for OpenAI, vLLM and llama.cpp. test_llama_cpp.py has the real llama.cpp."""

import threading
import time

import pytest
from fastapi.responses import JSONResponse, PlainTextResponse

from envs.core.chat import ContextFull, Endpoint, api
from envs.core.chat.reply import FILTERED, read_reply
from envs.core.errors import EndpointError
from tests.servers.chat import LlamaCpp, OpenAi, Plain, Said, Vllm, chat
from tests.servers.running import until

CLOSED = {"type": "object", "properties": {"a": {"enum": [1]}}, "required": ["a"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "act", "parameters": CLOSED}}]


@pytest.fixture
def endpoint(serve):
    """An endpoint whose model gives these replies in turn, and then the last again. `.asked` has its requests."""

    def start(*replies, server=None, model=""):
        left = list(replies)
        app = chat(lambda *_: left.pop(0) if len(left) > 1 else left[0], server)
        started = Endpoint(f"{serve(app).url}#{model}")
        started.asked = app.state.asked
        return started

    return start


def ask(endpoint, text="Hello", schema=None, **options):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    return endpoint.complete(messages, schema, temperature=0, max_tokens=8, **options)


@pytest.mark.parametrize("server", [Plain, OpenAi, Vllm, LlamaCpp])
def test_a_reply_spent_on_reasoning_is_asked_for_again_with_room_that_later_ones_keep(endpoint, server):
    model = endpoint(Said('{"a": 1}', thinking="hm " * 50), server=server(context=1000))
    for _ in range(2):
        model.asked.clear()
        reply = ask(model, schema=CLOSED)
        assert (reply.text, reply.cut_off) == ('{"a": 1}', False)
    assert len(reply.thinking.split()) == (0 if server is OpenAi else 50)
    assert all(body.get("max_tokens") != 8 and body.get("max_completion_tokens") != 8 for body in model.asked)


def test_an_answer_that_is_cut_off_gets_no_more_room_unless_openai_calls_it_an_error(endpoint):
    spent = OpenAi().error(400, "Could not finish the message because max_tokens or model output limit was reached.")
    model = endpoint("word " * 20, spent, "Hi")
    assert ask(model).cut_off and len(model.asked) == 1
    assert ask(model).text == "Hi"


def test_parameters_that_a_model_refuses_are_changed_once_and_a_lost_temperature_is_told(endpoint):
    model = endpoint("Hi", server=OpenAi())
    assert [ask(model).text, ask(model).text] == ["Hi", "Hi"]
    assert len(model.asked) == 4
    assert set(model.asked[-1]) == {"model", "messages", "max_completion_tokens"}
    [caution] = model.cautions
    assert "refuses the temperature" in caution


def test_a_template_without_a_system_role_gets_that_text_from_the_user(endpoint):
    model = endpoint(Vllm().error(400, "System role not supported"), "Hi")
    assert ask(model).text == "Hi"
    assert model.asked[-1]["messages"] == [{"role": "user", "content": "Be brief.\n\nHello"}]


def test_each_schema_is_sent_as_strictly_as_the_server_takes_it(endpoint):
    model = endpoint("{}", server=OpenAi())
    optional = CLOSED | {"properties": {"temperature": {"type": "number"}}, "required": []}
    sent = []
    for schema in ({"anyOf": [CLOSED, optional]}, optional, CLOSED):
        for _ in range(3):
            model.asked.clear()
            ask(model, schema=schema)
        [body] = model.asked
        sent.append(body.get("response_format", {}).get("json_schema"))
    assert sent == [None, {"name": "reply", "schema": optional}, {"name": "reply", "schema": CLOSED, "strict": True}]
    assert len(model.cautions) == 3


def test_one_refusal_for_an_unknown_reason_does_not_cost_later_requests_their_schema(endpoint):
    model = endpoint(400, 400, "{}")
    ask(model, schema=CLOSED)
    ask(model, schema=CLOSED)
    assert model.asked[-1]["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize("server", [OpenAi, Vllm, LlamaCpp])
def test_only_a_prompt_that_is_itself_too_long_fails_and_later_ones_keep_their_schema(endpoint, server):
    model = endpoint("{}", server=server(context=100))
    with pytest.raises(ContextFull, match=r"too long for the endpoint .*100 tokens"):
        ask(model, "word " * 200, CLOSED)
    assert ask(model, "word " * 85, CLOSED).text == "{}"  # It fits, but not with the longest reply.
    assert all(body["response_format"]["json_schema"]["strict"] for body in model.asked)


def test_the_wait_that_a_rate_limit_asks_for_is_kept(endpoint, monkeypatch):
    model = endpoint(JSONResponse({}, 429, {"retry-after": "20"}), "Hi")
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    assert ask(model).text == "Hi"
    assert sum(pauses) == pytest.approx(20, abs=0.5)


def test_an_empty_account_is_not_retried_and_other_failures_are_named(endpoint, monkeypatch):
    monkeypatch.setenv("ENVLAB_API_KEY", "sk-a-long-secret\n")
    monkeypatch.setattr(api, "MAX_RETRIES", 1)
    no_quota = OpenAi().error(429, "You exceeded your quota.", code="insufficient_quota", kind="insufficient_quota")
    cases = [
        ([no_quota], r"out of credit \(HTTP 429: You exceeded your quota"),
        ([429, 429], "stays over its rate limit"),
        ([500, PlainTextResponse("No upstream", 502)], r"keeps failing \(HTTP 502: No upstream"),
        ([OpenAi().error(403, "sk-a-long-secret is blocked")], r"denies access \(HTTP 403: \[ENVLAB_API_KEY\] is"),
        ([{"error": {"message": "Provider is down"}}], "without a reply: Provider is down"),
        ([{"choices": [{"message": {"content": "H"}, "finish_reason": "abort"}]}], "broke off its reply"),
    ]
    model = endpoint(*(reply for replies, _ in cases for reply in replies), server=Plain(key="sk-a-long-secret"))
    for replies, message in cases:
        model.asked.clear()
        with pytest.raises(EndpointError, match=message):
            ask(model)
        assert len(model.asked) == len(replies)


@pytest.mark.parametrize("server", [OpenAi, Vllm, LlamaCpp])
def test_a_wrong_key_is_named_and_never_quoted(endpoint, monkeypatch, server):
    monkeypatch.setenv("ENVLAB_API_KEY", "sk-wrong-key")
    with pytest.raises(EndpointError, match=r"refuses the key\. Set ENVLAB_API_KEY\.$"):
        ask(endpoint("Hi", server=server(key="right"), model="rule"))


def test_a_key_that_no_header_can_hold_is_not_quoted(endpoint, monkeypatch):
    monkeypatch.setenv("ENVLAB_API_KEY", "sk-one\nsk-two")
    with pytest.raises(EndpointError, match=r"^ENVLAB_API_KEY holds a character that no key has\. Set it again\.$"):
        endpoint("Hi")


@pytest.mark.parametrize("server", [OpenAi, Vllm])
def test_a_wrong_model_is_answered_with_the_right_names(endpoint, server):
    with pytest.raises(EndpointError, match=r"has no such model .*`ruel`.* It lists rule\."):
        ask(endpoint("Hi", server=server(), model="ruel"))


def test_a_model_that_is_loading_is_waited_for_but_not_for_ever(endpoint, monkeypatch):
    monkeypatch.setattr(api, "MAX_RETRIES", 0)
    loading = LlamaCpp().error(503, "Loading model", "unavailable_error")
    model = endpoint(loading, loading, "Hi", loading)
    assert ask(model).text == "Hi"
    monkeypatch.setattr(api, "READY_SECONDS", 0)
    with pytest.raises(EndpointError, match="still loading its model"):
        ask(model)


def test_a_silent_server_is_asked_once_more(serve, monkeypatch):
    monkeypatch.setattr(api, "REPLY_SECONDS", 0.2)
    over = threading.Event()
    app = chat(lambda *_: str(over.wait(10)))
    with pytest.raises(EndpointError, match=r"gave no reply in 0\.2 seconds"):
        ask(Endpoint(serve(app).url))
    over.set()
    assert until(lambda: len(app.state.asked) == 2, seconds=10)


def test_tools_that_the_model_cannot_be_shown_are_an_error(endpoint):
    with pytest.raises(EndpointError, match="--tool-call-parser to be set"):
        ask(endpoint("Hi", server=Vllm(has_tool_parser=False)), tools=TOOLS, must_call=True)
    with pytest.raises(EndpointError, match="does not show rule the tools"):
        ask(endpoint("Hi", server=LlamaCpp(template_has_tools=False)), tools=TOOLS)
    model = endpoint("Hi", server=LlamaCpp())
    assert [ask(model, tools=TOOLS).text for _ in range(2)] == ["Hi", "Hi"]
    assert len(model.asked) == 3


def test_only_the_first_call_counts_where_one_was_asked_for(endpoint):
    calls = [{"function": {"name": name}} for name in ("first", "second")]
    model = endpoint({"choices": [{"message": {"content": "", "tool_calls": calls}}]}, server=LlamaCpp())
    assert ask(model, tools=TOOLS, must_call=True).text == '{"name": "first"}'
    assert ask(model, tools=TOOLS).text == '{"name": "first"}\n{"name": "second"}'


def test_errors_that_report_what_the_model_did_are_replies(endpoint):
    unparsed = LlamaCpp().error(500, "Failed to parse input at pos 22: <tool_call>\n{")
    model = endpoint(unparsed, OpenAi().error(400, "Your prompt was flagged.", code="invalid_prompt"))
    assert ask(model).text == "<tool_call>\n{"
    assert ask(model).refusal == FILTERED


@pytest.mark.parametrize(
    ("message", "text", "thinking", "refusal"),
    [
        ({"content": [{"type": "text", "text": "H"}, {"type": "image_url"}, {"text": "i"}]}, "Hi", "", ""),
        ({"content": [{"type": "thinking", "thinking": [{"text": "So"}]}, {"text": "Hi"}]}, "Hi", "So", ""),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, "", "", "No."),
        ({"content": None, "refusal": "No."}, "", "", "No."),
        ({"content": "Hi", "tool_calls": []}, "Hi", "", ""),
        ({"content": None, "tool_calls": [{"function": {"name": "é"}}]}, '{"name": "é"}', "", ""),
        ({"content": "So\n</think>\n\nHi"}, "Hi", "So", ""),
        ({"content": '<think>Is it {"a": 1}?'}, "", 'Is it {"a": 1}?', ""),
        ({"content": '{"a": "</think>"}'}, '{"a": "</think>"}', "", ""),
    ],
)
def test_a_message_is_read_in_each_of_its_shapes(message, text, thinking, refusal):
    reply = read_reply({"choices": [{"message": message}]}, "base")
    assert (reply.text, reply.thinking, reply.refusal) == (text, thinking, refusal)
