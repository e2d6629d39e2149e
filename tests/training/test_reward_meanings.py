"""What each part of a reward pays for reaches Play and the stored run."""

import pytest
from pydantic import BaseModel, Field

from envs import bundled
from envs.core.reward_meanings import described_parts
from envs.sources.replies import read_reply
from training import make_spec, operations
from training.pipeline.policies import make_policy
from training.store.home import open_run

REWARDS = '''
import functools

def brevity(completions):
    """Keeping the reply
    short.

    Args: none that matter."""
    return [0.5] * len(completions)

wrapped = functools.partial(brevity)
'''


class Penalties(BaseModel):
    late: float = Field(0, description="missing the deadline")


class Breakdown(BaseModel):
    speed: float = Field(0, description="answering in time")
    penalties: Penalties = Penalties()
    silent: float = 0


class Ticket(BaseModel):
    text: str = Field("", description="no part")
    reward_explanation: str = Field("", description="no part either")
    tone_reward: float | None = Field(0, description="being polite")
    reward_breakdown: Breakdown | None = Breakdown()


def test_a_schema_describes_parts_under_the_names_that_replies_give_them():
    meanings = described_parts(Ticket.model_json_schema())
    assert meanings == {
        "speed": "answering in time",
        "penalties.late": "missing the deadline",
        "tone_reward": "being polite",
    }
    assert set(read_reply(Ticket().model_dump()).parts) == {*meanings, "silent"}


def test_a_broken_or_endless_schema_describes_nothing():
    endless = {"properties": {"rewards": {"$ref": "#/$defs/A"}}}
    assert described_parts(endless | {"$defs": {"A": endless}}) == {}
    assert described_parts({"properties": {"rewards": {"anyOf": 3, "properties": []}, "x_reward": True}}) == {}


@pytest.mark.parametrize("source", bundled.NAMES)
def test_a_bundled_environment_describes_every_part_that_it_pays(source):
    game = operations.Game(make_spec({"env.source": source}))
    for _ in range(3):
        if not game.is_over:
            game.let_play("oracle")
    view = operations.view_game(game)
    game.release()
    paid = {name for turn in view.episode.turns for name in turn.parts}
    assert paid and paid <= set(view.reward_meanings)
    assert view.reward_meanings == bundled.reward_meanings(source)


def test_a_run_stores_the_meanings_with_its_functions_docstrings(quick, tmp_path):
    (tmp_path / "pay.py").write_text(REWARDS)
    functions = [f"{tmp_path}/pay.py:{name}" for name in ("brevity", "wrapped")]
    game = operations.Game(make_spec({"env.source": "triage"}))
    policy = make_policy("random", game.environment, game.spec, 0)
    game.release()
    run = quick.evaluate(policy, "triage", {"reward.functions": functions, "eval.episodes": 2})
    expected = bundled.reward_meanings("triage") | {"brevity": "Keeping the reply short."}
    assert operations.get_reward_meanings(run.id) == expected


def test_a_run_that_stored_none_gets_those_of_its_bundled_environment():
    assert open_run(operations.EXAMPLE_ID).state().reward_meanings == {}
    assert set(operations.get_reward_meanings(operations.EXAMPLE_ID)) == {"decision", "harm"}
