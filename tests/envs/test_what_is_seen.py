"""Nothing is hidden from the model in silence, and nothing is shown to it twice."""

import pytest

from envs.core.rendering import render
from envs.sources.replies import read_reply
from tests.policies import play_held_out
from tests.servers.handwritten import SCHEMA, http, socket
from training import EnvlabError, check, make_spec
from training.pipeline.play import Game

TASK_FIELDS = {
    "latency_ms": 250,
    "elapsed_days": 3,
    "target_reward": 5.0,
    "info": {"colour": "red!"},
    "checksum": "9e107d9d372bb6826bd81d3542a419d6",
    "ticket": "123e4567-e89b-12d3-a456-426614174000",
}
RULES = "You are playing a game of words. " * 4


@pytest.mark.parametrize("fields", [[], list(TASK_FIELDS)])
def test_fields_that_are_only_named_like_clocks_ids_or_rewards_are_shown(serve, fields):
    spec = make_spec({"env.source": serve(socket(show=lambda quiz: TASK_FIELDS)).url, "prompt.fields": fields})
    game = Game(spec)
    game.step('{"kind": "fruit"}')
    prompt = game.prompt(with_tokenizer=False)
    game.release()
    assert all(prompt.count(f"{name}: ") == 2 for name in TASK_FIELDS)
    assert game.live.turns[0].parts == {}


def bookkeeping_fields(quiz):
    return {"last_reward": float(quiz.turn), "metadata": {"answer": quiz.answer}, "episode_id": "e"}


def test_what_is_withheld_is_listed_and_naming_it_shows_it(serve, connected):
    url = serve(socket(show=bookkeeping_fields)).url
    assert set(play_held_out(connected(url, sessions=1), count=1)[0].final_observation) == {"word", "shelf", "turn"}
    assumed = check(make_spec({"env.source": url})).model_dump(mode="json")["assumptions"]
    hidden = [each for each in assumed if each["kind"] == "field"]
    assert [each["subject"] for each in hidden] == ["episode_id, metadata.answer", "last_reward"]
    assert all("`prompt.fields`" in each["undo"] for each in hidden)
    [episode] = play_held_out(connected(url, {"prompt.template": "{last_reward} {metadata.answer}"}), count=1)
    assert episode.final_observation["last_reward"] == 2 and "answer" in episode.final_observation["metadata"]


@pytest.mark.parametrize(
    ("payload", "done", "shown"),
    [
        ({"observation": {"output": "a", "truncated": True}, "done": False}, False, ["output", "truncated"]),
        ({"output": "a", "truncated": True, "done": False}, False, ["output", "truncated"]),
        ({"observation": {"output": "a"}, "terminated": False, "truncated": True}, True, ["output"]),
        ({"observation": {"output": "a", "truncated": True}, "terminated": False}, False, ["output", "truncated"]),
        ({"observation": {"output": "a"}, "done": False, "truncated": True}, True, ["output"]),
        ({"output": "a", "terminated": False, "truncated": True}, True, ["output"]),
    ],
)
def test_truncated_ends_an_episode_only_where_it_is_the_protocols_flag(payload, done, shown):
    reply = read_reply(payload)
    assert (reply.done, list(reply.observation)) == (done, shown)


def messages(*texts):
    return [{"sender": "game", "content": text} for text in texts]


@pytest.mark.parametrize(
    ("earlier", "now", "shown"),
    [
        ({}, {"prompt": RULES, "messages": messages(RULES)}, f"prompt: {RULES.strip()}"),
        (
            {"prompt": RULES, "messages": messages(RULES)},
            {"prompt": f"{RULES}\nThe word is longer.", "messages": messages(RULES, "The word is longer.")},
            "prompt: [as before] The word is longer.",
        ),
        (
            {"messages": messages(RULES)},
            {"messages": messages(f"{RULES}\nx o\no x")},
            "messages: (sender game) [as before] x o\no x",
        ),
        (
            {"text": f"{RULES}\nYour move:"},
            {"text": f"{RULES}\nMiss.\nYour move:"},
            "text: [as before] Miss.\nYour move:",
        ),
        ({"text": f"{RULES}\n\nx .\n. ."}, {"text": f"{RULES}\n\nx .\n. o"}, "text: [as before] x .\n. o"),
        ({"log": [RULES]}, {"log": [RULES, "Miss."]}, 'log: [as before] ["Miss."]'),
        ({}, {"wanted": RULES, "got": RULES}, f"wanted: {RULES.strip()}\ngot: (the same as wanted)"),
    ],
)
def test_only_what_is_new_is_shown(earlier, now, shown):
    assert render(now, [], 2000, earlier) == shown


def test_a_board_that_changed_in_one_row_is_shown_whole():
    board = [". . . . . . . . ."] * 9
    now = "\n".join([*board[:8], "x . . . . . . . ."])
    assert render({"board": now}, [], 2000, {"board": "\n".join(board)}) == f"board: {now}"


def prompt_row(serve, app, **settings):
    health = check(make_spec({"env.source": serve(app).url}, settings))
    return next(each for each in health.checks if each.id == "envlab.prompt"), health


def test_a_placeholder_description_and_an_empty_observation_are_warned_of_until_a_goal_is_given(serve):
    app = socket(documents=SCHEMA | {"/metadata": {"description": "FooEnvironment environment"}})
    row, _ = prompt_row(serve, app)
    assert row.status == "warn" and "FooEnvironment environment" in row.detail and "`prompt.goal`" in row.fix
    assert prompt_row(serve, app, **{"prompt.goal": "Name the kind."})[0].status == "pass"
    row, _ = prompt_row(serve, socket(show=lambda quiz: {} if quiz.turn else {"word": "", "shelf": None, "turn": None}))
    assert row.status == "warn" and "first observation is empty" in row.detail


def test_a_misspelt_field_is_an_error_that_suggests_the_right_one(serve, quick):
    settings = {"prompt.template": "Shelf {shelf}: {wrod}"}
    row, health = prompt_row(serve, socket(), **settings)
    assert (row.status, health.trainable) == ("fail", False) and "Did you mean `word`?" in row.detail
    assert "Did you mean `word`?" in quick(health.source, settings, "failed").error
    with pytest.raises(EnvlabError, match="Did you mean `word`"):
        Game(make_spec({"env.source": health.source}, settings))


def test_a_limit_that_clips_a_field_is_listed_with_the_value_that_lifts_it(serve):
    _, health = prompt_row(serve, socket(show=lambda quiz: {"story": "ab " * 2000}))
    [limit] = (each for each in health.assumptions if each.subject == "prompt.field_chars")
    assert "`story`" in limit.detail and "to 5999 or more" in limit.undo


def test_instructions_that_stand_beside_the_observation_are_pointed_to(serve):
    rules = "Name the kind of each word that is shown to you, and earn a point for each that is right."

    def shape(seen, reward=None, done=None):
        return {"observation": seen, "reward": reward, "done": bool(done), "info": {"task": rules}}

    row, _ = prompt_row(serve, http(shape=shape, documents=SCHEMA | {"/metadata": {"description": "Foo environment"}}))
    assert row.status == "warn" and f'`info.task` is not shown, and reads: "{rules}"' in row.detail
