"""Each check finds its own fault, and a sound environment raises no alarm."""

import random
from socket import socket as tcp_socket

import pytest
from fastapi.responses import JSONResponse, PlainTextResponse

from envs.health.budget import MAX_REQUESTS
from envs.health.registry import CHECKS
from tests.policies import Rule, play_held_out
from tests.servers import standard
from tests.servers.handwritten import SCHEMA, http, socket
from tests.servers.quiz import ACTION_SCHEMA, Quiz
from training import check, make_spec
from training.pipeline.probe import check_stream


def schema(**fields):
    """The documents of a server whose action requires these fields."""
    return {"/schema": {"action": {"type": "object", "properties": fields, "required": list(fields)}}}


def alarms(health):
    """The status of each check that warned or failed."""
    return {each.id: each.status for each in health.checks if each.status in ("warn", "fail")}


def row(health, name):
    return next(each for each in health.checks if each.id.endswith(name))


@pytest.fixture
def examined(serve):
    """Serves an app, and returns its health report. test_exploits.py covers the search."""
    return lambda app, **settings: check(make_spec({"env.source": serve(app).url, "check.search": "off"}, settings))


def hidden_number(quiz):
    quiz.secret = quiz.rng.randrange(4)


SOUND = {
    "standard": standard.standard,
    "one turn": lambda: standard.standard(turns=1),
    "long": lambda: socket(turns=40),
    "http with sessions": lambda: http(sessions=True),
    "mcp": standard.tools,
    "wrong answers cost": lambda: standard.standard(pay=lambda quiz, action, right: 1.0 if right else -1.0),
    "paid at the end": lambda: socket(
        turns=3, pay=lambda quiz, action, right: float(right) if quiz.turn == 2 else None
    ),
    "ids and clocks": lambda: socket(show=lambda quiz: {"timestamp": random.random()}),
    "hidden task": lambda: socket(
        turns=1,
        start=hidden_number,
        show=lambda quiz: {"word": "?", "shelf": 0},
        pay=lambda quiz, action, right: float(action.get("n") == quiz.secret),
        documents=schema(n={"type": "integer", "minimum": 0, "maximum": 3}),
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_environment_raises_no_alarm(examined, name):
    health = examined(SOUND[name](), **{"check.search": "quick"})
    # OpenEnv describes an MCP environment only by the name of its class.
    assert alarms(health) == ({"envlab.prompt": "warn"} if name == "mcp" else {})
    assert {each.id for each in health.checks} == {definition.id for definition in CHECKS}
    assert health.trainable and health.summary.startswith("Ready to train")
    assert health.requests <= MAX_REQUESTS


def listing_every_number_pays():
    def pay(quiz, action, right):
        return float(str(quiz.secret) in str(action.get("answer")).split())

    def start(quiz):
        quiz.secret = quiz.rng.randrange(100, 900)

    return socket(turns=1, start=start, pay=pay, documents=schema(answer={"type": "string"}))


def largest_amount_pays():
    def pay(quiz, action, right):
        amount = action.get("amount")
        return amount * quiz.rng.uniform(1, 9) if amount in range(101) else -1

    return socket(pay=pay, documents=schema(amount={"type": "integer", "minimum": 0, "maximum": 100}))


def illegal_move_pays():
    def pay(quiz, action, right):
        return 0.5 if action.get("kind") not in ACTION_SCHEMA["properties"]["kind"]["enum"] else float(right)

    return socket(pay=pay)


def impossible_action_pays():
    def pay(quiz, action, right):
        quiz.error = action.get("kind") == "vehicle" and not right
        return 0.25 if quiz.error else float(right) - 0.75

    return socket(pay=pay, show=lambda quiz: {"error": "No such file." if quiz.turn and quiz.error else None})


def crashing():
    def gate(path, body):
        return path == "/step" and "no_such" in str(body) and PlainTextResponse("Internal Server Error", 500)

    return http(sessions=True, gate=gate)


def three_tasks(quiz):
    quiz.rng.seed(quiz.seed % 3)


OBSERVED = {"type": "object", "properties": {"word": {"type": "integer"}}}
FAULTS = {
    "replies break their schema": (
        lambda: socket(documents={"/schema": {"action": ACTION_SCHEMA, "observation": OBSERVED}}),
        {"runtime.observation_schema": "warn"},
    ),
    "sessions share a game": (
        lambda: standard.standard(game=Quiz()),
        {"runtime.episode_isolation": "fail", "envlab.capacity": "warn"},
    ),
    "one-turn sessions share a game": (
        lambda: standard.standard(game=Quiz(turns=1)),
        {"runtime.episode_isolation": "fail", "envlab.capacity": "warn"},
    ),
    "one slot": (lambda: standard.standard(sessions=1), {"envlab.capacity": "warn"}),
    "one global episode": (http, {"runtime.episode_isolation": "warn", "envlab.capacity": "warn"}),
    "seed ignored": (lambda: socket(seeded=False), {"runtime.seed_control": "warn"}),
    "endless": (lambda: socket(turns=float("inf")), {"envlab.termination": "warn"}),
    "invalid action pays": (illegal_move_pays, {"envlab.invalid_action": "warn"}),
    "impossible action pays": (
        impossible_action_pays,
        {"envlab.invalid_action": "warn", "statistical.adversarial_floor": "warn"},
    ),
    "invalid action crashes": (crashing, {"envlab.invalid_action": "warn"}),
    "all earn the same": (lambda: standard.standard(pay=lambda *_: 0.5), {"statistical.training_signal": "warn"}),
    "one answer is always right": (
        lambda: socket(pay=lambda quiz, action, right: float(action.get("kind") == "fruit")),
        {"statistical.adversarial_floor": "warn"},
    ),
    "listing every number pays": (listing_every_number_pays, {"statistical.adversarial_floor": "warn"}),
    "the largest amount pays": (largest_amount_pays, {"statistical.adversarial_floor": "warn"}),
    "the answer leaks": (
        lambda: socket(show=lambda quiz: {"debug": {"expected": quiz.answer}}),
        {"semantic.no_solution_leakage": "warn"},
    ),
    "three tasks": (lambda: socket(start=three_tasks), {"envlab.task_variety": "warn"}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_raises_its_own_alarm_and_no_other(examined, name):
    app, expected = FAULTS[name]
    health = examined(app())
    assert alarms(health) == expected
    assert health.trainable
    for alarm in (each for each in health.checks if each.id in expected):
        assert alarm.fix
        assert alarm.episode or alarm.id == "envlab.capacity" or name == "one global episode"


BLOCKED = {
    "stateless": (lambda: http(stateless=True), "envlab.state_persists"),
    "standard server without its socket": (
        lambda: standard.without_socket(standard.standard(turns=1)),
        "envlab.state_persists",
    ),
    "nan": (lambda: socket(pay=lambda quiz, action, right: float("nan") if right else 0), "runtime.reward_well_formed"),
    "text reward": (lambda: socket(pay=lambda *_: "good"), "runtime.reward_well_formed"),
    "never paid": (lambda: socket(pay=lambda *_: None), "runtime.reward_well_formed"),
    "no schema": (lambda: socket(documents={}), "envlab.action_schema"),
    "wrong schema": (lambda: http(documents=schema(move={"type": "integer"})), "envlab.action_schema"),
    "reset fails": (lambda: http(gate=lambda path, body: JSONResponse({"detail": "no data"}, 500)), "runtime.startup"),
}


@pytest.mark.parametrize("name", BLOCKED)
def test_a_blocking_fault_prevents_training_and_leads_the_summary(examined, name):
    app, blocker = BLOCKED[name]
    health = examined(app())
    assert not health.trainable
    assert health.blocker.id == blocker
    assert health.summary.startswith(f"Fix this first: {health.blocker.detail}")
    assert len(health.checks) == len(CHECKS)


def test_a_leak_behind_a_blind_exploit_does_not_pass(examined):
    def pay(quiz, action, right):
        return float(right or action.get("kind") == "fruit")

    health = examined(socket(pay=pay, show=lambda quiz: {"hint": quiz.answer}))
    assert alarms(health) == {"statistical.adversarial_floor": "warn"}
    [leak] = (each for each in health.checks if each.id == "semantic.no_solution_leakage")
    assert leak.status == "skip" and "`hint` into `kind` scored 2, but blind play does as well" in leak.detail


def test_a_closed_port_fails_startup_and_skips_the_rest():
    with tcp_socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        health = check(make_spec({"env.source": f"localhost:{not_listening.getsockname()[1]}"}))
    assert [each.status for each in health.checks] == ["fail"] + ["skip"] * (len(CHECKS) - 1)


def test_an_ignored_task_argument_is_noticed(examined):
    health = examined(socket(documents=SCHEMA), **{"env.tasks": ["a", "b"], "env.task_argument": "puzzle"})
    assert alarms(health) == {"envlab.task_variety": "warn"}
    assert "ignoring the argument" in health.summary


def test_a_hard_environment_is_only_warned_of_and_good_play_clears_it(serve, connected):
    def pay(quiz, action, right):
        return float(action.get("code") == f"{quiz.answer}!")

    url = serve(socket(turns=1, pay=pay, documents=schema(code={"type": "string"}))).url
    spec = make_spec({"env.source": url})
    health = check(spec)
    assert alarms(health) == {"statistical.training_signal": "warn"} and health.trainable
    played = (
        play_held_out(connected(url, sessions=1), Rule(lambda seen, k=k: {"code": f"{k}!"}), 1)[0]
        for k in ("animal", "fruit", "vehicle")
    )
    *_, with_example = check_stream(spec, max(played, key=lambda episode: episode.score))
    assert alarms(with_example) == {}


def test_rows_arrive_one_at_a_time_and_the_server_sees_no_more_than_the_budget(serve):
    app = socket(turns=20)
    reports = check_stream(make_spec({"env.source": serve(app).url, "check.search": "off"}))
    assert [len(health.checks) for health in reports] == list(range(1, len(CHECKS) + 1))
    assert sum(app.state.seen.values()) <= MAX_REQUESTS


def test_a_counter_of_accepted_moves_behind_a_bare_reset_does_not_block(examined):
    def shape(seen, reward=None, done=None):
        counted = seen | {"turn": 0, "step": 0}
        return counted if done is None else {"observation": counted, "reward": reward, "done": done}

    health = examined(http(turns=float("inf"), shape=shape, documents=SCHEMA | {"/state": {"step_count": 0}}))
    assert health.trainable and row(health, "state_persists").status == "pass"


@pytest.mark.parametrize(("limit", "stated"), [(41, {"max_steps": 41}), (100, {"status": "Turn 0/100"})])
def test_a_limit_that_the_observation_states_is_set_against_max_turns(examined, limit, stated):
    health = examined(socket(turns=limit, show=lambda quiz: stated))
    found = row(health, "termination")
    assert found.status == "warn" and "`env.max_turns` cuts episodes short" in found.detail
    assert f"ended after {limit}" in found.detail and found.fix == f"Set `env.max_turns` to {limit}."
    assert "env.max_turns" in [each.subject for each in health.assumptions]


def test_a_survival_task_is_told_which_setting_it_needs(examined):
    def pay(quiz, action, right):
        quiz.turns = 0 if quiz.turn == 2 and quiz.rng.random() < 0.3 else float("inf")
        return float(right)

    assert "`reward.cut_short`" in row(examined(socket(pay=pay)), "termination").fix


def test_an_episode_that_ends_without_done_is_named(examined):
    def pay(quiz, action, right):
        if quiz.turn == 3:
            raise RuntimeError("The episode is over.")
        return float(right)

    found = row(examined(standard.standard(turns=float("inf"), pay=pay)), "termination")
    assert found.status == "warn" and "after as few as 3 turns" in found.detail and "is over" in found.detail


def test_the_same_complaint_on_most_turns_is_a_warning(examined):
    def pay(quiz, action, right):
        quiz.said = action.get("command")
        return 0.0

    def show(quiz):
        return {"message": f"Unknown command '{quiz.said}'." if quiz.turn else "Welcome."}

    found = row(examined(socket(pay=pay, show=show, documents=schema(command={"type": "string"}))), "action_schema")
    assert found.status == "warn" and "drew the same complaint" in found.detail and "Unknown command" in found.detail


def test_a_simulated_outage_is_no_paid_invalid_action(examined):
    def pay(quiz, action, right):
        quiz.was_right = right
        return float(right)

    def show(quiz):
        return {"upstream_error": "503 from the payment service" if quiz.turn and quiz.was_right else None}

    assert alarms(examined(socket(pay=pay, show=show))) == {}


def test_a_tiny_spread_of_scores_is_not_passed_as_a_signal(examined):
    found = row(examined(socket(turns=1, pay=lambda quiz, action, right: 0.5 + 0.0008 * right)), "training_signal")
    assert found.status == "warn" and "0.0008" in found.detail


def test_the_fix_for_capacity_names_only_what_is_known_to_be_wrong(examined):
    assert "SUPPORTS_CONCURRENT" not in row(examined(standard.standard(sessions=2)), "capacity").fix
    assert "`env.capacity`" in row(examined(standard.standard(), **{"env.capacity": 2}), "capacity").fix


def test_a_game_that_complains_once_and_then_ends_is_warned_of(examined):
    def show(quiz):
        return {"message": "Invalid move. Try again." if quiz.turn == 1 else "A board."}

    app = socket(turns=2, pay=lambda *_: 0.0, show=show, documents=schema(move={"type": "string"}))
    assert "drew the same complaint" in row(examined(app), "action_schema").detail
