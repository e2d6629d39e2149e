"""Makes a module of envlab stand alone, by copying the definitions that it uses into one file beside it.

An exported client thus words observations and follows the grammar with the very code that the run used.
"""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from typing import NamedTuple

OWN_PACKAGES = ("envs", "training")
PARTS_HEADER = '''"""What {client} needs, copied from envlab's source when this folder was written.

It imports nothing of envlab. The classes that only annotations name are left out.
"""

from __future__ import annotations
'''
PARTS_IMPORT = "sys.path.append(str(Path(__file__).resolve().parent))\nfrom {parts} import (\n{names})"


class Standalone(NamedTuple):
    client: str  # the module's source, which imports from `parts` in place of envlab
    parts: str


class _Module(NamedTuple):
    lines: list[str]
    statements: dict[str, ast.stmt]  # the top-level one that binds each name


def standalone(module: str, client_file: str, parts_module: str) -> Standalone:
    """The module must import `Path`, and its imports of envlab must stand together."""
    lines, statements = _read(module)
    own_imports = {name: statement for name, statement in statements.items() if _own_module(statement)}
    collector = _Collector()
    for name in own_imports:
        collector.add(module, name)

    first = min(statement.lineno for statement in own_imports.values())
    last = max(statement.end_lineno or 0 for statement in own_imports.values())
    names = "".join(f"    {name},\n" for name in sorted(own_imports))
    replacement = ["import sys", "", PARTS_IMPORT.format(parts=parts_module, names=names)]
    client = "\n".join([*lines[: first - 1], *replacement, *lines[last:], ""])
    return Standalone(client, PARTS_HEADER.format(client=client_file) + collector.source())


class _Collector:
    """Gathers definitions, each with all that it refers to."""

    def __init__(self) -> None:
        self.meanings: dict[str, str] = {}  # the source that binds each name
        self.imports: set[str] = set()
        self.definitions: dict[str, dict[int, str]] = {}  # by module, and then by line
        self.order: TopologicalSorter[str] = TopologicalSorter()

    def add(self, module: str, name: str) -> None:
        home, statement = _resolve(module, name)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self.imports.add(self._bind(name, _import_of(statement, name)))
            return
        self.order.add(module, *({home} - {module}))
        definitions = self.definitions.setdefault(home, {})
        if statement.lineno in definitions:
            return
        definitions[statement.lineno] = self._bind(name, _source(home, statement))
        for used, only_annotates in _used_names(statement):
            if used not in _read(home).statements:
                continue
            if not (only_annotates and isinstance(_resolve(home, used)[1], ast.ClassDef)):
                self.add(home, used)

    def _bind(self, name: str, source: str) -> str:
        if self.meanings.setdefault(name, source) != source:
            raise RuntimeError(f"The client needs two definitions called {name}. Rename one.")
        return source

    def source(self) -> str:
        sections = ["\n" + "\n".join(sorted(self.imports))]
        for module in self.order.static_order():
            if definitions := self.definitions.get(module):
                sections.append(f"# From {module.replace('.', '/')}.py")
                sections += [definitions[line] for line in sorted(definitions)]
        return "\n\n\n".join(sections) + "\n"


@cache
def _read(module: str) -> _Module:
    source = inspect.getsource(import_module(module))
    statements: dict[str, ast.stmt] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                statements |= {alias.asname or alias.name: statement for alias in aliases}
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ):
                statements[name] = statement
    return _Module(source.splitlines(), statements)


def _own_module(statement: ast.AST) -> str | None:
    """The module of envlab that the statement imports from, if it does."""
    if isinstance(statement, ast.ImportFrom) and (statement.module or "").partition(".")[0] in OWN_PACKAGES:
        return statement.module
    return None


def _resolve(module: str, name: str) -> tuple[str, ast.stmt]:
    """Follows a name through envlab's imports, to its definition or to its import from a library."""
    statement = _read(module).statements[name]
    origin = _own_module(statement)
    return _resolve(origin, name) if origin else (module, statement)


def _import_of(statement: ast.Import | ast.ImportFrom, name: str) -> str:
    [alias] = [alias for alias in statement.names if name == (alias.asname or alias.name)]
    origin = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
    return f"{origin}import {ast.unparse(alias)}"


def _source(module: str, statement: ast.stmt) -> str:
    """The statement's lines, with its decorators and the comments above it."""
    lines = _read(module).lines
    start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])]) - 1
    while lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _used_names(node: ast.AST, only_annotates: bool = False) -> Iterator[tuple[str, bool]]:
    """Each name in the node, and whether it is in a function's signature, which is never evaluated."""
    if origin := _own_module(node):
        raise RuntimeError(f"The client cannot use a function that imports {origin} when it is called.")
    if isinstance(node, ast.Name):
        yield node.id, only_annotates
    for child in ast.iter_child_nodes(node):
        is_annotation = isinstance(node, ast.arg) or child is getattr(node, "returns", None)
        yield from _used_names(child, only_annotates or is_annotation)
