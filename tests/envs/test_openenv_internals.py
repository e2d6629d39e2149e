"""Each of these fails if OpenEnv changes something that `envs/sources/openenv_internals.py` relies on."""

import json

import httpx
from openenv.core.env_server import Action, Environment
from openenv.core.env_server.mcp_types import CallToolAction, ListToolsAction
from pydantic import field_validator
from websockets.sync.client import connect

from envs.sources import openenv_internals as internals
from tests.servers.quiz import Quiz
from tests.servers.standard import QuizObservation, standard


def open_socket(server):
    return connect(f"ws://127.0.0.1:{server.port}/ws", proxy=None)


def answer(socket, request_type=None, data=None):
    """The `data` of the server's next message, after a request if one is given."""
    if request_type:
        socket.send(json.dumps({"type": request_type, "data": data or {}}))
    return json.loads(socket.recv(10))["data"]


def test_a_standard_server_has_the_known_title_and_default_description(serve):
    url = serve(standard(methods={"get_metadata": Environment.get_metadata})).url
    assert httpx.get(f"{url}/openapi.json").json()["info"]["title"] == internals.API_TITLE
    assert internals.DEFAULT_DESCRIPTION.fullmatch(httpx.get(f"{url}/metadata").json()["description"])


def test_an_observation_in_process_is_serialised_as_the_server_sends_it(serve):
    with open_socket(serve(standard())) as socket:
        sent = answer(socket, "reset", {"seed": 1})
    assert internals.observation_payload(QuizObservation(**Quiz().reset(1))) == sent


def test_a_full_server_states_its_capacity(serve):
    server = serve(standard(sessions=1))
    with open_socket(server) as first:
        answer(first, "reset")
        with open_socket(server) as second:
            refusal = answer(second)
    assert refusal["code"] == internals.CAPACITY_REACHED
    assert refusal[internals.MAX_SESSIONS_FIELD] == 1


def test_an_environment_that_cannot_be_made_has_its_own_code(serve):
    def fail(self):
        raise RuntimeError("No data.")

    with open_socket(serve(standard(methods={"__init__": fail}))) as socket:
        assert answer(socket)["code"] == internals.FACTORY_ERROR


class AlwaysInvalid(Action):
    kind: str

    @field_validator("kind")
    @classmethod
    def refuse(cls, kind):
        raise ValueError("never")


def test_a_validators_value_error_ends_the_session_with_the_known_words(serve):
    with open_socket(serve(standard(action=AlwaysInvalid))) as socket:
        answer(socket, "reset")
        refusal = answer(socket, "step", {"kind": "fruit"})
    assert refusal["code"] == internals.SESSION_ERROR
    assert internals.VALIDATOR_FAILURE_WORDS in refusal["message"]


def test_mcp_steps_have_the_known_types():
    assert CallToolAction(tool_name="look").type == internals.CALL_TOOL
    assert ListToolsAction().type == internals.LIST_TOOLS
