"""Classes for TRL, for Gymnasium and for OpenEnv, as environments, and the hooks that any environment takes."""

import inspect

import gymnasium
import pytest

import training
from envs.core.errors import EnvlabError
from envs.play.baselines import Oracle, RandomPolicy, Script
from envs.play.function_policy import FunctionPolicy
from tests.policies import Rule, play_held_out, scores
from tests.projects import write
from tests.servers import quiz
from tests.servers.handwritten import socket
from training.pipeline.play import Game

COUNTER = '''
import random

class Counter:
    def reset(self, target=None, **kwargs):
        self.total = 0
        self.added = []
        self.target = target or random.randint(1, 1000)
        return f" Count to {self.target}."

    def add(self, step: int, note: str | None = None) -> int:
        """Adds to the counter.

        Args:
            step: How much to add.
        """
        self.total += step
        self.added.append(step)
        return self.total

    @property
    def reward(self):
        return float(self.total == self.target)

def read(environments, **kwargs):
    return [10 * each.reward + sum(each.added) for each in environments]
'''
SPACES = """
import gymnasium, numpy as np
from gymnasium import spaces

class Echo(gymnasium.Env):
    def __init__(self, space):
        self.action_space = eval(space)
        self.observation_space = spaces.Box(0, 1, (2,))

    def reset(self, seed=None, options=None):
        return np.array([1 / 3, (options or {}).get("level", 0)], np.float32), {}

    def step(self, action):
        return np.zeros(2), np.float32(self.action_space.contains(action)), True, False, {}
"""
FINISH = {"tool_name": "finish", "arguments": {}}


def add(step):
    return {"tool_name": "add", "arguments": {"step": step}}


@pytest.fixture
def counter(tmp_path):
    return f"{write(tmp_path, {'counter.py': COUNTER})}/counter.py:Counter"


def test_a_trl_class_offers_its_typed_methods_and_is_paid_once_at_the_end(connected, counter):
    environment = connected(counter, {"env.tasks": [{"target": 3}], "env.max_turns": 3})
    adding, finishing = environment.actions.original["anyOf"]
    assert adding["description"] == "Adds to the counter."
    assert adding["properties"]["arguments"]["required"] == ["step"]
    assert adding["properties"]["arguments"]["properties"]["step"] == {
        "type": "integer",
        "description": "How much to add.",
    }
    assert finishing["properties"]["tool_name"] == {"const": "finish"}

    [episode] = play_held_out(environment, Script((add(1), add(2), FINISH)), 1)
    assert ([turn.reward for turn in episode.turns], episode.end_reason) == ([None, None, 1], "done")
    [cut] = play_held_out(environment, Script((add(1),)), 1)
    assert (cut.end_reason, cut.score) == ("max_turns", 1)


def test_only_tools_can_be_called_and_only_with_their_types(connected, counter):
    calls = ({"tool_name": "reset", "arguments": {}}, {"tool_name": "__init__", "arguments": {}}, add("1"))
    [episode] = play_held_out(connected(counter), Script(calls), 1)
    assert [bool(turn.error) for turn in episode.turns] == [True] * 3


def test_a_class_that_draws_from_the_global_generator_follows_the_seed(connected, counter):
    def openings():
        return [each.first_observation["prompt"] for each in play_held_out(connected(counter), Script((FINISH,)))]

    assert openings() == openings()
    assert len(set(openings())) == 6


def test_a_function_sees_each_instance_as_its_episode_left_it_and_reward_counts_once(connected, counter):
    tasks = [{"target": target} for target in (1, 2, 3)]
    settings = {"env.tasks": tasks, "env.capacity": 1, "reward.functions": counter.replace(":Counter", ":read")}
    assert scores(connected(counter, settings), Script((add(2), FINISH)), 3) == [2, 12, 2]


def test_what_reset_returns_is_appended_to_the_tasks_prompt(counter):
    prompt = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Listen."}]
    game = Game(training.make_spec({"env.source": counter, "env.tasks": [{"prompt": prompt, "target": 2}]}))
    shown = game.prompt(with_tokenizer=False)
    game.release()
    assert shown.startswith("system: Be exact.\n")
    assert shown.endswith("user: Listen. Count to 2.")


def test_a_gymnasium_id_plays_as_gymnasium_itself_does(connected):
    settings = {"env.action_names": ["left", "down", "right", "up"], "env.arguments": {"map_name": "8x8"}}
    for episode in play_held_out(connected("gymnasium:FrozenLake-v1", settings), RandomPolicy()):
        lake = gymnasium.make("FrozenLake-v1", map_name="8x8")
        expected = [lake.reset(seed=episode.reset["seed"])[0]]
        expected += [lake.step(settings["env.action_names"].index(each["action"]))[0] for each in episode.actions]
        assert [each["observation"] for each in episode.observations] == expected


def test_an_action_mask_limits_each_turn_also_when_the_observation_is_rendered(connected, tmp_path):
    write(tmp_path, {"words.py": "def say(observation): return f'State {observation.observation}.'"})
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    environment = connected(f"gymnasium:{taxi}", {"env.render": f"{tmp_path}/words.py:say"})
    turns = [turn for episode in play_held_out(environment, RandomPolicy()) for turn in episode.turns]
    assert {turn.reward for turn in turns} <= {-1, 20}  # An illegal pickup costs 10.
    assert all(set(turn.observation) == {"text", "legal_actions"} for turn in turns)


@pytest.mark.parametrize(
    "space",
    [
        "spaces.Discrete(3, start=-1)",
        "spaces.Discrete(1000)",
        "spaces.Text(5, charset='ab-]')",
        "spaces.Box(-1, 2, (2, 2))",
        "spaces.MultiDiscrete([2, 3])",
        "spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (), int)]))",
    ],
)
def test_every_action_of_the_schema_is_in_the_space(connected, tmp_path, space):
    source = f"{write(tmp_path, {'echo.py': SPACES})}/echo.py:Echo"
    environment = connected(source, {"env.arguments.space": space, "env.tasks": [{"level": 1}]})
    episodes = play_held_out(environment, RandomPolicy(), 20)
    assert [episode.score for episode in episodes] == [1] * 20
    assert episodes[0].first_observation == {"observation": [0.3333, 1]}


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        ("gymnasium:Blackjak-v1", {}, "Did you mean: `Blackjack`"),
        ("gymnasium:Blackjack-v1", {"env.action_names": ["stick"]}, "1 names, but there are 2 actions"),
        ("gymnasium:Blackjack-v1", {"env.arguments.decks": 2}, "decks"),
        ("triage", {"env.arguments.size": 2}, "file.py:Class"),
        ("nowhere.py:Game", {}, "no file"),
    ],
)
def test_a_mistake_is_named_before_a_run(source, settings, words):
    with pytest.raises(EnvlabError, match=words):
        training.evaluate("random", {"env.source": source}, settings)


def test_an_openenv_class_with_tools_is_played_by_them(connected, tmp_path):
    code = """
    from fastmcp import FastMCP
    from openenv.core.env_server import MCPEnvironment, Observation, State

    class Doubler(MCPEnvironment):
        state = State()

        def __init__(self):
            tools = FastMCP("doubler")

            @tools.tool
            def double(number: int) -> str:
                "Doubles a number."
                return f"It is {2 * number}."

            super().__init__(tools)

        def reset(self, seed=None, **kwargs):
            return Observation(metadata={"task": "Double 4."})

        def _step_impl(self, action, **kwargs):
            return Observation()
    """
    environment = connected(f"{write(tmp_path, {'doubler.py': code})}/doubler.py:Doubler", {"env.max_turns": 1})
    [episode] = play_held_out(environment, Script(({"tool_name": "double", "arguments": {"number": 4}},)), 1)
    assert episode.observations == [{"task": "Double 4."}, {"result": "It is 8."}]


def test_hooks_work_on_a_server_and_a_solver_sees_the_observation_before_it_is_rendered(connected, serve, tmp_path):
    code = """
    from quiz import best_action

    def solve(observation): return best_action(observation)
    def say(observation): return f"The word is {observation['word']}."
    def mute(observation): pass
    """
    write(tmp_path, {"hooks.py": code, "quiz.py": inspect.getsource(quiz)})
    hooks = {"env.solver": f"{tmp_path}/hooks.py:solve", "env.render": f"{tmp_path}/hooks.py:say"}
    environment = connected(socket(), hooks)
    assert environment.has_oracle
    assert scores(environment, Oracle()) == [2] * 6
    game = Game(training.make_spec({"env.source": serve(socket()).url}, hooks))
    assert "user: The word is " in game.prompt(with_tokenizer=False)
    game.release()
    with pytest.raises(EnvlabError, match="must return text"):
        play_held_out(connected(socket(), {"env.render": f"{tmp_path}/hooks.py:mute"}))


def test_a_function_may_name_an_action_by_its_value_or_its_number(connected, tmp_path):
    write(tmp_path, {"play.py": "def word(seen): return 'stick'\ndef number(seen): return 0\ndef fail(seen): seen.x"})
    environment = connected("gymnasium:Blackjack-v1", {"env.action_names": ["stick", "hit"]})
    for name in ("word", "number"):
        [episode] = play_held_out(environment, FunctionPolicy(f"{tmp_path}/play.py:{name}"), 1)
        assert episode.actions == [{"action": "stick"}]
    with pytest.raises(EnvlabError, match=r"no field `x`, only: observation \(play.py, line 3\)"):
        play_held_out(environment, FunctionPolicy(f"{tmp_path}/play.py:fail"), 1)


def test_the_check_keeps_to_its_budget_where_only_random_play_ends_soon(counter):
    health = training.check(training.make_spec({"env.source": counter}))
    assert [check.id for check in health.checks if "budget of" in check.detail] == []


def test_partial_credit_at_a_cut_is_taken_for_neither_noise_nor_a_disturbed_session(tmp_path):
    code = """
        class Steps:
            def reset(self, **task):
                self.taken, self.done = 0, False
                return "Walk."

            def walk(self) -> int:
                self.taken += 1
                self.done = self.taken == 8
                return self.taken

            def get_reward(self):
                return self.taken / 8
    """
    source = f"{write(tmp_path, {'steps.py': code})}/steps.py:Steps"
    health = training.check(training.make_spec({"env.source": source, "check.search": "off"}))
    statuses = {each.id: each.status for each in health.checks}
    assert statuses["runtime.episode_isolation"] == statuses["runtime.seed_control"] == "pass"


def test_a_pole_that_is_still_up_at_the_turn_limit_scores_best(connected):
    def balance(observation):
        _, _, angle, spin = observation["observation"]
        return {"action": int(angle + spin > 0)}

    environment = connected("gymnasium:CartPole-v1")
    environment.floors = environment.floors.including(
        play_held_out(environment, RandomPolicy()), environment.spec.reward
    )
    assert scores(environment, Rule(balance)) == [20] * 6
