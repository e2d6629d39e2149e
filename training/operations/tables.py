"""A first look at the user's table, before any run: its columns, what each is used as, and the tasks that it gives."""

from dataclasses import dataclass, field

from envs import bundled
from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from envs.tables.prompts import ANSWER, LABEL, PROMPT, read_prompts
from envs.tables.table import Glimpse, glimpse
from training.operations.checking import TaskCounts, count_tasks
from training.spec.run_spec import RunSpec

SOURCE = "env.source"


@dataclass
class TablePreview:
    key: str  # the setting that names the file
    glimpse: Glimpse = field(default_factory=Glimpse)
    counts: TaskCounts | None = None
    problem: str = ""  # why a run could not use it


def preview_table(spec: RunSpec) -> TablePreview | None:
    """The spec's table, if it names a file of its own. A dataset on the Hub is not downloaded for this."""
    env = spec.env
    if env.data:
        key, path, columns = "env.data", env.data, bundled.data_columns(env.source)
    elif isinstance(env.tasks, str):
        key, path, columns = "env.tasks", env.tasks, ()
    elif _is_table(env.source):
        key, path, columns = SOURCE, read_source(env.source).name, (PROMPT, ANSWER, LABEL)
    else:
        return None
    preview = TablePreview(key)
    try:
        first_rows = glimpse(path, columns, env)
        if first_rows is None:
            return None
        preview.glimpse = first_rows
        if key == SOURCE:
            split = read_prompts(path, spec).split
            preview.counts = TaskCounts(len(split.train), len(split.test), columns=[])
        else:
            preview.counts = count_tasks(spec)
    except EnvlabError as error:
        preview.problem = str(error)
    return preview


def _is_table(source: str) -> bool:
    try:
        return read_source(source).kind == "table"
    except EnvlabError:
        return False
