"""Imports the user's code, as running a script in their project would."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import pickle
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

ENVLAB_PACKAGES = ("envs", "training", "ui")


class ProjectFirst:
    """Finds the user's `envs`, `training` or `ui` before envlab's.

    The order of `sys.path` cannot do that: a folder without `__init__.py` loses to a package anywhere on it.
    """

    def __init__(self) -> None:
        self.folders: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, self.folders) if name in ENVLAB_PACKAGES else None


_project_first = ProjectFirst()


def add_folders(folders: list[str]) -> None:
    """Puts the first folder ahead of the installed packages, as Python does a script's, and the others after them."""
    if _project_first not in sys.meta_path:
        sys.meta_path.insert(0, _project_first)
    _project_first.folders += folders
    sys.path[:0] = [folder for folder in folders[:1] if folder not in sys.path]
    sys.path += [folder for folder in folders[1:] if folder not in sys.path]


def load(location: str, name: str, folders: list[str]) -> Any:
    """The object `name` of a module, of a Python file, or of a pickle that a notebook's object was saved in."""
    add_folders(folders)
    if location.endswith(".pkl"):
        with Path(location).open("rb") as file:
            add_folders(pickle.load(file))
            return pickle.load(file)
    module = _import_file(Path(location)) if location.endswith(".py") else importlib.import_module(location)
    return getattr(module, name)


@cache
def _import_file(path: Path) -> ModuleType:
    """Imports a package's file as part of that package, so that its relative imports work."""
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").is_file() or "." in folder.name:
            break
        parts.insert(0, folder.name)
    if parts and _is_found_in(parts[0], folder):
        return importlib.import_module(".".join(parts))

    # Its name is taken, as by `random.py`, or by another folder's `rewards.py`.
    spec: Any = importlib.util.spec_from_file_location(f"{path.stem.replace('.', '_')}_{len(sys.modules)}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_found_in(name: str, folder: Path) -> bool:
    """Whether importing the name gives the module or package of that name in the folder."""
    spec = None if "." in name or name == "__main__" else importlib.util.find_spec(name)
    return spec is not None and spec.origin in (str(folder / f"{name}.py"), str(folder / name / "__init__.py"))
