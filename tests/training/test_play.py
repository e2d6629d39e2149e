"""The Play tab's `Game`, and the probe. test_recovery.py covers lost sessions and outages."""

import json

import pytest

from envs.core.errors import Busy, EnvlabError
from envs.sources.connect import connect
from tests.servers.handwritten import http, socket
from tests.servers.quiz import best_action
from tests.servers.running import until
from training import make_spec
from training.pipeline.play import Game
from training.pipeline.probe import probe


def answer(game):
    game.step(json.dumps(best_action(game.live.observation)))


@pytest.fixture
def spec_for(serve):
    return lambda app, **settings: make_spec({"env.source": serve(app).url}, settings)


def test_undo_replays_to_the_turn_before_even_after_the_end(spec_for):
    game = Game(spec_for(http()), seed=3)
    answer(game)
    second = game.live.observation
    game.step('{"kind": "stone"}')
    answer(game)
    assert game.is_over
    assert game.episode.score == 2.0
    assert [bool(turn.error) for turn in game.episode.turns] == [False, True, False]
    game.undo()
    game.undo()
    assert not game.is_over
    assert game.live.observation == second
    assert len(game.episode.turns) == 1
    assert game.notice == ""
    game.release()


def test_undo_says_when_the_replay_went_differently(spec_for):
    game = Game(spec_for(socket(seeded=False)))
    answer(game)
    game.undo()
    assert "went differently" in game.notice


def test_a_turn_after_a_release_says_when_the_replay_went_differently(spec_for):
    game = Game(spec_for(socket(turns=3, seeded=False)))
    answer(game)
    assert game.notice == ""
    game.release()
    answer(game)
    assert "went differently" in game.notice
    game.release()


@pytest.mark.parametrize("text", ["{kind: fruit}", "[1]"])
def test_a_typing_mistake_costs_no_turn(spec_for, text):
    game = Game(spec_for(socket()))
    with pytest.raises(EnvlabError, match="JSON"):
        game.step(text)
    assert game.episode.turns == []


def test_play_never_disturbs_a_run_and_picks_up_after_it(spec_for):
    spec = spec_for(http())
    game = Game(spec)
    answer(game)
    game.release()
    with connect(spec, "the run 7"), pytest.raises(Busy, match="the run 7"):
        answer(game)
    answer(game)
    assert game.episode.score == 2.0


def test_a_game_holds_one_session_and_none_once_it_is_over(spec_for):
    app = socket()
    game = Game(spec_for(app))
    until(lambda: len(app.state.open) == 1, 10)
    answer(game)
    answer(game)
    until(lambda: not app.state.open, 10)


def test_a_model_plays_from_exactly_the_prompt_that_is_shown(spec_for, tiny):
    game = Game(spec_for(socket(), **{"model.name": tiny}))
    answer(game)
    shown = game.prompt()
    game.let_play(tiny)
    assert game.episode.turns[1].prompt == shown
    assert game.is_over


def test_a_probe_reports_valid_actions_ties_and_rewards_per_task(spec_for, tiny):
    settings = {"model.name": tiny, "train.group_size": 8}
    sound = probe(spec_for(socket(), **settings))
    assert sound.valid_rate == 1.0
    assert [len(task.scores) for task in sound.tasks] == [8] * 4
    assert sound.tied_share < 1
    assert sound.run_seconds > 0
    flat = probe(spec_for(socket(pay=lambda *_: 0.5), **settings))
    assert flat.tied_share == 1
    assert "without a gradient" in flat.sentence
