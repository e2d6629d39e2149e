"""envlab for Python: check an environment, train a model on it, and compare the results.

    import envlab

    run = envlab.wait(envlab.train(envlab.make_spec({"env.source": "triage"})).id)
    print(run.report.sentence)

The operations live in `training`. They are imported on first use, so that the `envlab` command can first put
envlab's packages ahead of a project's own `training` or `envs`.
"""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from training import (
        EnvlabError,
        RunSpec,
        check,
        compare,
        deploy,
        environment_factory,
        episodes,
        evaluate,
        export,
        get_run,
        list_runs,
        make_spec,
        publish,
        resume,
        stop,
        train,
        wait,
    )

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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'envlab' has no attribute '{name}'")
    for package in ("training", "envs"):
        _require_own(package)
    return getattr(importlib.import_module("training"), name)


def __dir__() -> list[str]:
    return __all__


def _require_own(package: str) -> None:
    found = importlib.util.find_spec(package)
    own = Path(__file__).resolve().parents[1] / package
    if found and found.origin and Path(found.origin).resolve().parent != own:
        raise ImportError(
            f"{found.origin} hides envlab's own package `{package}`. "
            "Run this script with `python -P`, or from another folder, or use the `envlab` command."
        )
