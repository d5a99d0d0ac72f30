"""Which strings of a program are secrets, going by the names that it gives them."""

import ast
from collections.abc import Iterator

from vramlab.repro.pack.redaction import names_secret

Literal = ast.Constant | ast.JoinedStr

# Their first argument is a name, and no value.
_LOOK_UPS = {"get", "getenv", "pop", "setdefault", "putenv", "getattr", "setattr"}


def secret_literals(source: str) -> Iterator[Literal]:
    for node in ast.walk(ast.parse(source)):
        for label, value in _labelled(node):
            if value is not None and names_secret(label):
                yield from _literals(value)


def _labelled(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            yield _name(node.target), node.value
        case ast.keyword(str(name), value):
            yield name, value
        case ast.Dict(keys, values):
            yield from zip(map(_name, keys), values, strict=True)
        case ast.arguments():
            names = [argument.arg for argument in (*node.posonlyargs, *node.args)]
            yield from zip(names[::-1], node.defaults[::-1], strict=False)
            yield from zip((each.arg for each in node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            yield _name(left), right
        # A name and then its value, as in os.getenv("TOKEN", "...") or ("password", "...")
        case ast.Call(args=[*_, ast.Constant(str(name)), value]) | ast.Tuple(
            [ast.Constant(str(name)), value]
        ):
            if " " not in name:
                yield name, value
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        defaults = (each.value for each in node.keywords if each.arg == "default")
        yield from ((_name(node.args[0]), default) for default in defaults)


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        for each, its_value in zip(target.elts, value.elts, strict=False):
            yield from _assigned(each, its_value)
    else:
        yield _name(target), value


def _name(node: ast.expr | None) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(slice=key):
            return _name(key)
    return ""


def _literals(node: ast.AST) -> Iterator[Literal]:
    """Those that can end up in the value, unlike the keys by which it is looked up."""
    parts: list[ast.AST]
    match node:
        case ast.Constant(str() | bytes()) | ast.JoinedStr():
            yield node
            return
        case ast.Subscript(value):
            parts = [value]
        case ast.Dict(_, values):
            parts = [*values]
        case ast.IfExp(_, body, otherwise):
            parts = [body, otherwise]
        case ast.Call(function, arguments, keywords) if _name(function) in _LOOK_UPS:
            has_owner = _name(function).endswith("attr")
            parts = [*arguments[1 + has_owner :], *keywords]
        case _:
            parts = [*ast.iter_child_nodes(node)]
    for part in parts:
        yield from _literals(part)
