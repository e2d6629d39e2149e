"""Finds the files that the user's code needs, by reading it. Nothing is run."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from envs.user_code.reference import ROOT_MARKER, Reference

GENERATED_FOLDERS = ("venv", "node_modules", "__pycache__", "runs", "outputs")
ENVLAB_FOLDERS = [Path(__file__).resolve().parents[2] / name for name in ("envlab", "envs", "training", "ui")]


@dataclass(frozen=True)
class Shipment:
    """Files for another machine, by their paths in one folder there. `entry` is what a setting names in that folder."""

    files: dict[str, Path | bytes]
    entry: str
    project: Path | None = None  # for code, the folder that the paths start from

    @classmethod
    def of(cls, path: Path) -> Self:
        """A file, or a whole folder."""
        return cls({file.relative_to(path.parent).as_posix(): file for file in visible_files(path)}, path.name)


def visible_files(path: Path) -> Iterator[Path]:
    """A file, or the files under a folder, less hidden ones (where secrets are kept) and generated ones."""
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if name not in GENERATED_FOLDERS and not name.startswith(".")]
        for name in names:
            file = Path(folder, name)
            if not name.startswith(".") and file.is_file():
                yield file


def code_files(reference: Reference) -> list[Path]:
    """The reference's file, and every module of its project that it imports, directly or not."""
    if reference.file is None or not reference.file.is_file():
        return []
    folders = reference.folders
    found = {reference.file}
    found.update(folder / "__init__.py" for folder in folders[:-1] if (folder / "__init__.py").is_file())
    unread = list(found)
    while unread:
        imported = set(_imported_files(unread.pop(), folders)) - found
        found |= imported
        unread += imported
    return sorted(found)


def watched_code(reference: Reference) -> dict[str, Path]:
    """The `code_files`, by their paths from the reference's own folder."""
    return {os.path.relpath(file, Path(reference.location).parent): file for file in code_files(reference)}


def code_shipment(reference: Reference) -> Shipment | None:
    """The code, the visible files beside or below it that it names in a string, and its `requirements.txt`."""
    if reference.file is None:
        return None
    folders = reference.folders or [reference.file.parent]
    code = code_files(reference)
    strings = (node.value for file in code for node in _nodes(file) if isinstance(node, ast.Constant))
    names = {text.rpartition("/")[2] for text in strings if isinstance(text, str) and "." in text}
    data = [file for folder in {file.parent for file in code} for file in visible_files(folder) if file.name in names]
    files: dict[str, Path | bytes] = {file.relative_to(folders[-1]).as_posix(): file for file in [*code, *data]}
    files[ROOT_MARKER] = b""
    for folder in reversed(folders):  # The nearest wins.
        if (folder / "requirements.txt").is_file():
            files["requirements.txt"] = folder / "requirements.txt"
    return Shipment(files, f"{reference.file.relative_to(folders[-1]).as_posix()}:{reference.name}", folders[-1])


def _nodes(file: Path) -> Iterator[ast.AST]:
    """Every node of a Python file. Loading the code reports a file that cannot be parsed."""
    try:
        return ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):
        return iter(())


def _imported_files(file: Path, folders: list[Path]) -> Iterator[Path]:
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            bases = [
                folder for folder in file.parents[node.level - 1 : node.level] if folder.is_relative_to(folders[-1])
            ]
            for alias in node.names:  # It may name a module, or only something in one.
                yield from _module_files(f"{node.module or ''}.{alias.name}", bases if node.level else folders)


def _module_files(module: str, folders: list[Path]) -> list[Path]:
    """The files that importing `a.b.c` runs, from the first folder that has any."""
    parts = module.strip(".").split(".")
    for folder in folders:
        if folder / parts[0] in ENVLAB_FOLDERS:
            continue
        paths = [folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
        files = [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
        if files:
            return files
    return []
