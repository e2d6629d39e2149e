"""A check is one record in one list, and running the checks leaves the environment as it was."""

import pickle
from dataclasses import fields

import pytest

from envs.health import checks, registry
from envs.health.checks import examine, run_checks
from envs.health.context import Workload
from envs.health.definition import CheckDefinition
from envs.health.finding import failed, passed
from envs.health.report import Health
from envs.play.baselines import RandomPolicy
from tests.policies import play_held_out
from tests.servers import standard
from tests.servers.quiz import Quiz
from training import check, make_spec

WORKLOAD = Workload(group_size=4, tasks_per_step=2, steps=2)


@pytest.fixture
def register():
    """Appends a toy check to the registry, for one test."""
    original = list(registry.CHECKS)

    def append(run, **flags):
        registry.CHECKS.append(CheckDefinition(id="test.toy", title="Toy", run=run, **flags))

    yield append
    registry.CHECKS[:] = original


def test_a_registered_check_is_run_reported_and_can_block_training(register):
    register(lambda context: failed("Seen", f"It saw {context.environment.name}.", "Look away."), blocks_training=True)
    health = check(make_spec({"env.source": "triage"}))
    toy = health.checks[0]
    assert (toy.id, toy.title, toy.status) == ("test.toy", "Seen", "fail")
    assert health.blocker == toy and not health.trainable
    assert health.summary == "Fix this first: It saw triage. Look away."


def test_a_run_leaves_out_a_costly_check_and_still_gets_its_measurements(register, connected):
    register(lambda context: passed("Done."), is_cheap=False)
    *_, health = run_checks(connected("triage"), WORKLOAD, cheap=True)
    assert "test.toy" not in [each.id for each in health.checks]
    assert health.probes and health.assumptions


def test_a_registered_check_is_skipped_where_there_is_no_connection(register, tmp_path):
    register(lambda context: passed("Done."))
    [health] = checks.check(make_spec({"env.source": str(tmp_path)}), WORKLOAD)
    assert (health.checks[-1].id, health.checks[-1].status) == ("test.toy", "skip")


def test_ids_are_unique():
    ids = [definition.id for definition in registry.CHECKS]
    assert len(set(ids)) == len(ids)


def test_a_stored_report_gets_its_titles_and_its_blocker_from_the_registry():
    rows = [{"id": name, "status": "fail", "detail": ""} for name in ("gone.check", "runtime.startup")]
    health = Health.model_validate({"checks": rows})
    assert [each.title for each in health.checks] == ["Connection", "gone.check"]
    assert health.blocker.id == "runtime.startup"
    assert set(health.model_dump()["checks"][0]) == {"status", "title", "detail", "fix", "episode", "id"}


def snapshot(environment):
    """Every field of the environment by value. Of its pool, the capacity: the rest only counts and caches sessions."""
    values = {field.name: getattr(environment, field.name) for field in fields(environment)}
    del values["resources"], values["reward_functions"], values["read_declarations"]
    values["pool"] = (id(environment.pool), environment.pool.capacity)
    values["actions"] = repr(vars(environment.actions))
    return {name: pickle.dumps(value) for name, value in values.items()}


@pytest.mark.parametrize("source", ["triage", "sessions share a game"])
def test_the_checks_change_neither_the_environment_nor_the_example(connected, source):
    environment = connected(source if source == "triage" else standard.standard(game=Quiz()))
    [example] = play_held_out(environment, RandomPolicy(), count=1)
    example.score = 99.0
    before = snapshot(environment)
    *_, health = run_checks(environment, WORKLOAD, example)
    assert snapshot(environment) == before
    assert example.score == 99.0
    assert health.capacity == (environment.pool.capacity if source == "triage" else 1)


def test_a_run_adopts_one_session_where_sessions_disturb_each_other(connected):
    environment = connected(standard.standard(game=Quiz()))
    assert environment.pool.capacity > 1
    *_, health = examine(environment, WORKLOAD, cheap=True)
    assert environment.pool.capacity == 1
    assert list(environment.accepted) == health.accepted != []
