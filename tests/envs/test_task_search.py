"""Finding task ids and the reset argument that takes them, and saying what was assumed."""

import itertools
import random
import time
import uuid

import pytest
from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import JSONResponse, PlainTextResponse

from envs.core.errors import Rejected
from envs.sources.transports.wording import ids_in_text
from tests.policies import scores
from tests.servers.handwritten import SCHEMA, http, nested, socket, with_documents
from tests.servers.standard import standard

IDS = ["north", "south", "west"]
LISTED = SCHEMA | {"/tasks": IDS}
HUNDRED = [f"case_{number:03}" for number in range(100)]
RIDDLES = {"north": "What is cold?", "south": "What is warm?", "west": "What is wet?"}


def rows(argument, ids=IDS):
    return [{argument: each} for each in ids]


def riddle(argument):
    """A first observation that follows the task without naming it. An unknown id gives the first."""
    return lambda quiz: {"riddle": RIDDLES.get(quiz.arguments.get(argument), RIDDLES["north"])}


def details(environment):
    return " ".join(assumption.detail for assumption in environment.assumptions)


def fixed(show, documents=LISTED, **options):
    """A server whose observation is only what `show` makes of the reset arguments."""

    def shape(seen, reward=None, done=None):
        return nested({key: seen[key] for key in seen if key not in ("word", "shelf")}, reward, done)

    return http(shape=shape, show=show, documents=documents, **options)


@pytest.mark.parametrize("seeded", [True, False])
def test_the_argument_is_found_by_its_effect_among_random_ids_and_clocks(connected, seeded):
    def show(quiz):
        return {"text": f"Ticket {uuid.uuid4().hex[:6]} at {time.time()}: {riddle('scenario')(quiz)['riddle']}"}

    environment = connected(socket(documents=LISTED, seeded=seeded, show=show))
    assert environment.tasks.train_rows == rows("scenario")
    assert "3 tasks come from /tasks, selected by `scenario` (confirmed" in details(environment)


def test_ids_that_select_nothing_are_not_tasks(connected):
    environment = connected(fixed(lambda quiz: {"ticket": f"T{random.randrange(10**6):06}", "now": time.time()}))
    assert environment.tasks.offered == [{}]
    unused = environment.assumptions[-1]
    assert "3 tasks from /tasks left out" in unused.detail
    assert "env.task_argument" in unused.undo


def test_tasks_handed_out_in_rotation_confirm_no_argument(connected):
    turns = itertools.cycle(IDS)
    environment = connected(fixed(lambda quiz: {"task_id": next(turns)} if quiz.turn == 0 else {}))
    assert "(not confirmed" in details(environment)


def test_an_echo_of_any_argument_does_not_pass_for_its_effect(connected):
    environment = connected(fixed(lambda quiz: {"sent": quiz.arguments} | riddle("family")(quiz)))
    assert environment.tasks.train_rows == rows("family")


def test_tasks_that_start_alike_are_told_apart_by_a_step(connected):
    environment = connected(fixed(lambda quiz: riddle("task")(quiz) if quiz.turn else {}))
    assert environment.tasks.train_rows == rows("task")
    assert "(confirmed" in details(environment)


def test_tasks_that_play_alike_are_confirmed_by_the_refusal_of_an_unknown_id(connected):
    def gate(path, body):
        return body.get("task_name", "north") not in IDS and JSONResponse({"detail": "No."}, 400)

    environment = connected(fixed(lambda quiz: {}, gate=gate))
    assert environment.tasks.train_rows == rows("task_name")


def test_ids_that_are_keys_are_sent_as_integers_where_text_selects_nothing(connected):
    documents = SCHEMA | {"/tasks": {"1": {}, "2": {}}}
    app = fixed(lambda quiz: {"size": {1: "small", 2: "large"}.get(quiz.arguments.get("task_id"))}, documents)
    assert connected(app).tasks.train_rows == rows("task_id", [1, 2])


def test_an_argument_that_is_read_only_from_the_query_is_found(connected):
    app = with_documents(FastAPI(openapi_url=None), LISTED)

    @app.post("/reset")
    def reset(request: Request):
        return {"riddle": RIDDLES[request.query_params.get("task_id", "north")]}

    app.post("/step")(lambda: {"reward": 0, "done": True})
    environment = connected(app)
    assert environment.tasks.train_rows == rows("task_id")
    assert environment.pool.reset({"task_id": "west"})[1].observation == {"riddle": RIDDLES["west"]}


@pytest.mark.parametrize(
    ("field", "value", "argument"),
    [("available_tasks", ",".join(HUNDRED), "task_id"), ("puzzles", HUNDRED, "puzzle")],
    ids=["commas", "list"],
)
def test_ids_in_the_first_observation_are_found(connected, field, value, argument):
    def show(quiz):
        return {field: value, "goal": f"Solve {str(quiz.arguments.get(argument))[::-1]}."}

    environment = connected(standard(show=show))
    assert sorted(row[argument] for row in environment.tasks.offered) == HUNDRED
    assert len(environment.tasks.test_rows) == 25
    assert f"100 tasks come from `{field}` in the first observation" in details(environment)


def test_a_list_in_the_observation_that_is_part_of_the_game_is_not_taken_for_tasks(connected):
    assert connected(standard(show=lambda quiz: {"open_tasks": ["wash", "dry"]})).tasks.offered == [{}]


def refusing(quiz):
    if (task := quiz.arguments.get("task", HUNDRED[0])) not in HUNDRED:
        raise ValueError(f"Unknown task {task!r}. Choose from {HUNDRED}")


def test_ids_in_a_long_refusal_are_all_found(connected):
    def gate(path, body):
        refusal = {"detail": {"error": "Unknown task", "known": HUNDRED}}
        return body.get("task", HUNDRED[0]) not in HUNDRED and JSONResponse(refusal, 404)

    for app in (standard(start=refusing), http(gate=gate)):
        environment = connected(app)
        assert sorted(row["task"] for row in environment.tasks.offered) == HUNDRED
        assert "refusal of an unknown id" in details(environment)


def test_ids_in_the_reason_of_a_close_frame_are_found(connected):
    app = with_documents(FastAPI(openapi_url=None), SCHEMA)

    @app.websocket("/ws")
    async def serve(connection: WebSocket):
        await connection.accept()
        async for message in connection.iter_json():
            task = message.get("data", {}).get("task_id", "north")
            if task not in IDS:
                await connection.close(1008, "Choose north, south or west")
                return
            await connection.send_json({"type": "observation", "data": nested({"riddle": RIDDLES[task]})})

    assert connected(app, {"env.dialect": "websocket"}).tasks.train_rows == rows("task_id")


def test_a_server_that_needs_a_task_is_given_one_from_its_refusal(connected):
    def gate(path, body):
        refusal = {"detail": "task_id must be one of north, south or west"}
        return path == "/reset" and body.get("task_id") not in IDS and JSONResponse(refusal, 400)

    environment = connected(http(gate=gate, show=riddle("task_id")))
    assert environment.tasks.train_rows == rows("task_id")
    assert scores(environment) == [2.0] * 6


def test_a_server_that_keeps_an_unknown_id_is_given_its_default_back(connected):
    kept = {"task": "north"}

    def gate(path, body):
        kept["task"] = body.get("task", kept["task"])
        return kept["task"] != "north" and PlainTextResponse("Oops", 500)

    assert scores(connected(http(gate=gate, show=lambda quiz: kept))) == [2.0] * 6


def test_a_server_that_closes_the_socket_over_an_unknown_id_is_still_played(connected):
    def fault(count, message, game):
        return "drop" if "task_id" in message["data"] else None

    assert scores(connected(socket(sessions=1, fault=fault))) == [2.0] * 6


def test_a_guessed_level_that_falls_back_to_the_default_is_left_out(connected):
    def show(quiz):
        return {"task_mode": "hard" if quiz.arguments.get("task_mode") == "hard" else "easy"}

    environment = connected(fixed(show, SCHEMA))
    assert environment.tasks.offered == rows("task_mode", ["easy", "hard"])
    assert environment.assumptions[-1].detail.endswith("select them: medium.")


def test_a_spaces_manifest_is_read(serve, connected, hub):
    space = serve(http(show=riddle("task")))
    described = {"id": "ada/quiz", "private": False, "host": space.url, "runtime": {"stage": "RUNNING"}}
    hub.app.get("/api/spaces/ada/quiz")(lambda: described)
    hub.app.router.routes.insert(0, hub.app.router.routes.pop())
    hub.repos["spaces", "ada/quiz"] = {"openenv.yaml": b"tasks: [north, south, west]"}
    assert connected("ada/quiz").tasks.train_rows == rows("task")


def test_an_ignored_seed_is_reported_with_the_argument_to_set(connected):
    def start(quiz):
        if "dataset_name" in quiz.arguments:
            raise ValueError("size must be given with dataset_name")

    source, held_out = connected(standard(seeded=False, start=start)).assumptions
    assert "size must be given with dataset_name" in source.detail
    assert '`env.tasks` as objects such as [{"dataset_name": ...}]' in source.undo
    assert "the seed does not fix the task" in held_out.detail


def test_the_users_own_tasks_are_kept_and_tested(connected):
    environment = connected(fixed(riddle("task")), {"env.tasks": rows("puzzle")})
    assert environment.tasks.train_rows == rows("puzzle")
    assert "3 tasks come from `env.tasks`, selected by their whole rows (not confirmed" in details(environment)
    assert "3 tasks offered but neither trained on nor held out: task=north" in details(environment)


@pytest.mark.parametrize("ids", [["west"], ["south", "west"]])
def test_the_argument_for_the_users_ids_is_found(connected, ids):
    assert connected(fixed(riddle("family"), SCHEMA), {"env.tasks": ids}).tasks.train_rows == rows("family", ids)


def test_a_mistyped_id_is_refused_and_not_sent_under_a_name_that_is_ignored(connected):
    def gate(path, body):
        return body.get("task", "north") not in IDS and JSONResponse({"detail": "No such task."}, 400)

    with pytest.raises(Rejected, match=r"No such task.*env.tasks"):
        connected(fixed(riddle("task"), SCHEMA, gate=gate, pay=lambda *_: 0), {"env.tasks": ["nroth"]})


def test_a_bundled_environment_says_what_it_trains_on(connected):
    environment = connected("triage", {"env.tasks": ["release_week"]})
    source, held_out, unused = environment.assumptions
    assert (
        source.detail == "1 task comes from `env.tasks`, selected by `scenario`, with content generated from the seed."
    )
    assert held_out.detail == "Training and evaluation use the same reset arguments: only the seeds differ."
    assert "offered but neither trained on nor held out" in unused.detail
    assert all(each.kind == "tasks" and "env.tasks" in each.undo for each in environment.assumptions)


@pytest.mark.parametrize(("pay", "is_guess"), [(None, False), (lambda *_: 0.0, True)])
def test_a_step_body_that_could_not_be_confirmed_is_reported(connected, pay, is_guess):
    environment = connected(http(wrapped=False, lenient=True, pay=pay))
    assert ("env.step_body" in [each.subject for each in environment.assumptions]) == is_guess


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Input should be 'easy', 'very hard' or 'a-1.2'", ["easy", "very hard", "a-1.2"]),
        ("Current task: fix_query | write_join", ["fix_query", "write_join"]),
        ("Unknown task, sorry. Valid: 1, 2, and 3.", ["1", "2", "3"]),
        ("No such task.", []),
    ],
)
def test_an_enumeration_is_read_from_a_text(text, ids):
    assert ids_in_text(text) == ids
