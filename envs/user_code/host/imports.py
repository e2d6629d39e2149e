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
    module = _import_file(Path(location), folders) if location.endswith(".py") else importlib.import_module(location)
    return getattr(module, name)


def _import_file(path: Path, folders: list[str]) -> ModuleType:
    """Imports a file once, as the module that the rest of its project knows it as.

    A file may be reached from several folders, as `game` and as `envs.game`. The longest name comes first, so that
    its relative imports work, and the others are made to mean the same module.
    """
    target = path.parent if path.stem == "__init__" else path.with_suffix("")
    spellings = (target.relative_to(folder).parts for folder in reversed(folders) if Path(folder) in target.parents)
    names = [".".join(parts) for parts in spellings if _leads_to(parts, target)]
    if not names:
        return _import_under_new_name(path)
    module = importlib.import_module(next((name for name in names if name in sys.modules), names[0]))
    if "." not in names[-1]:
        sys.modules.setdefault(names[-1], module)
    return module


def _leads_to(parts: tuple[str, ...], target: Path) -> bool:
    """Whether importing these parts reaches the target, and not an installed package of the same name."""
    if any("." in part for part in parts) or parts[0] == "__main__":
        return False
    top = target.parents[len(parts) - 2] if len(parts) > 1 else target
    spec = importlib.util.find_spec(parts[0])
    return spec is not None and (spec.origin == f"{top}.py" or str(top) in (spec.submodule_search_locations or ()))


@cache
def _import_under_new_name(path: Path) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(f"{path.stem.replace('.', '_')}_{len(sys.modules)}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
