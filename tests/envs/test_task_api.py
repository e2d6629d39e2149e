"""OpenEnv's task API, and lists of tasks that are long or fail."""

import time

import pytest
from fastapi.responses import JSONResponse

from envs.core.errors import EnvlabError
from envs.sources.discovery.tasks import task_api
from tests.servers.handwritten import SCHEMA, socket
from tests.servers.standard import standard


def dataset(sizes, routes=("num_tasks", "get_task_range", "list_tasks"), reads="index", padding=1000, **overrides):
    """A server with splits of these sizes, only these task API methods, and a reset that `reads` one argument."""

    def rows(split, start=None, stop=None):
        numbers = range(sizes[split])[start:stop]
        return [{"id": f"{split}-{number}", "text": "x" * padding} for number in numbers]

    def show(quiz):
        sent = quiz.arguments.get(reads)
        return {"question": f"{quiz.arguments.get('split')} {str(sent)[::-1]}?" if sent is not None else "Any?"}

    every = {
        "num_tasks": lambda self, split: sizes[split],
        "get_task_range": lambda self, split, start, stop: rows(split, start, stop),
        "get_task": lambda self, split, index: rows(split, index, index + 1)[0],
        "list_tasks": lambda self, split: rows(split),
    }
    methods = {"list_splits": lambda self: list(sizes)} | {name: every[name] for name in routes} | overrides
    return standard(sessions=2, methods=methods, show=show)


def indexed(split, count):
    return [{"split": split, "index": index} for index in range(count)]


def test_a_large_training_split_is_used_whole_and_quickly(serve, connected):
    url = serve(dataset({"train": 20_000, "test": 100})).url
    began = time.process_time()
    environment = connected(url)
    assert time.process_time() - began < 5
    assert environment.tasks.train_rows == indexed("train", 20_000)
    assert environment.tasks.test_rows == indexed("test", 100)
    source, held_out = environment.assumptions
    assert "20,100 tasks come from the server's task API, selected by `split` and `index` (confirmed" in source.detail
    assert held_out.detail == "100 tasks held out, as the server marks them, and 20,000 trained on."


@pytest.mark.parametrize("routes", [["num_tasks"], ["get_task_range"], ["list_tasks"]])
def test_any_one_route_gives_the_whole_split(connected, routes):
    assert connected(dataset({"train": 7473, "test": 5}, routes, padding=1)).tasks.train_rows == indexed("train", 7473)


@pytest.mark.parametrize(("route", "size"), [("get_task_range", 4100), ("get_task", 12), ("list_tasks", 12)])
def test_rows_are_fetched_for_a_server_that_takes_ids(connected, route, size):
    tasks = connected(dataset({"train": size, "test": 4}, ["num_tasks", route], reads="task_id", padding=1)).tasks
    assert tasks.train_rows == [{"task_id": f"train-{number}"} for number in range(size)]
    assert tasks.test_rows == [{"task_id": f"test-{number}"} for number in range(4)]


def test_a_page_that_is_too_large_is_asked_for_in_parts(connected, monkeypatch):
    monkeypatch.setattr("envs.sources.transports.http_client.MAX_REPLY_BYTES", 200_000)
    assert len(connected(dataset({"train": 500, "test": 4}, reads="task_id")).tasks.train_rows) == 500


def test_a_failed_listing_is_an_error_unless_the_user_lists_the_tasks(serve, connected):
    def count(self, split):
        return {"test": 100}[split]

    url = serve(dataset({"train": 50, "test": 100}, num_tasks=count)).url
    with pytest.raises(EnvlabError, match=r"cannot be listed: .*/num_tasks answers HTTP 500.*env.tasks"):
        connected(url)
    assert connected(url, {"env.tasks": indexed("train", 3)}).tasks.train_rows == indexed("train", 3)


def test_a_split_past_the_limit_names_the_limit(connected):
    with pytest.raises(EnvlabError, match=f"at most {task_api.MAX_TASKS:,}"):
        connected(dataset({"train": 10**9}))


@pytest.mark.parametrize(
    ("names", "trained", "is_borrowed"),
    [
        (["train", "validation", "test"], {"train"}, False),
        (["train_easy", "train_hard", "test_hard"], {"train_easy", "train_hard"}, False),
        (["train", "unseen"], {"train"}, False),
        (["validation", "test"], {"validation"}, True),
    ],
)
def test_evaluation_splits_are_held_out(connected, names, trained, is_borrowed):
    environment = connected(dataset(dict.fromkeys(names, 4)))
    assert {row["split"] for row in environment.tasks.train_rows} == trained
    assert {row["split"] for row in environment.tasks.test_rows} == set(names) - trained
    assert ("no training split" in environment.assumptions[1].detail) == is_borrowed


@pytest.mark.parametrize(("size", "held"), [(6, 1), (40, 10)])
def test_part_of_a_lone_test_split_is_held_out_and_that_is_said(connected, size, held):
    environment = connected(dataset({"test": size}))
    tasks = environment.tasks
    assert (len(tasks.train_rows), len(tasks.test_rows)) == (size - held, held)
    assert not any(row in tasks.train_rows for row in tasks.test_rows)
    assert "no training split, so training draws on `test`" in environment.assumptions[1].detail


def test_a_long_list_at_tasks_is_used_whole(connected):
    listing = {"train": [f"a{number}" for number in range(7473)], "test": ["b1", "b2"]}
    tasks = connected(socket(documents=SCHEMA | {"/tasks": listing})).tasks
    assert (len(tasks.train_rows), tasks.test_rows) == (7473, [{"level": "b1"}, {"level": "b2"}])


def test_a_list_that_the_server_cuts_short_is_reported(connected):
    environment = connected(socket(documents=SCHEMA | {"/tasks": {"tasks": ["a", "b", "c"], "total": 5000}}))
    assert "only these of 5,000" in environment.assumptions[0].detail


@pytest.mark.parametrize(
    ("answer", "words"),
    [(lambda: JSONResponse({"detail": "No disk."}, 500), "No disk"), (lambda: ["x" * 17 * 2**20], "over 16 MB")],
    ids=["500", "too large"],
)
def test_a_failure_at_tasks_is_an_error(connected, answer, words):
    with pytest.raises(EnvlabError, match=f"cannot be listed.*{words}"):
        connected(socket(documents=SCHEMA | {"/tasks": answer()}))


def test_a_server_that_fails_on_every_unknown_path_has_no_listing(connected):
    app = socket()
    app.get("/{path:path}")(lambda path: JSONResponse({}, 500))
    assert connected(app).tasks.offered == [{}]
