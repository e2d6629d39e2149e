"""Choices that a server does not state are kept only if it confirms them."""

import itertools
import random
import uuid

import pytest
from fastapi import FastAPI, HTTPException
from openenv.core.env_server import Action
from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from envs.core.errors import Rejected
from envs.sources.discovery.choices.step_probe import MAX_TURNS
from tests.servers import standard

VERBS = ["run", "finish"]
HINT = "'run' to execute code, 'finish' to hand in"


def server(respond, fields, first_observation=lambda seed: {"task": "Do it."}, goal="A test."):
    """An HTTP server whose action has a free string for each of `fields`, which maps names to descriptions.

    `respond(action, seed, earlier_actions)` gives a step's observation, which may hold `reward`.
    """
    app = FastAPI(openapi_url=None)
    properties = {name: {"type": "string", "description": description} for name, description in fields.items()}
    app.get("/schema")(lambda: {"action": {"type": "object", "properties": properties, "required": list(fields)}})
    app.get("/metadata")(lambda: {"description": goal})

    @app.post("/reset")
    async def reset(body: dict):
        app.state.seed = body.get("seed", 0)
        app.state.earlier = []
        return {"observation": first_observation(app.state.seed)}

    @app.post("/step")
    async def step(body: dict):
        if "action" not in body:
            raise HTTPException(422, "action: field required")
        seen = respond(body["action"], app.state.seed, app.state.earlier)
        app.state.earlier.append(body["action"])
        return {"reward": seen.pop("reward", 0.0), "observation": seen, "done": False}

    return app


def knows(verbs, complaint="Unknown action {verb!r}.", field="verb"):
    """A `respond` that carries out these verbs, and answers anything else with the complaint."""

    def respond(action, seed, earlier):
        verb = action[field]
        return {"message": f"Did {verbs.index(verb)}." if verb in verbs else complaint.format(verb=verb)}

    return respond


def noisy(respond):
    """Adds a random id, a slow clock, a coin, and echoes of the action."""
    ticks = itertools.count()
    rng = random.Random(0)

    def with_noise(action, *state):
        noise = {"ref": uuid.uuid4().hex, "clock": next(ticks) // 4, "coin": rng.random() < 0.5}
        echoes = {"echo": f"You said {action['verb'].upper()}", "length": len(action["verb"])}
        return respond(action, *state) | noise | echoes

    return with_noise


def refuses(action, seed, earlier):
    if action["verb"] not in VERBS:
        raise HTTPException(400, "No.")
    return {"message": "Fine."}


@pytest.mark.parametrize(
    "respond",
    [knows(VERBS), knows(VERBS, "Nothing happens."), noisy(knows(VERBS)), noisy(knows(VERBS, "Hm.")), refuses],
    ids=["complains", "ignores", "noisy", "noisy and ignores", "refuses"],
)
def test_described_values_that_the_server_tells_from_junk_become_choices(connected, respond):
    actions = connected(server(respond, {"verb": HINT})).actions
    assert actions.schema["properties"]["verb"]["enum"] == VERBS
    assert "differently from junk" in actions.assumptions()[0].detail


def lucky(seed):
    """An unseeded grader whose right answer is always one of the examples."""
    rng = random.Random(seed)
    return lambda action, *_: {"reward": float(action["verb"] == rng.choice(["street", "city", "zip"]))}


@pytest.mark.parametrize(
    "respond",
    [
        lambda *_: {"message": "Noted."},
        noisy(lambda *_: {"message": "Noted."}),
        lambda action, *_: {"reward": float(action["verb"] == "city")},
        lambda action, *_: {"reward": sum(word in action["verb"] for word in ("street", "city", "zip"))},
        lambda action, *_: {"message": "Done." if action["verb"].split()[0] in "street city zip" else "Invalid."},
        *map(lucky, range(4)),
    ],
    ids=["alike", "noisy", "one is right", "keywords pay", "takes arguments", *(f"unseeded {n}" for n in range(4))],
)
def test_a_description_that_the_server_does_not_confirm_leaves_free_text(connected, respond):
    environment = connected(server(respond, {"verb": "Postal address (street, city, zip)"}))
    assert environment.actions.schema["properties"]["verb"]["type"] == "string"
    assert "mentions street, city, zip" in environment.assumptions[-1].detail


def test_stated_values_win_where_the_server_answers_everything_alike(connected):
    environment = connected(server(lambda *_: {"message": "Noted."}, {"verb": "One of: run, finish"}))
    assert environment.actions.guessed == {"verb": VERBS}
    assert environment.pool.requests == 0


@pytest.mark.parametrize(
    ("complaint", "options"),
    [
        ("Unknown action. Valid: run, finish", {}),
        ("Invalid verb {verb!r}. Use 'run' or 'finish' here", {}),
        ("Unknown action.", {"goal": "Write code. The actions are run and finish."}),
        ("Hm.", {"first_observation": lambda seed: {"rules": "You may:\n- run: execute code\n- finish: hand in"}}),
    ],
    ids=["complaint", "quoted complaint", "goal", "observation"],
)
def test_a_vocabulary_is_found_outside_the_schema(connected, complaint, options):
    assert connected(server(knows(VERBS, complaint), {"verb": ""}, **options)).actions.guessed == {"verb": VERBS}


@pytest.mark.parametrize("where", ["complaint", "observation"])
@pytest.mark.parametrize("varies_by", ["task", "turn"])
def test_a_list_that_holds_in_one_state_only_is_not_fixed_for_all(connected, where, varies_by):
    def exits(seed, turn):
        room = seed if varies_by == "task" else turn
        return [f"north{room}", f"south{room}"]

    def first_observation(seed, turn=0):
        return {"room": f"Exits: {', '.join(exits(seed, turn))}" if where == "observation" else "Dark."}

    def respond(action, seed, earlier):
        here = exits(seed, len(earlier))
        complaint = f"Invalid move. Valid: {', '.join(here)}" if where == "complaint" else "Invalid move."
        return first_observation(seed, len(earlier) + 1) | knows(here, complaint)(action, seed, earlier)

    assert connected(server(respond, {"verb": ""}, first_observation)).actions.guessed == {}


def test_legal_actions_go_to_the_field_that_the_server_reads_them_from_though_it_is_unseeded(connected):
    legal = []

    def first_observation(seed):
        legal[:] = [uuid.uuid4().hex[:6] for _ in range(3)]
        return {"legal_actions": legal}

    app = server(knows(legal, field="action_verb"), {"action_note": "", "action_verb": ""}, first_observation)
    assert connected(app).actions.guessed == {"action_verb": "legal_actions"}


def test_the_users_setting_is_not_second_guessed(connected):
    environment = connected(server(knows(VERBS), {"verb": HINT}), {"actions.choices": {"verb": []}})
    assert environment.actions.guessed == {}
    assert environment.pool.requests == 0


def test_the_search_is_bounded_and_says_what_it_left_untried(connected):
    fields = {f"field{number}": "A part (a1, b1, c1)" for number in range(30)}
    environment = connected(server(lambda *_: {"message": "Noted."}, fields))
    assert environment.pool.requests <= 2 * MAX_TURNS + 1
    assert "`field29`: no choices could be tried" in environment.assumptions[-1].detail


def validated(error):
    class Validated(Action):
        kind: str = Field(description="The kind (animal, fruit, vehicle)")

        @field_validator("kind")
        @classmethod
        def known(cls, kind):
            if kind not in ("animal", "fruit", "vehicle"):
                raise error
            return kind

    return Validated


@pytest.mark.parametrize(
    ("error", "reason"),
    [(ValueError("no such kind"), "OpenEnv lost the reason"), (PydanticCustomError("kind", "no such kind"), "no such")],
)
def test_a_validator_confirms_choices_on_a_single_slot_and_its_reason_is_passed_on(connected, error, reason):
    environment = connected(standard.standard(sessions=1, action=validated(error)))
    assert environment.actions.guessed == {"kind": ["animal", "fruit", "vehicle"]}
    session, _ = environment.pool.reset({})
    with pytest.raises(Rejected, match=reason):
        session.step({"kind": "rock"})
