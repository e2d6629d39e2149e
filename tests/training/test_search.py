"""Search: the table of values, the scouts that fill it, and the targets that follow."""

import json

import pytest

from envs.core.policy import Start
from envs.play.baselines import Script
from envs.play.episode import play
from envs.schema.closed import closed_actions
from envs.schema.normalise import normalise
from tests.models import local_policy, random_model
from tests.policies import play_held_out
from tests.servers.games import Corridor, Gamble
from tests.servers.handwritten import socket
from training.learning.search.regret import Regret, has_mastered, measure_regret
from training.learning.search.scouts import Search
from training.learning.search.targets import SOFTNESS, utilities
from training.learning.search.values import END, ValueTable
from training.learning.states import States


def object_of(required, **properties):
    return normalise({"type": "object", "properties": properties, "required": required})[0]


def test_actions_are_listed_if_they_are_few():
    level = {"type": "integer", "minimum": 1, "maximum": 2}
    assert closed_actions(object_of(["level"], level=level, loud={"type": "boolean"})) == [
        {"level": level} | loud for level in (1, 2) for loud in ({}, {"loud": False}, {"loud": True})
    ]
    for open_field in ({"type": "string"}, {"type": "integer"}, level | {"maximum": 10**9}, {"type": "number"}):
        assert closed_actions(object_of(["value"], value=open_field)) is None


def test_short_lists_of_closed_choices_are_listed():
    def listed(**keywords):
        actions = closed_actions(object_of(["tags"], tags={"type": "array", **keywords}))
        return actions and ["".join(action["tags"]) for action in actions]

    letter = {"enum": ["a", "b"]}
    assert listed(items=letter, maxItems=2) == ["", "a", "b", "aa", "ab", "ba", "bb"]
    assert listed(items=letter, minItems=1, maxItems=1) == ["a", "b"]
    assert listed(prefixItems=[letter, {"enum": ["x"]}]) == ["ax", "bx"]
    assert listed(items=letter, maxItems=200) is None
    assert listed(items={"type": "string"}, maxItems=1) is None


def test_a_value_is_the_mean_reward_and_the_best_that_follows():
    table = ValueTable()
    tries = [(1, "stay", 0, 1), (1, "go", 0.1, 2), (2, "bet", 1, END), (2, "bet", 0, END), (2, "fold", 0.2, END)]
    for state, action, reward, next_state in tries:
        table.record(table.visit(state, [], task=0), action, reward, next_state)
    table.record_last_reward(0)
    values = ValueTable.from_json(table.to_json()).solve([1], discount=0.5).values
    assert values[2] == pytest.approx({"bet": 0.5, "fold": 0.2})
    assert values[1] == pytest.approx({"go": 0.35, "stay": 0.175})


def test_looking_first_is_worth_more_than_a_guess_that_is_right_half_the_time():
    found = utilities({"lucky guess": 1.0, "look": 0.95, "unlucky guess": 0.0}, SOFTNESS)
    assert found.keys() == {"lucky guess", "look"}
    assert found["lucky guess"] == 1 > found["look"] > 0.5


def best_first_move(environment, move, steps):
    """What search prefers at the start, beside a model that only ever plays `move`."""
    search = Search(environment, States(0), 0.95, ValueTable())
    for step in range(steps):
        starts = [Start(environment.tasks.training(0, step))]
        episodes = play(environment, Script(({"kind": move},)), starts)
        search.learn_from(episodes)
        roots = search.roots(episodes)
        before = environment.pool.requests
        values = search.explore(roots, 600, step, lambda ended: None).values[roots[0].state]
        assert environment.pool.requests - before < 600 * 1.5
    return json.loads(max(values, key=values.get))["kind"], episodes[0].first_observation


def test_scouts_find_a_far_reward_that_the_model_never_reaches(connected):
    environment = connected(socket(game=Corridor, doors=6), {"env.max_turns": 8})
    move, opening = best_first_move(environment, "fruit", steps=1)
    assert move == opening["signs"].split()[0]


def test_values_kept_across_steps_prefer_a_good_gamble_to_the_safe_constant(connected):
    assert best_first_move(connected(socket(game=Gamble)), "fruit", steps=3)[0] == "animal"


def test_an_action_is_spelt_with_the_tokens_that_the_model_would_have_chosen(connected, tokenizer):
    names = ["re", "reject", "request", "request_info", "a b", 'say "x"', "é", "12", "120"]
    schema = {"type": "object", "properties": {"kind": {"enum": names}, "n": {"enum": [1, 10]}}, "required": ["kind"]}
    environment = connected(socket(turns=1), {"env.action_schema": schema})
    policy = local_policy(random_model(), tokenizer, environment, 5.0)
    turns = [episode.turns[0] for episode in play_held_out(environment, policy, 200)]
    assert {turn.action["kind"] for turn in turns} == set(names)
    for turn in turns:
        spelt = policy.spell([turn], turn.action)
        assert spelt.reply == turn.sample.reply
        assert [(each.position, each.allowed) for each in spelt.choices] == [
            (each.position, each.allowed) for each in turn.sample.choices
        ]


@pytest.mark.parametrize(
    ("calls", "move", "expected"),
    [(600, "animal", (0, True)), (600, "vehicle", (1, True)), (0, "vehicle", (None, False))],
)
def test_regret_is_0_for_the_best_action_and_1_for_the_worst(connected, calls, move, expected):
    class OneDoor(Corridor):
        def reset(self, seed=None, **arguments):
            self.seed, self.signs = seed, ["animal"]
            return self.observe()

    environment = connected(socket(game=OneDoor), {"env.max_turns": 2})
    search = Search(environment, States(0), 0.95, ValueTable())
    episodes = play_held_out(environment, Script(({"kind": move},)), 2)
    search.learn_from(episodes)
    solution = search.explore(search.roots(episodes), calls, 0, lambda ended: None)
    assert measure_regret(search, solution, episodes) == expected


@pytest.mark.parametrize(
    ("earlier", "latest", "expected"),
    [
        ([0.5, 0, 0.02, 0], Regret(0, True), True),
        ([0.5, 0, 0], Regret(0, True), False),
        ([0, 0], Regret(0, True), False),
        ([0, None, 0], Regret(0, True), False),
        ([0, 0, 0], Regret(0.03, True), False),
        ([0, 0, 0], Regret(0, False), False),
    ],
    ids=["mastered", "too lately", "too few tasks", "not measured", "a slip just now", "an action is untried"],
)
def test_mastery_takes_low_regret_on_many_tasks_and_a_finished_search(earlier, latest, expected):
    assert has_mastered(earlier, latest, tasks_per_step=24) == expected
