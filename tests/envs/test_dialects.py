"""One test for each kind of server that calls itself OpenEnv."""

from typing import Literal

import pytest
from fastapi.responses import JSONResponse, PlainTextResponse
from openenv.core.env_server import Action
from pydantic import Field, field_validator

from envs.core.errors import SchemaError
from envs.play.baselines import RandomPolicy
from tests.policies import Rule, play_held_out, scores
from tests.servers import handwritten, standard
from tests.servers.handwritten import SCHEMA, flat, http, socket
from tests.servers.quiz import ACTION_SCHEMA, best_action

FULL_MARKS = [2.0] * 6


def test_a_standard_server_is_played_over_its_socket(connected):
    environment = connected(standard.standard(sessions=5))
    assert (environment.dialect, environment.pool.capacity) == ("websocket", 5)
    assert environment.goal == "Name the kind of each word."
    assert list(environment.actions.schema["properties"]) == ["kind"]
    assert scores(environment) == FULL_MARKS


@pytest.mark.parametrize("sessions", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("lenient", [False, True])
def test_http_is_played_whatever_the_body_and_the_sessions(connected, sessions, wrapped, lenient):
    environment = connected(
        http(sessions=sessions, wrapped=wrapped, lenient=lenient, shape=flat if wrapped else handwritten.nested)
    )
    assert environment.dialect == ("http_session" if sessions else "http_global")
    assert environment.pool.capacity == (32 if sessions else 1)
    episodes = play_held_out(environment)
    assert [episode.score for episode in episodes] == FULL_MARKS
    assert set(episodes[0].turns[1].observation) == {"word", "shelf", "turn"}


@pytest.mark.parametrize("wrapped", [False, True])
def test_openapi_gives_the_schema_the_body_and_the_tasks(connected, wrapped):
    environment = connected(handwritten.typed_http(wrapped))
    assert (environment.schema_origin, environment.goal) == ("/openapi.json", "Name the kind.")
    assert environment.tasks.offered == [{"level": "easy"}, {"level": "hard"}]
    assert scores(environment) == FULL_MARKS


def test_a_schema_keyed_by_class_names_is_found(connected):
    named = {"QuizObservation": {"type": "object"}, "ActionResult": {"type": "object"}, "QuizAction": ACTION_SCHEMA}
    assert scores(connected(http(documents={"/schema": named}))) == FULL_MARKS


@pytest.mark.parametrize("documents", [{}, {"/schema": {"action": {"type": "object"}}}, {"/schema": {"action": {}}}])
def test_without_a_usable_schema_the_user_gives_one_or_an_example(connected, documents):
    with pytest.raises(SchemaError, match="example_action"):
        connected(socket(documents=documents))
    assert scores(connected(socket(documents=documents), {"env.action_schema": ACTION_SCHEMA})) == FULL_MARKS
    by_example = connected(socket(documents=documents), {"env.example_action": {"kind": "fruit"}})
    assert by_example.actions.schema["properties"] == {"kind": {"type": "string"}}


@pytest.mark.parametrize("answers", [True, False])
def test_a_socket_of_another_protocol_is_passed_over(connected, answers):
    environment = connected(handwritten.with_foreign_socket(http(sessions=True), answers))
    assert environment.dialect == "http_session"
    assert scores(environment) == FULL_MARKS


def test_the_user_can_override_the_dialect(connected):
    assert connected(standard.standard(), {"env.dialect": "http_global"}).dialect == "http_global"


def test_mcp_tools_become_the_actions(connected):
    environment = connected(standard.tools())

    def look_then_answer(seen):
        if "result" not in seen:
            return {"tool_name": "look", "arguments": {}}
        return {"tool_name": "answer", "arguments": best_action({"word": seen["result"]})}

    episodes = play_held_out(environment, Rule(look_then_answer))
    assert environment.dialect == "mcp"
    assert [episode.score for episode in episodes] == [1.0] * 6
    assert episodes[0].first_observation["task"].startswith("Sort the word")
    refused = play_held_out(environment, Rule(lambda seen: {"tool_name": "fly", "arguments": {}}), 1)[0]
    assert (refused.end_reason, refused.score) == ("invalid_action", 0)


def test_mcp_tools_are_also_found_and_called_by_messages(connected):
    environment = connected(handwritten.mcp_messages())
    assert environment.dialect == "mcp"
    assert scores(environment, Rule(lambda seen: {"tool_name": "answer", "arguments": best_action(seen)})) == FULL_MARKS


class NoFruit(Action):
    kind: Literal["animal", "fruit", "vehicle"]

    @field_validator("kind")
    @classmethod
    def refuse(cls, kind):
        if kind == "fruit":
            raise ValueError("no fruit")
        return kind


def on_fruit(trouble):
    return socket(fault=lambda count, message, game: trouble if message["data"].get("kind") == "fruit" else None)


@pytest.mark.parametrize(
    "app",
    [
        lambda: standard.standard(action=NoFruit),
        lambda: http(gate=lambda path, body: "fruit" in str(body) and PlainTextResponse("Oops", 500)),
        lambda: on_fruit("drop"),
        lambda: on_fruit("error, close"),
    ],
    ids=["validator", "500", "closes", "error then closes"],
)
def test_an_action_that_breaks_the_server_is_the_policys_mistake(connected, app):
    environment = connected(app())
    episodes = play_held_out(environment, Rule(lambda seen: {"kind": "fruit"}), 3)
    assert [(episode.end_reason, episode.score) for episode in episodes] == [("invalid_action", 0)] * 3
    assert all(turn.error for episode in episodes for turn in episode.turns)
    assert environment.pool.requests < 100
    assert {e.end_reason for e in play_held_out(environment, Rule(lambda seen: {"kind": "animal"}))} == {"done"}


@pytest.mark.parametrize(
    "documents",
    [
        {"/tasks": ["easy", "hard"]},
        {"/tasks": {"tasks": [{"id": "easy", "about": "Short."}, {"id": "hard"}]}},
        {"/tasks": {"easy": {"about": "Short."}, "hard": {}}},
        {"/meta": {"task_ids": ["easy", "hard"]}},
        {"/metadata": {"name": "quiz", "tasks": [{"name": "easy"}, {"name": "hard"}]}},
    ],
)
def test_task_ids_are_found_with_the_argument_that_takes_them(connected, documents):
    environment = connected(socket(documents=SCHEMA | documents))
    assert environment.tasks.offered == [{"level": "easy"}, {"level": "hard"}]
    assert [task.family for task in environment.tasks.held_out(3)] == ["easy", "hard", "easy"]


def test_the_task_api_gives_training_and_test_lists(connected):
    methods = {
        "list_splits": lambda self: ["train", "test"],
        "list_tasks": lambda self, split: [{"question": f"{split} {number}"} for number in range(3)],
    }
    app = standard.standard(methods=methods, show=lambda quiz: {"asked": quiz.arguments.get("index")})
    tasks = connected(app).tasks
    assert tasks.train_rows == [{"split": "train", "index": number} for number in range(3)]
    assert tasks.test_rows == [{"split": "test", "index": number} for number in range(3)]


def test_the_user_can_paste_both_lists_and_name_the_argument(connected):
    settings = {"env.tasks": "a\nb", "env.eval_tasks": "c, d", "env.task_argument": "puzzle"}
    environment = connected(socket(show=lambda quiz: quiz.arguments), settings)
    assert [episode.first_observation["puzzle"] for episode in play_held_out(environment, count=3)] == ["c", "d", "c"]
    assert {environment.tasks.training(0, index).arguments["puzzle"] for index in range(10)} == {"a", "b"}


def test_a_long_task_list_is_split_the_same_way_every_time(connected):
    names = [f"task-{number}" for number in range(20)]
    first = connected(socket(), {"env.tasks": names}).tasks
    second = connected(socket(), {"env.tasks": names[::-1]}).tasks
    assert first.test_rows == second.test_rows
    assert len(first.test_rows) == 5
    assert not any(row in first.test_rows for row in first.train_rows)


def test_a_refused_seed_is_not_sent(connected):
    environment = connected(http(gate=lambda path, body: "seed" in body and JSONResponse({"detail": "extra"}, 422)))
    assert environment.tasks.held_out(1)[0].reset == {}
    assert scores(environment) == FULL_MARKS


class Described(Action):
    kind: str = Field(description="One of: animal, fruit or vehicle")


def test_values_in_a_description_become_the_enum_unless_overridden(connected):
    field = connected(standard.standard(action=Described)).actions.schema["properties"]["kind"]
    assert field["enum"] == ["animal", "fruit", "vehicle"]
    free = connected(standard.standard(action=Described), {"actions.choices": {"kind": []}})
    assert free.actions.schema["properties"]["kind"]["type"] == "string"


@pytest.mark.parametrize(("name", "settings"), [("legal_moves", {}), ("menu", {"actions.choices.kind": "menu"})])
def test_choices_come_from_each_turns_observation(connected, name, settings):
    app = standard.standard(action=Described, show=lambda quiz: {name: [quiz.answer]})
    assert scores(connected(app, settings), RandomPolicy()) == FULL_MARKS
