"""vramlab's own source, read as text: an adapter can be, even where its subject is missing."""

import ast
import copy
import functools
import importlib.util
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple


class Import(NamedTuple):
    module: str
    member: str | None  # each as the statement has it, with any `as`


class Module:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.body = ast.parse(text).body
        self.find = functools.cache(self._find)
        self._data = text.encode()  # the parser counts columns in bytes
        self._line_starts = [0, *(found.end() for found in re.finditer(b"\n", self._data))]

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset

    def text(self, start: int, end: int) -> str:
        return self._data[start:end].decode()

    def comment_after(self, node: ast.stmt) -> str:
        rest = self._data[self.span(node)[1] :].partition(b"\n")[0].decode()
        return rest if rest.lstrip().startswith("#") else ""

    def _find(self, name: str) -> "Found":
        """What a global name stands for. Imports from vramlab are followed, and others are not."""
        inner = (each for node in self.body for each in ast.walk(node) if is_own_import(each))
        for node in itertools.chain(self.body, inner):
            if isinstance(node, ast.stmt) and name in names_bound(node):
                return Definition(self, node, name)
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in (a for a in node.names if (a.asname or a.name).partition(".")[0] == name):
                if isinstance(node, ast.Import):
                    return Import(ast.unparse(alias), None)
                if not is_own_import(node):
                    return Import(str(node.module), ast.unparse(alias))
                found = read_module(str(node.module)).find(alias.name)
                return found or read_module(f"{node.module}.{alias.name}")
        return None


class Definition(NamedTuple):
    module: Module
    node: ast.stmt
    name: str


Found = Definition | Module | Import | None
Lineage = list[tuple[Module, ast.ClassDef]]


@functools.cache
def read_module(name: str) -> Module:
    spec = importlib.util.find_spec(name)
    assert spec is not None
    return Module(name, Path(str(spec.origin)).read_text(encoding="utf-8"))


def lineage(path: str) -> Lineage:
    """The class `module:Name`, and then its ancestors in vramlab."""
    module_name, _, name = path.partition(":")
    found = read_module(module_name).find(name)
    if not (isinstance(found, Definition) and isinstance(found.node, ast.ClassDef)):
        return []
    bases = (f"{found.module.name}:{ast.unparse(base)}" for base in found.node.bases)
    return [(found.module, found.node), *(each for base in bases for each in lineage(base))]


def is_own_import(node: ast.AST) -> bool:
    """Inside a function it only puts off an import of torch, and counts as a global one."""
    return isinstance(node, ast.ImportFrom) and str(node.module).startswith("vramlab")


def assigned(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign):
        return [node.target] if node.value else []
    return node.targets if isinstance(node, ast.Assign) else []


def names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    return [target.id for target in assigned(node) if isinstance(target, ast.Name)]


def local_names(*nodes: ast.AST) -> set[str]:
    """Every name that is bound anywhere inside these."""
    names = set()
    for inner in itertools.chain(*map(ast.walk, nodes)):
        match inner:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.Import() | ast.ImportFrom() if not is_own_import(inner):
                names.update(alias.asname or alias.name for alias in inner.names)
            case ast.ExceptHandler(name=str(name)):
                names.add(name)
    return names


def children(node: ast.AST) -> Iterator[ast.stmt | ast.expr]:
    """The statements and expressions directly inside a node, in no particular order."""
    for child in ast.iter_child_nodes(node):
        # Before Python 3.12, the parts of an f-string all claim the place of the whole.
        if isinstance(child, ast.FormattedValue):
            yield child.value
        elif not isinstance(child, ast.stmt | ast.expr):
            yield from children(child)
        elif not isinstance(node, ast.JoinedStr):
            yield child


def operands(call: ast.Call) -> list[ast.expr]:
    """A call's positional arguments and, for a method, its object."""
    return [*call.args, call.func.value] if isinstance(call.func, ast.Attribute) else call.args


def decorators(node: ast.stmt) -> list[ast.expr]:
    """Without `step`, which only declares."""
    every = getattr(node, "decorator_list", [])
    return [each for each in every if not ast.unparse(each).startswith("step(")]


def code(function: ast.FunctionDef) -> list[ast.stmt]:
    return function.body[1:] if ast.get_docstring(function) else function.body


def parameters(function: ast.FunctionDef, *, without: Collection[str]) -> str:
    signature = copy.deepcopy(function.args)
    signature.args = [each for each in signature.args if each.arg not in without]
    for each in ast.walk(signature):
        if isinstance(each, ast.arg):
            each.annotation = None
    return ast.unparse(signature)


def bound(
    method: ast.FunctionDef, body: ast.expr, words: list[str], keywords: Mapping[str | None, str]
) -> dict[str, str] | None:
    """The text for each parameter, or None if putting it into `body` could change its meaning."""
    signature = method.args
    if signature.vararg or signature.kwarg or None in keywords:
        return None
    names = [each.arg for each in signature.args[1:]]
    defaults = [
        *zip(reversed(signature.args), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    texts = {parameter.arg: ast.unparse(value) for parameter, value in defaults if value}
    texts |= dict(zip(names, words, strict=False)) | {str(k): v for k, v in keywords.items()}
    nodes = list(ast.walk(body))
    whole_arguments = [arg for node in nodes if isinstance(node, ast.Call) for arg in node.args]
    for name, text in texts.items():
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
        is_passed_once = len(uses) == 1 and uses[0] in whole_arguments
        if not (re.fullmatch(r'[\w."]+', text) or is_passed_once):
            return None
    return texts


def constructor_statements(classes: Lineage) -> Iterator[tuple[Module, ast.FunctionDef, ast.stmt]]:
    """Ancestors' first."""
    for module, owner in reversed(classes):
        for method in owner.body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                yield from ((module, method, node) for node in code(method))


def attributes_set(node: ast.AST) -> set[str]:
    """Each name in a `self.name = ...` anywhere inside."""
    stored = (
        n for n in ast.walk(node) if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store
    )
    return {each.attr for each in stored if ast.unparse(each.value) == "self"}
