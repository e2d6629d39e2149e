"""Makes a module of envlab stand alone, by copying the definitions that it uses into one file beside it.

An exported client thus words observations and follows the grammar with the very code that the run used.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from itertools import chain, count
from typing import NamedTuple

OWN_PACKAGES = ("envs", "training")
INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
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


class _Use(NamedTuple):
    node: ast.Name
    only_annotates: bool  # whether it is in a function's signature, which is never evaluated


@cache
def standalone(module: str, client_file: str, parts_module: str) -> Standalone:
    """The module must import `Path`, and its imports of envlab must stand together."""
    lines, statements = _read(module)
    own_imports = {name: statement for name, statement in statements.items() if _own_module(statement)}
    collector = _Collector()
    for name in own_imports:  # First, so that these keep their names.
        collector.name(module, name)
    for name in own_imports:
        collector.add(module, name)

    first = min(statement.lineno for statement in own_imports.values())
    last = max(statement.end_lineno or 0 for statement in own_imports.values())
    names = "".join(f"    {name},\n" for name in sorted(own_imports))
    replacement = ["import sys", "", PARTS_IMPORT.format(parts=parts_module, names=names)]
    client = "\n".join([*lines[: first - 1], *replacement, *lines[last:], ""])
    return Standalone(client, PARTS_HEADER.format(client=client_file) + collector.source())


class _Collector:
    """Gathers definitions, each with all that it refers to. Of two with one name, the later gets a number."""

    def __init__(self) -> None:
        self.names: dict[object, str] = {}  # in the gathered file, for each definition and each import
        self.imports: set[str] = set()
        self.definitions: dict[str, dict[int, str]] = {}  # by module, and then by line
        self.order: TopologicalSorter[str] = TopologicalSorter()

    def name(self, module: str, name: str) -> str:
        """What the gathered file calls the thing that the module knows by this name."""
        home, statement = _resolve(module, name)
        key = _import_of(statement, name) if isinstance(statement, ast.Import | ast.ImportFrom) else (home, name)
        if key not in self.names:
            candidates = chain([name], (f"{name}_{number}" for number in count(2)))
            self.names[key] = next(each for each in candidates if each not in self.names.values())
        return self.names[key]

    def add(self, module: str, name: str) -> None:
        home, statement = _resolve(module, name)
        new_name = self.name(module, name)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            source = _import_of(statement, name)
            self.imports.add(source if source.endswith(f" {new_name}") else f"{source} as {new_name}")
            return
        self.order.add(module, *({home} - {module}))
        definitions = self.definitions.setdefault(home, {})
        if statement.lineno in definitions:
            return
        definitions[statement.lineno] = ""  # It may refer to itself.

        lines = list(_read(home).lines)
        uses = sorted(_global_names(statement), key=lambda use: -use.node.col_offset)  # so that edits move no other
        for node, only_annotates in uses:
            if node.id not in _read(home).statements:
                continue
            if only_annotates and isinstance(_resolve(home, node.id)[1], ast.ClassDef):
                continue
            self.add(home, node.id)
            line = lines[node.lineno - 1].encode()
            rest = line[node.col_offset :].replace(node.id.encode(), self.name(home, node.id).encode(), 1)
            lines[node.lineno - 1] = (line[: node.col_offset] + rest).decode()
        lines[statement.lineno - 1] = re.sub(rf"^(def|class) {name}\b", rf"\1 {new_name}", lines[statement.lineno - 1])
        definitions[statement.lineno] = _source(lines, statement)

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
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                statements[name] = statement
            case ast.Assign() | ast.AnnAssign():
                statements |= dict.fromkeys(_variables(statement), statement)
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
    """The statement for this name alone, and with no `as`."""
    [alias] = [alias for alias in statement.names if name == (alias.asname or alias.name)]
    origin = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
    return f"{origin}import {alias.name}"


def _source(lines: list[str], statement: ast.stmt) -> str:
    """The statement's lines, with its decorators and the comments above it."""
    start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])]) - 1
    while lines[start - 1].startswith("#"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _global_names(node: ast.AST, hidden: frozenset[str] = frozenset(), only_annotates: bool = False) -> Iterator[_Use]:
    """Each name in the node that is not a function's or a class's own variable."""
    if origin := _own_module(node):
        raise RuntimeError(f"The client cannot use a function that imports {origin} when it is called.")
    if isinstance(node, ast.Name) and node.id not in hidden:
        yield _Use(node, only_annotates)
    if isinstance(node, (ast.FunctionDef, *INNER_SCOPES)):
        hidden |= set(_variables(node))
    is_field = isinstance(node, ast.Assign | ast.AnnAssign) and node.col_offset > 0
    for child in ast.iter_child_nodes(node):
        if not (is_field and isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)):
            is_annotation = isinstance(node, ast.arg) or child is getattr(node, "returns", None)
            yield from _global_names(child, hidden, only_annotates or is_annotation)


def _variables(scope: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.arg):
            yield child.arg
        elif isinstance(child, ast.FunctionDef):
            yield child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, INNER_SCOPES):
            yield from _variables(child)
