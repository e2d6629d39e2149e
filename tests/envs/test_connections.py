"""Connections that drop, stall, fill up or sleep. An outage must never look like bad play."""

import itertools
import random
import threading
import time
from contextlib import closing

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse

from envs.core.errors import Asleep, Busy, Outage, Unreachable
from envs.core.ports import free_port
from envs.core.seeds import FIRST_HELD_OUT_SEED
from envs.sources.connect import connect
from envs.sources.transports.address import Address
from envs.sources.transports.http_client import HttpClient
from tests.policies import Rule, play_held_out, scores
from tests.servers.handwritten import http, socket
from tests.servers.quiz import best_action
from training import make_spec


@pytest.mark.parametrize("trouble", ["cut", "drop"])
def test_no_episode_is_corrupted_when_one_reply_in_twenty_breaks_the_socket(connected, trouble):
    rng = random.Random(0)
    environment = connected(socket(fault=lambda *_: trouble if rng.random() < 0.05 else None))
    episodes = play_held_out(environment, count=100)
    assert sum(episode.replays for episode in episodes) > 3
    assert {episode.score for episode in episodes} - {None} == {2.0}
    assert sum(episode.score is None for episode in episodes) <= 2


def test_a_late_reply_is_never_paired_with_the_next_action(connected):
    late = iter([True])
    app = socket(
        fault=lambda count, message, game: (
            "late" if game.seed == FIRST_HELD_OUT_SEED and game.turn == 1 and next(late, False) else None
        )
    )
    [episode] = play_held_out(connected(app, {"env.timeout": 0.4}), count=1)
    assert (episode.score, episode.replays) == (2.0, 1)
    assert (app.state.seen["reset", FIRST_HELD_OUT_SEED], app.state.seen["step", FIRST_HELD_OUT_SEED]) == (2, 3)


def test_an_episode_that_is_always_lost_is_replayed_three_times_and_left_unscored(connected):
    app = socket(fault=lambda count, message, game: "drop" if game.seed == FIRST_HELD_OUT_SEED and game.turn else None)
    lost, *others = play_held_out(connected(app))
    assert (lost.score, lost.end_reason, lost.replays) == (None, "lost", 3)
    assert [episode.score for episode in others] == [2.0] * 5


@pytest.mark.parametrize("sessions", [1, 3])
def test_episodes_queue_within_capacity_even_when_slots_are_freed_late(connected, sessions):
    app = socket(sessions=sessions, linger=0.2)
    environment = connected(app)
    assert scores(environment, count=10) == [2.0] * 10
    assert environment.pool.capacity == app.state.most_open == sessions


def test_a_server_that_forgets_its_oldest_session_has_that_capacity(connected):
    def evict(path, body):
        while path == "/reset" and len(app.state.games) > 4:
            del app.state.games[list(app.state.games)[1]]

    app = http(sessions=True, gate=evict)
    assert connected(app).pool.capacity == 4


def test_a_server_with_one_episode_is_leased_and_the_holder_is_named(serve):
    spec = make_spec({"env.source": serve(http()).url})
    told = []
    with connect(spec, "the run 7"), pytest.raises(Busy, match="the run 7 holds it"):
        connect(spec, "Play", wait=0.7, notify=told.append)
    assert "the run 7" in told[0]
    with connect(spec, "Play", wait=0) as environment:
        assert scores(environment, count=1) == [2.0]


def test_a_server_with_many_sessions_is_shared(serve, connected):
    url = serve(socket()).url
    assert scores(connected(url, sessions=4), count=1) == scores(connected(url, sessions=4, wait=0), count=1) == [2.0]


def test_a_rate_limit_is_waited_out_and_costs_no_episode(connected):
    requests = itertools.count()
    app = http(gate=lambda path, body: next(requests) % 7 == 6 and JSONResponse({}, 429, {"Retry-After": "0"}))
    assert [(episode.score, episode.replays) for episode in play_held_out(connected(app))] == [(2.0, 0)] * 6


def test_retry_after_is_obeyed_unless_it_is_longer_than_the_backoff(serve):
    limits = iter([JSONResponse({}, 429, {"Retry-After": "0.3"}), None, JSONResponse({}, 429, {"Retry-After": "600"})])
    url = serve(http(gate=lambda path, body: next(limits))).url
    with closing(HttpClient(Address(url), timeout=5)) as client:
        began = time.monotonic()
        assert client.send("POST", "/reset", json={}).status_code == 200
        assert time.monotonic() - began >= 0.3
        assert client.send("POST", "/reset", json={}).status_code == 429


def test_a_session_that_expires_while_idle_is_replaced_and_one_in_mid_episode_is_replayed(connected):
    environment = connected(socket(idle=0.5), sessions=2)
    time.sleep(0.7)
    pauses = iter([0.7])

    def pause_once_in_mid_episode(seen):
        if seen["turn"]:
            time.sleep(next(pauses, 0))
        return best_action(seen)

    slow = Rule(pause_once_in_mid_episode)
    assert [(episode.score, episode.replays) for episode in play_held_out(environment, slow, 1)] == [(2.0, 1)]


def test_pings_are_answered_while_the_policy_thinks(serve, connected):
    server = serve(socket(), ws_ping_interval=0.1, ws_ping_timeout=0.6)

    def think(seen):
        time.sleep(1)
        return best_action(seen)

    slow = Rule(think)
    assert [(episode.score, episode.replays) for episode in play_held_out(connected(server.url), slow, 1)] == [(2.0, 0)]


def test_a_task_whose_reset_is_done_is_skipped_and_counted(connected):
    app = socket(show=lambda quiz: {"done": quiz.seed == FIRST_HELD_OUT_SEED})
    skipped, played = play_held_out(connected(app), count=2)
    assert (skipped.end_reason, skipped.score, skipped.turns, played.score) == ("done_at_reset", None, [], 2.0)
    assert app.state.seen["step", FIRST_HELD_OUT_SEED] == 0


@pytest.mark.parametrize("app", [socket, lambda: http(sessions=True)])
def test_a_short_outage_is_waited_out_and_a_lasting_one_is_named(serve, connected, app):
    server = serve(app())
    patient = connected(server.url, {"env.patience": 30}, sessions=4)
    hasty = connected(server.url, {"env.patience": 0.3}, sessions=4)
    server.stop()
    with pytest.raises(Outage, match=f"Nothing answers at {server.url}"):
        scores(hasty)
    threading.Timer(0.5, server.start).start()
    assert scores(patient) == [2.0] * 6


def answering(response):
    app = FastAPI(openapi_url=None)
    app.api_route("/{path:path}", methods=["GET", "POST"])(lambda path: response)
    return app


@pytest.mark.parametrize(
    ("response", "kind", "words"),
    [
        (HTMLResponse("Please wait", 503), Asleep, "asleep"),
        (HTMLResponse("<h1>This Space is sleeping</h1>"), Asleep, "asleep"),
        (JSONResponse({}, 401), Unreachable, "is private"),
        (HTMLResponse("Sorry", 404), Unreachable, "not an environment.*private Space"),
        (HTMLResponse("<h1>My blog</h1>"), Unreachable, "a web page"),
    ],
)
def test_each_way_of_being_unreachable_has_its_own_message(connected, response, kind, words):
    with pytest.raises(kind, match=words):
        connected(answering(response), {"env.patience": 0.2})


def test_a_waking_server_is_waited_for(connected):
    resets = itertools.count()
    assert scores(connected(http(gate=lambda path, body: next(resets) < 2 and HTMLResponse("", 503))), count=1) == [2.0]


def test_a_closed_port_is_reported_at_once(connected):
    with pytest.raises(Unreachable, match="Nothing answers"):
        connected(f"127.0.0.1:{free_port()}", {"env.patience": 3600})


@pytest.mark.parametrize("private", [True, False])
def test_the_token_goes_only_to_a_private_space(serve, connected, monkeypatch, private):
    tokens = set()
    app = http(sessions=True)

    @app.middleware("http")
    async def note_token(request: Request, call_next):
        tokens.add(request.headers.get("authorization"))
        return await call_next(request)

    space = serve(app)
    hub = FastAPI()
    described = {"id": "ada/quiz", "private": private, "host": space.url, "runtime": {"stage": "RUNNING"}}
    hub.get("/api/spaces/ada/quiz")(lambda: described)
    hub.get("/api/spaces/ada/paused")(lambda: described | {"runtime": {"stage": "PAUSED"}})
    monkeypatch.setenv("HF_ENDPOINT", serve(hub).url)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert scores(connected("https://huggingface.co/spaces/ada/quiz/tree/main"), count=1) == [2.0]
    assert tokens == {"Bearer hf_secret" if private else None}
    tokens.clear()
    connected(space.url)
    assert tokens == {None}
    with pytest.raises(Unreachable, match="private or does not exist"):
        connected("ada/missing")
    with pytest.raises(Unreachable, match="not running \\(paused\\)"):
        connected("ada/paused")
