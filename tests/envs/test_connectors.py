"""A kind of ENV is one connector in one list."""

import pytest

import training
from envs.core.errors import EnvlabError, Unreachable
from envs.core.records import Reply
from envs.core.session import Session
from envs.core.spec import EnvSpec
from envs.core.tasks import Catalogue, Tasks
from envs.play.environment import Environment
from envs.play.pool import Pool
from envs.schema.space import ActionSpace
from envs.sources.address import read_source
from envs.sources.connectors import registry
from envs.sources.connectors.base import Connector
from tests.policies import scores
from tests.servers.quiz import ACTION_SCHEMA, Quiz


class QuizSession(Session):
    def __init__(self, turns):
        self.quiz = Quiz(turns=turns)

    def reset(self, arguments):
        return Reply(self.quiz.reset(**arguments))

    def step(self, action):
        return Reply(*self.quiz.step(action))

    def state(self):
        return None

    def close(self):
        self.closed = True


class QuizConnector(Connector):
    """`quiz:TURNS`, which has no server."""

    kind = "quiz"
    description = "a quiz as quiz:TURNS"

    @classmethod
    def recognise(cls, text):
        return cls(text.lower()) if text.lower().startswith("quiz:") else None

    def open(self, spec, options):
        turns = int(self.name.removeprefix("quiz:"))
        return Environment(
            spec=spec,
            name="quiz",
            goal="Name the kind of each word.",
            dialect="in_process",
            actions=ActionSpace(ACTION_SCHEMA, spec.actions, {}),
            schema_origin="the quiz",
            tasks=Tasks(Catalogue(), spec.env),
            pool=Pool(lambda: QuizSession(turns), options.sessions, threaded=False),
        )


@pytest.fixture
def quiz_kind(monkeypatch):
    monkeypatch.setattr(registry, "CONNECTORS", [QuizConnector, *registry.CONNECTORS])


def test_a_listed_connector_is_recognised_and_offered(quiz_kind):
    assert read_source(" Quiz:3 ") == QuizConnector("quiz:3")
    with pytest.raises(EnvlabError, match="Give a quiz as quiz:TURNS, a bundled name"):
        read_source("nothing")


def test_a_listed_connector_is_checked_and_played(quiz_kind, connected):
    health = training.check(training.make_spec({"env.source": "quiz:3"}))
    assert health.trainable
    assert [check.id for check in health.checks if check.status == "fail"] == []
    assert scores(connected("quiz:3")) == [3.0] * 6


def test_a_listed_connector_gets_the_rows_of_a_task_table(quiz_kind, connected, tmp_path):
    table = tmp_path / "tasks.csv"
    table.write_text("level\neasy\nhard\n")
    tasks = connected("quiz:1", {"env.tasks": str(table)}).tasks
    assert sorted(row["level"] for row in tasks.offered) == ["easy", "hard"]
    with pytest.raises(EnvlabError, match="is for a bundled environment"):
        connected("quiz:1", {"env.data": str(table)})


def test_every_kind_reads_its_own_stored_spelling(tmp_path):
    texts = (" triage", f"'{tmp_path}/'", "hf.co/datasets/ada/qa", "Gymnasium: Taxi-v3", "game.py:Game")
    sources = [read_source(text) for text in (*texts, "hf.co/spaces/ada/quiz", "localhost:80/web")]
    assert [type(source) for source in sources] == registry.CONNECTORS
    assert [read_source(source.name) for source in sources] == sources


def test_a_folder_has_files_and_a_log(tmp_path):
    folder = read_source(str(tmp_path))
    assert folder.local_path == tmp_path.resolve()
    assert folder.server_log(EnvSpec()) == ""
    with pytest.raises(Unreachable, match="holds no server"):
        folder.check_files()
    for other in map(read_source, ("triage", "ada/quiz", "localhost:80")):
        other.check_files()
        assert other.shipment() is None
        assert other.server_log(EnvSpec()) is None


def test_only_a_url_has_a_direct_url():
    urls = [read_source(text).direct_url for text in ("triage", "ada/quiz", "localhost:80")]
    assert urls == [None, None, "http://localhost:80"]


def test_a_trial_connection_is_skipped_where_it_is_slow_or_can_show_nothing(tmp_path):
    with_tasks = EnvSpec(tasks=["a"])
    assert not read_source("triage").needs_trial_connection(EnvSpec())
    assert read_source("triage").needs_trial_connection(with_tasks)
    assert not read_source(str(tmp_path)).needs_trial_connection(with_tasks)
    assert read_source("localhost:80").needs_trial_connection(EnvSpec())


def test_only_a_bundled_environment_lists_its_tasks_unconnected():
    assert read_source("triage").catalogue(EnvSpec(source="triage")).offered
    assert read_source("localhost:80").catalogue(EnvSpec()) == Catalogue()
