"""What every bundled environment owes its users."""

import pytest
from openenv.cli.__main__ import app as openenv_command
from typer.testing import CliRunner

import training
from envs import bundled
from envs.bundled.base import create_app
from envs.core.identity import TaskIdentity
from envs.core.spec import EnvSpec
from envs.play.baselines import Oracle, RandomPolicy
from tests.policies import play_held_out


@pytest.fixture(params=bundled.NAMES)
def name(request):
    return request.param


def test_the_oracle_succeeds_and_random_play_does_far_worse(connected, name):
    environment = connected(name)
    count = 20 if name == "office" else 300

    def successes(policy):
        episodes = play_held_out(environment, policy, count)
        return sum(episode.score >= environment.spec.eval.success for episode in episodes)

    oracle = successes(Oracle())
    assert oracle >= 0.9 * count
    assert successes(RandomPolicy()) <= oracle - 0.4 * count


def test_it_is_sound_in_process_and_served_and_openenv_agrees(serve, connected, name):
    url = serve(create_app(bundled.load(EnvSpec(source=name)))).url
    for source in (name, url):
        # Each of office's actions starts a sandbox, which makes a search too slow for a test.
        search = "quick" if source == name != "office" else "off"
        health = training.check(training.make_spec({"env.source": source, "check.search": search}))
        may_skip = {"envlab.latency"} | ({"statistical.gameability_gap"} if search == "off" else set())
        may_skip |= {"semantic.oracle_max"} if source == url else set()  # A server keeps its oracle to itself.
        assert [
            (each.id, each.detail) for each in health.checks if each.status != "pass" and each.id not in may_skip
        ] == []
    validate = CliRunner().invoke(openenv_command, ["validate", "--url", url])
    assert validate.exit_code == 0 and url in validate.output, validate.output
    recipe = {key: value for key, value in bundled.recipe(name).items() if key != "train"} | {"prompt.history": None}
    in_process = play_held_out(connected(name), RandomPolicy())
    served = play_held_out(connected(url, recipe), RandomPolicy())
    assert [(e.task, e.family, e.actions) for e in in_process] == [(e.task, e.family, e.actions) for e in served]
    assert {TaskIdentity().divergence(*pair) for pair in zip(in_process, served, strict=True)} == {None}


def test_a_seed_gives_other_content_in_the_held_out_split(connected, name):
    environment = connected(name)
    openings = []
    for split in ("train", "test"):
        environment.tasks.test_rows = [row | {"split": split} for row in environment.tasks.train_rows]
        openings.append(set(map(TaskIdentity().opening, play_held_out(environment, RandomPolicy(), 12))))
    assert not openings[0] & openings[1]


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        ("adpolicy", {"env.tasks": "sport"}, "must be one of healthcare"),
        ("office", {"env.tasks": [{"kind": "pdf"}]}, "`kind` must be one of xlsx_total"),
        ("office", {"env.data": __file__}, "takes no `env.data`"),
        ("trading", {"env.judge": "http://127.0.0.1:9"}, "uses no judge"),
    ],
)
def test_a_setting_that_an_environment_cannot_use_is_refused_before_a_run(source, settings, words):
    with pytest.raises(training.EnvlabError, match=words):
        training.train(training.make_spec({"env.source": source}, settings))
    assert training.list_runs() == []
