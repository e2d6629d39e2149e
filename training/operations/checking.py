"""Looking at an environment before a run: the tasks that its data gives, and the server of a local folder."""

from dataclasses import dataclass
from pathlib import Path

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.tasks import Catalogue, Tasks
from envs.sources.address import read_source
from envs.sources.folder import FolderServer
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
    if read_source(env.source).kind == "bundled":
        catalogue = bundled.load(env).catalogue()
    elif env.data:
        raise EnvlabError("Only a bundled environment takes `env.data`. Give this one tasks, as reset arguments.")
    else:
        catalogue = Catalogue()
    tasks = Tasks(catalogue, with_task_rows(env))
    held_out = None if tasks.test_rows == tasks.train_rows else len(tasks.test_rows)
    return TaskCounts(len(tasks.train_rows), held_out, columns=list(tasks.train_rows[0]))


def folder_server_log(spec: RunSpec) -> str | None:
    """The output of the server that envlab runs for a folder, or None if the environment is no folder."""
    server = _folder_server(spec)
    return None if server is None else server.log()


def stop_folder_server(spec: RunSpec) -> None:
    """Stops a folder's server, so that the next connection starts it again from the edited code."""
    server = _folder_server(spec)
    if server is not None:
        server.stop()


def _folder_server(spec: RunSpec) -> FolderServer | None:
    try:
        source = read_source(spec.env.source)
    except EnvlabError:
        return None
    if source.kind != "folder":
        return None
    return FolderServer.shared(Path(source.name), spec.env.python)
