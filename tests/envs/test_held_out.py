"""Which rows of a held-out list an evaluation plays."""

from collections import Counter

import pytest

from envs.core.seeds import FIRST_HELD_OUT_SEED
from envs.core.spec import EnvSpec
from envs.core.tasks import Catalogue, Tasks
from envs.tables.task_rows import with_task_rows
from tests.servers.handwritten import SCHEMA, socket

SORTED = [{"level": level, "number": number} for level in ("easy", "hard") for number in range(100)]


def listed(tasks, count):
    """The first rows in their order, with consecutive seeds, as stored runs have them."""
    rows = tasks.test_rows
    return [tasks.task(rows[index % len(rows)], FIRST_HELD_OUT_SEED + index) for index in range(count)]


@pytest.mark.parametrize(
    "tasks",
    [
        Tasks(Catalogue(), EnvSpec(eval_tasks=SORTED)),
        Tasks(Catalogue(test=SORTED), EnvSpec()),
        Tasks(Catalogue(argument="level"), EnvSpec(eval_tasks=["easy"] * 100 + ["hard"] * 100)),
        Tasks(Catalogue(argument="level"), EnvSpec(eval_tasks=["hard"] * 100 + ["easy"] * 100)),
    ],
    ids=["given", "the server's", "copies", "copies reversed"],
)
def test_a_long_sorted_list_is_sampled_throughout(tasks):
    sample = tasks.held_out(48)
    assert 16 <= Counter(task.family for task in sample)["hard"] <= 32
    assert len({task.name for task in sample}) == 48
    assert tasks.held_out(12) == sample[:12]
    assert all(task in tasks.held_out(200) for task in sample)


@pytest.mark.parametrize("count", [200, 450])
def test_a_list_no_longer_than_the_count_is_played_in_order(count):
    tasks = Tasks(Catalogue(), EnvSpec(eval_tasks=SORTED))
    assert tasks.held_out(count) == listed(tasks, count)


def test_a_list_that_was_split_by_content_keeps_its_tasks_and_seeds(tmp_path):
    table = tmp_path / "tasks.csv"
    table.write_text("number,split\n" + "".join(f"{n % 90},{'test' if n % 3 else 'train'}\n" for n in range(120)))
    for spec in (EnvSpec(tasks=SORTED), with_task_rows(EnvSpec(tasks=str(table)))):
        tasks = Tasks(Catalogue(), spec)
        assert len(tasks.test_rows) > 20
        assert tasks.held_out(20) == listed(tasks, 20)


def test_a_bundled_environment_keeps_its_tasks_and_seeds(connected, tmp_path):
    table = tmp_path / "issues.csv"
    rows = (f"Issue {n},It fails in way {n}.,{'bug' if n % 2 else 'question'}\n" for n in range(80))
    table.write_text("title,body,label\n" + "".join(rows))
    for environment in (connected("triage", {"env.data": str(table)}), connected("adpolicy")):
        assert len(environment.tasks.test_rows) > 2
        assert environment.tasks.held_out(2) == listed(environment.tasks, 2)


def test_a_list_that_the_server_has_shuffled_keeps_its_order(connected):
    listing = {"train": ["a", "b"], "test": [f"case_{number}" for number in range(30)], "shuffled": True}
    tasks = connected(socket(documents=SCHEMA | {"/tasks": listing})).tasks
    assert tasks.held_out(10) == listed(tasks, 10)
