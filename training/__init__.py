"""envlab for Python: the operations behind every tab and command. These names are the public surface."""

from envs.errors import EnvlabError
from training.probe import check
from training.runs.export import export
from training.runs.home import episodes, get_run, list_runs
from training.runs.launch import evaluate, resume, stop, train, wait
from training.runs.reports import compare
from training.settings import make_spec
from training.spec import RunSpec

__all__ = [
    "EnvlabError",
    "RunSpec",
    "check",
    "compare",
    "episodes",
    "evaluate",
    "export",
    "get_run",
    "list_runs",
    "make_spec",
    "resume",
    "stop",
    "train",
    "wait",
]
