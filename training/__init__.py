"""envlab for Python: the operations behind every tab and command. These names are the public surface."""

from envs.errors import EnvlabError
from training.probe import check
from training.runs.home import episodes, get_run, list_runs
from training.runs.launch import evaluate, resume, stop, train, wait
from training.runs.reports import compare
from training.settings import make_spec
from training.sharing.deploy import deploy
from training.sharing.export import export
from training.sharing.factory import environment_factory
from training.sharing.publish import publish
from training.spec import RunSpec

__all__ = [
    "EnvlabError",
    "RunSpec",
    "check",
    "compare",
    "deploy",
    "environment_factory",
    "episodes",
    "evaluate",
    "export",
    "get_run",
    "list_runs",
    "make_spec",
    "publish",
    "resume",
    "stop",
    "train",
    "wait",
]
