"""envlab for Python: the operations behind every tab and command. These names are the public surface."""

from envs.core.errors import EnvlabError
from training.evaluation.runs import get_run, list_runs
from training.evaluation.stored import compare
from training.exports.export import export
from training.hub.deploy import deploy
from training.pipeline.factory import environment_factory
from training.pipeline.launch import resume, stop, wait
from training.pipeline.notebook import evaluate, train
from training.pipeline.objects import make_spec
from training.pipeline.probe import check
from training.pipeline.publishing import publish
from training.spec.run_spec import RunSpec
from training.store.home import episodes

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
