import copy
import dataclasses
import random

import pytest

from envs.bundled.trading.environment import FEE, TradingEnvironment
from envs.bundled.trading.market import LOOKBACK, Day, simulate
from envs.bundled.trading.models import TradingAction
from envs.play.baselines import RandomPolicy, Script
from tests.policies import play_held_out


def started(market):
    environment = TradingEnvironment()
    environment.reset(0)
    environment.start(market)
    return environment


def test_no_observation_or_vote_sees_the_future():
    for seed in range(20):
        market = simulate("medium", random.Random(seed))
        today = LOOKBACK + seed
        future = [Day(7.0, 1.0, -1.0, 900.0)] * (len(market.days) - today - 1)
        seen = []
        with_another_future = dataclasses.replace(market, days=(*market.days[: today + 1], *future))
        for each in (market, with_another_future):
            environment = started(each)
            rng = random.Random(0)
            for _ in range(seed):
                environment.step(TradingAction(**rng.choice(environment.observe()["orders"])))
            seen.append(environment.observe())
        assert seen[0] == seen[1]
        assert len(seen[0]["votes"]) == 7 and seen[0]["market"] == "simulated, medium"


def test_an_impossible_trade_earns_less_than_every_possible_one_and_changes_nothing():
    for seed in range(30):
        environment = started(simulate("hard", random.Random(seed)))
        environment.step(TradingAction(action_type="buy", quantity=40))
        before = environment.observe()

        def outcome(kind, quantity=None, environment=environment):
            return copy.deepcopy(environment).step(TradingAction(action_type=kind, quantity=quantity))

        most = before["orders"][0]["quantity"]
        possible = [outcome("hold"), outcome("buy", 1), outcome("buy", most), outcome("sell", 1), outcome("sell", 40)]
        assert not any(each.refusal for each in possible)
        for refused in (outcome("buy", most + 1), outcome("buy", 1000), outcome("sell", 41)):
            assert refused.reward < min(each.reward for each in possible)
            assert (refused.position, refused.cash, bool(refused.refusal)) == (40, before["cash"], True)


def test_the_score_is_the_return_after_fees(connected):
    for episode in play_held_out(connected("trading"), RandomPolicy(), 20):
        opening_cash = episode.first_observation["cash"]
        last = episode.final_observation
        final_wealth = last["cash"] + last["position"] * last["price"]
        assert episode.score == pytest.approx(100 * (final_wealth / opening_cash - 1), abs=1e-3)


def test_buy_and_hold_earns_the_price_move_and_always_hold_nothing(connected):
    environment = connected("trading")
    named = {name: Script(tuple(actions), name) for name, actions in environment.spec.eval.baselines.items()}
    assert {episode.score for episode in play_held_out(environment, named["always hold"])} == {0}
    for episode in play_held_out(environment, named["buy and hold"]):
        assert episode.score == pytest.approx((episode.final_observation["price"] - 100 - 100 * FEE) / (1 + FEE))
