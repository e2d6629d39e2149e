"""Lets settings hold Python objects, as a notebook has them: a class, a function, a DataFrame or a Dataset.

A run is a process of its own, and may be resumed long after the notebook has closed. So each object becomes a file in
the home, and the setting names that file.
"""

import inspect
import pickle
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from envs.core.errors import EnvlabError
from envs.tables.frames import is_frame, is_splits, write_frame
from training.spec import settings
from training.spec.keys import dotted
from training.spec.run_spec import RunSpec
from training.store.inputs import keep_upload

CODE_KEYS = ("env.source", "env.render", "env.solver")
CODE_LIST_KEYS = ("reward.functions", "reward.shaping")
TABLE_KEYS = ("env.source", "env.data")


def make_spec(*layers: Mapping[str, Any]) -> RunSpec:
    """Makes a spec from mappings with dotted or nested keys, of which later ones win. Values may be objects."""
    return settings.make_spec(*map(with_objects_saved, layers))


def with_objects_saved(layer: Mapping[str, Any]) -> dict[str, Any]:
    saved = dotted(layer)
    for key, value in saved.items():
        if key in TABLE_KEYS and (is_frame(value) or is_splits(value)):
            saved[key] = _save_table(key, value)
        elif key in CODE_KEYS and callable(value):
            saved[key] = reference_to(value, key.rpartition(".")[2])
        elif key in CODE_LIST_KEYS and (callable(value) or isinstance(value, list | tuple)):
            functions = [value] if callable(value) else value
            saved[key] = [
                reference_to(each, f"reward_{number}") if callable(each) else each
                for number, each in enumerate(functions, 1)
            ]
    return saved


def reference_to(code: Any, default_name: str) -> str:
    """`file:name` for a class or a function. One that is defined in a module keeps that file, so edits reach it."""
    name = getattr(code, "__name__", "")
    module = inspect.getmodule(code)
    file = getattr(module, "__file__", None)
    if module and file and module.__name__ != "__main__" and getattr(module, name, None) is code:
        return f"{module.__name__ if _is_installed(file) else Path(file).resolve()}:{name}"

    name = name if name.isidentifier() else default_name
    import_folders = [str(Path(folder).resolve()) for folder in sys.path if not _is_installed(folder)]
    try:
        content = pickle.dumps(import_folders) + cloudpickle.dumps(code)
    except (pickle.PicklingError, TypeError) as error:
        raise EnvlabError(
            f"{name} cannot be saved for the run: {error}. Create what it uses inside it, or put it in a file."
        ) from error
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"{name}.pkl")
        path.write_bytes(content)
        return f"{keep_upload(path, 'object.pkl')}:{name}"


def _is_installed(path: str) -> bool:
    stdlib = Path(sysconfig.get_path("stdlib"))
    return "site-packages" in Path(path).parts or Path(path).is_relative_to(stdlib) or path.endswith(".zip")


def _save_table(key: str, table: Any) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "table.jsonl")
        write_frame(f"`{key}`", table, path)
        return str(keep_upload(path, path.name))
