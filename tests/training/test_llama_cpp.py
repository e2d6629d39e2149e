"""llama.cpp's real server, wherever `llama-server` is on PATH. The model is random, so validity is the grammar's."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution

import pytest

from envs.core.chat import ContextFull, Endpoint
from envs.core.errors import EndpointError
from envs.core.policy import Start
from envs.play.episode import play
from tests.servers.handwritten import socket
from tests.servers.llama_cpp import PROGRAM, llama_server, write_model
from training.sampling.endpoint import EndpointPolicy

pytestmark = [pytest.mark.llama_cpp, pytest.mark.skipif(PROGRAM is None, reason="llama-server is not on PATH")]
CONTEXT = 4096
KEY = "a-key-for-llama"
SCHEMA = {"type": "object", "properties": {"a": {"enum": ["x"]}}, "required": ["a"], "additionalProperties": False}


def serving(folder, template):
    write_model(folder / "tiny.gguf", template)
    return llama_server(folder / "tiny.gguf", "--ctx-size", CONTEXT, "--api-key", KEY)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    template = distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja").read_text()
    with serving(tmp_path_factory.mktemp("llama"), template) as url:
        yield url


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("ENVLAB_API_KEY", KEY)


def ask(endpoint, text="Hello"):
    return endpoint.complete([{"role": "user", "content": text}], SCHEMA, temperature=0, max_tokens=200).text


def play_two(environment, address):
    policy = EndpointPolicy(address, environment, environment.spec, temperature=0)
    return play(environment, policy, [Start(task, max_turns=2) for task in environment.tasks.held_out(2)])


@pytest.mark.parametrize("source", ["triage", "trading"])
def test_a_bundled_schema_becomes_the_grammar(connected, address, source):
    turns = [turn for episode in play_two(connected(source), address) for turn in episode.turns]
    assert [turn.fault for turn in turns] == [None] * 4


def test_a_constraint_that_llama_cpp_cannot_compile_does_not_cost_the_grammar(connected, address):
    unused = [{"maxLength": 5000}, {"pattern": r"^\d+$"}, {"pattern": "unanchored"}]
    fields = {"kind": {"enum": ["fruit"]}} | {f"note{n}": {"type": "string", **each} for n, each in enumerate(unused)}
    schema = {"properties": fields, "required": ["kind"]}
    environment = connected(socket(), {"env.action_schema": schema, "actions.max_tokens": 16})
    for episode in play_two(environment, address):
        assert '"kind":"fruit"' in "".join(episode.turns[0].completion.split())


def test_tools_are_played_with_a_template_that_shows_them_and_refused_with_another(connected, address, tmp_path):
    environment = connected(socket(), {"actions.format": "tools", "actions.max_tokens": 16})
    assert [len(episode.turns) for episode in play_two(environment, address)] == [2, 2]
    with serving(tmp_path, "chatml") as url, pytest.raises(EndpointError, match=r"does not show tiny\.gguf the tools"):
        play_two(environment, url)


def test_a_long_prompt_fails_alone_and_parallel_ones_that_fit_alone_all_get_through(address):
    endpoint = Endpoint(address)
    with pytest.raises(ContextFull, match=f"{CONTEXT} tokens"):
        ask(endpoint, "a" * CONTEXT)
    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda letter: ask(endpoint, letter * (CONTEXT - 600)), "abcd"))
    assert all('"a":"x"' in "".join(reply.split()) for reply in replies)


def test_a_wrong_key_is_an_error_and_a_wrong_model_a_caution(address, monkeypatch):
    assert Endpoint(f"{address}/v1#other").cautions == [
        f"The endpoint {address}/v1 has no model other, and answers with tiny.gguf."
    ]
    monkeypatch.setenv("ENVLAB_API_KEY", "wrong")
    with pytest.raises(EndpointError, match="refuses the key"):
        ask(Endpoint(address))
