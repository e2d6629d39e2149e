"""Training, Play and `environment_factory` drive one episode loop, so they recover alike and score alike."""

import json
import threading
from collections import Counter
from typing import NamedTuple

import pytest

from envs.core.errors import EnvlabError, Outage
from envs.core.policy import Start
from envs.play.baselines import Script
from envs.play.episode import play
from envs.sources.connect import connect
from tests.servers import standard
from tests.servers.handwritten import http, socket
from tests.servers.quiz import Quiz, best_action
from training import environment_factory, make_spec
from training.pipeline.play import Game


class Outcome(NamedTuple):
    end_reason: str
    score: float | None
    replays: int
    invalid_turns: list[bool]


def outcome(episode, score):
    return Outcome(episode.end_reason, score, episode.replays, [bool(turn.error) for turn in episode.turns])


def first_task(environment):
    return environment.tasks.training(environment.spec.seed, 0)


def by_training(spec, actions, ready):
    """Each of the three drivers connects, calls `ready` to let the trouble begin, and plays the actions."""
    with connect(spec, "a test") as environment:
        ready()
        [episode] = play(environment, Script(tuple(actions)), [Start(first_task(environment))])
    return outcome(episode, episode.score)


def by_play(spec, actions, ready):
    game = Game(spec, seed=seed_of(spec))
    ready()
    for action in actions:
        if not game.is_over:
            game.step(json.dumps(action))
    game.release()
    return outcome(game.episode, game.episode.score)


def by_factory(spec, actions, ready):
    factory = environment_factory(spec)
    with factory.environment:
        rollout = factory()
        rollout.reset(task=0)
        ready()
        for action in actions:
            getattr(rollout, action["kind"])()
        return outcome(rollout._live.record(), rollout.get_reward())


def seed_of(spec):
    with connect(spec, "a test", sessions=1) as environment:
        return first_task(environment).seed


def right_answers(spec, count):
    quiz = Quiz()
    actions = [best_action(quiz.reset(seed_of(spec)))]
    while len(actions) < count:
        observation, _, _ = quiz.step(actions[-1])
        actions.append(best_action(observation))
    return actions


every_driver = pytest.mark.parametrize("drive", [by_training, by_play, by_factory])


class Trouble:
    """A server's `fault`, which strikes only once `arm` is called, so that connecting is not disturbed."""

    def __init__(self, kind, when, times=None):
        self.kind = kind
        self.when = when
        self.times = times
        self.is_armed = False
        self.steps = Counter()

    def arm(self):
        self.is_armed = True

    def __call__(self, count, message, game):
        if not self.is_armed or message["type"] != "step":
            return None
        self.steps[game.turn] += 1
        if self.times == 0 or not self.when(game, message["data"]):
            return None
        if self.times is not None:
            self.times -= 1
        return self.kind


@pytest.fixture
def spec_for(serve):
    return lambda app, **settings: make_spec({"env.source": serve(app).url, "env.capacity": 2}, settings)


@every_driver
def test_a_lost_session_is_replaced_and_the_episode_is_replayed_from_its_reset(spec_for, drive):
    trouble = Trouble("drop", lambda game, action: game.turn == 2, times=1)
    spec = spec_for(socket(turns=3, fault=trouble))
    assert drive(spec, right_answers(spec, 3), trouble.arm) == Outcome("done", 3.0, 1, [False] * 3)
    assert trouble.steps == {1: 2, 2: 2, 3: 1}


@every_driver
def test_an_episode_that_is_always_lost_is_replayed_three_times_and_left_unscored(spec_for, drive):
    trouble = Trouble("drop", lambda game, action: game.turn == 2)
    spec = spec_for(socket(fault=trouble))
    assert drive(spec, right_answers(spec, 2), trouble.arm) == Outcome("lost", None, 3, [False] * 2)


@every_driver
def test_an_action_that_always_closes_the_session_is_invalid(spec_for, drive):
    trouble = Trouble("drop", lambda game, action: action == {"kind": "fruit"})
    spec = spec_for(socket(fault=trouble))
    assert drive(spec, [{"kind": "fruit"}], trouble.arm) == Outcome("invalid_action", 0.0, 3, [True])


@every_driver
def test_a_server_that_refuses_every_action_leaves_the_episode_unscored(spec_for, drive):
    broken = threading.Event()

    def pay(quiz, action, right):
        if broken.is_set():
            raise RuntimeError("The judge's key has expired.")
        return float(right)

    spec = spec_for(standard.standard(pay=pay))
    assert drive(spec, [{"kind": "fruit"}] * 3, broken.set) == Outcome("lost", None, 1, [True] * 3)


@every_driver
def test_a_short_outage_is_waited_out(serve, drive):
    server = serve(socket())
    spec = make_spec({"env.source": server.url, "env.capacity": 2})
    restart = threading.Timer(0.2, server.start)

    def go_away():
        server.stop()
        restart.start()

    played = drive(spec, right_answers(spec, 2), go_away)
    restart.join()
    assert (played.end_reason, played.score) == ("done", 2.0)


@every_driver
def test_a_lasting_outage_is_named(serve, drive):
    server = serve(socket())
    spec = make_spec({"env.source": server.url, "env.capacity": 2, "env.patience": 0.2})
    with pytest.raises(Outage, match=f"Nothing answers at {server.url}"):
        drive(spec, [{"kind": "fruit"}], server.stop)


def test_the_same_actions_score_the_same_with_weights_and_reward_functions(spec_for, tmp_path):
    (tmp_path / "rewards.py").write_text("def turns(episodes):\n    return [len(each.turns) for each in episodes]\n")
    app = http(sessions=True, turns=3, pay=lambda quiz, action, right: {"right": float(right), "cost": -0.25})
    spec = spec_for(app, **{"reward.functions": f"{tmp_path}/rewards.py:turns", "reward.weights.cost": 2})
    actions = right_answers(spec, 3)
    outcomes = [drive(spec, actions, lambda: None) for drive in (by_training, by_play, by_factory)]
    assert outcomes == [Outcome("done", 3 - 1.5 + 3, 0, [False] * 3)] * 3


def test_play_keeps_its_transcript_through_an_outage_and_goes_on_after_it(serve):
    server = serve(socket())
    game = Game(make_spec({"env.source": server.url, "env.patience": 0.2}))
    game.step(json.dumps(best_action(game.live.observation)))
    before = game.episode
    last_action = json.dumps(best_action(game.live.observation))
    server.stop()
    with pytest.raises(Outage):
        game.step(last_action)
    assert (game.episode.turns, game.episode.final_observation) == (before.turns, before.final_observation)
    server.start()
    game.step(last_action)
    assert (game.episode.score, game.notice) == (2.0, "")


def test_undo_takes_back_a_turn_on_which_the_episode_was_lost(spec_for):
    trouble = Trouble("drop", lambda game, action: game.turn == 2)
    game = Game(spec_for(socket(fault=trouble)))
    trouble.arm()
    for _ in range(2):
        game.step(json.dumps(best_action(game.live.observation)))
    assert game.episode.end_reason == "lost"
    trouble.is_armed = False
    game.undo()
    game.step(json.dumps(best_action(game.live.observation)))
    assert game.episode.score == 2.0


def test_play_gives_the_reason_why_a_task_is_refused():
    with pytest.raises(EnvlabError, match="nonsense"):
        Game(make_spec({"env.source": "trading"}), '{"difficulty": "nonsense"}')
