"""Looking at an environment before a run: the tasks that its data gives, and the server of a local folder."""

from contextlib import suppress
from dataclasses import dataclass

from envs.core.errors import EnvlabError
from envs.core.tasks import Tasks
from envs.sources.address import read_source
from envs.tables.task_rows import with_task_rows
from training.spec.run_spec import RunSpec


@dataclass(frozen=True)
class TaskCounts:
    train: int
    held_out: int | None  # None if training and evaluation share their tasks, and differ only in seeds
    columns: list[str]


def count_tasks(spec: RunSpec) -> TaskCounts:
    """Reads the spec's data and tasks, without a connection. Raises `EnvlabError` if a run could not read them."""
    env = spec.env
    source = read_source(env.source)
    if env.data and not source.takes_data:
        raise EnvlabError("Only a bundled environment takes `env.data`. Give this one tasks, as reset arguments.")
    tasks = Tasks(source.catalogue(env), with_task_rows(env))
    held_out = None if tasks.test_rows == tasks.train_rows else len(tasks.test_rows)
    return TaskCounts(len(tasks.train_rows), held_out, columns=list(tasks.train_rows[0]))


def folder_server_log(spec: RunSpec) -> str | None:
    """The output of the server that envlab runs for a folder, or None if the environment is no folder."""
    with suppress(EnvlabError):
        return read_source(spec.env.source).server_log(spec.env)
    return None


def stop_folder_server(spec: RunSpec) -> None:
    """Stops a folder's server, so that the next connection starts it again from the edited code."""
    with suppress(EnvlabError):
        read_source(spec.env.source).stop_server(spec.env)
