"""Copies out of vramlab's source just what a script uses, as plain functions and variables.

A script has one lab, one driver, one target and so on. Code knows each by the name of its role,
and its class is flattened, so that `self.driver.using(0)` becomes `using(0)`. Beyond that,

- annotations and asserts are left out, and a `Reading` or a size is just its number;
- a method that is one call is written where it is used, and an empty one is not called;
- the table's name for a driver function becomes the vendor's symbol.

All else is copied to the letter, with its comments.
"""

import ast
import builtins
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vramlab.gpu.functions import symbol_of
from vramlab.repro.write import sources
from vramlab.repro.write.sources import Definition, Import, Lineage, Module
from vramlab.repro.write.values import InexpressibleError, quoted

LINE_WIDTH = 100

_NO_VALUE = "None"
_NO_STATEMENT = "\0"
_BARE_ROLES = ("lab", "driver", "setup")  # the others are only ever attributes


@dataclass(frozen=True)
class ScriptParts:
    """What a script has in place of the suite's objects. Its texts are Python, in `runtime`."""

    runtime: Module
    vendor: str
    classes: Mapping[str, Lineage]
    """By role."""
    given: Mapping[str, str]
    """The values of attributes, by `role.name`."""
    arguments: Mapping[str, Sequence[str]]
    """For a role's constructor."""
    stand_ins: Mapping[str, str]
    """For some of vramlab's global names. A base class is dropped if it stands for nothing."""
    functions: Collection[str]
    """Each `role.method` that stays a function of that name, however short it is."""


@dataclass(frozen=True)
class _Scope:
    module: Module
    role: str | None = None  # that of `self`
    own: Collection[str] = ()  # the local names where the code ends up
    arguments: Mapping[str, str] = field(default_factory=dict)  # of a method written in place


class Extraction:
    def __init__(self, parts: ScriptParts) -> None:
        self._parts = parts
        self.imports: set[Import] = set()
        self.definitions: list[str] = []  # each after those that it uses
        self._names: dict[str, str] = {}  # by `role.name` or `module.name`
        self._set_up: dict[str, dict[int, str]] = {}  # by role, and place in its constructors

    def write(self, source: str) -> str:
        """A script's own code, in which `lab` is the lab. What it uses is added to the rest."""
        module = Module("", source)
        module.find = self._parts.runtime.find
        scope = _Scope(module, own=sources.local_names(*module.body))
        return self._spliced(module.body, (0, len(source)), scope)

    def copy(self, path: str) -> str:
        """Add the definition `module:name`. The result is what the script calls it."""
        module_name, _, name = path.partition(":")
        module = sources.read_module(module_name)
        return self._global(module, name, _Scope(module))

    def set_up(self, role: str) -> list[str]:
        """What the role's constructors do, without the attributes that nothing uses."""
        statements = sorted(self._set_up.get(role, {}).items())
        return [text for _, text in statements if text != _NO_STATEMENT]

    def start(self, role: str) -> None:
        if role not in self._set_up:
            self._set_up[role] = {}
            self._add_set_up(role, None)

    # Rewriting

    def _write(self, node: ast.stmt | ast.expr, scope: _Scope) -> str:
        match node:
            case ast.Name(id=name) if name in scope.arguments:
                return scope.arguments[name]
            case ast.Name(id=name) if name not in scope.own:
                return self._global(scope.module, name, scope)
            case ast.Attribute(value=owner, attr=name) if role := self._role(owner, scope):
                return self._member(role, name, scope)
            case ast.Attribute(value=ast.Name(id=alias), attr=name) if alias not in scope.own:
                if isinstance(module := scope.module.find(alias), Module):
                    return self._global(module, name, scope)
            case ast.Call(func=ast.Name(id="Reading" | "format_size"), args=[value, *_]):
                return self._write(value, scope)
            case ast.Call(func=ast.Name(id="symbol_of"), args=[ast.Constant(value=str(name)), _]):
                symbol = symbol_of(name, self._parts.vendor)
                return quoted(symbol) if symbol else _NO_VALUE
            case ast.Call(func=ast.Attribute(attr="__init__")) if scope.role:
                return _NO_VALUE  # every ancestor's is in the set-up
            case ast.Call(func=ast.Name(id="getattr"), args=[it, key, _]) if self._role(it, scope):
                return f"getattr({self._role(it, scope)}, {self._write(key, scope)}, None)"
            case ast.Call() if any(self._role(each, scope) for each in sources.operands(node)):
                return self._call(node, scope)
            case ast.IfExp(test=ast.Name(id=name)) if scope.arguments.get(name) == "False":
                return self._write(node.orelse, scope)
            case ast.Expr(value=value):
                text = self._write(value, scope)
                return _NO_STATEMENT if text == _NO_VALUE else text
            case ast.Assert():
                return _NO_STATEMENT
            case ast.ImportFrom() if scope.module.name and sources.is_own_import(node):
                return _NO_STATEMENT
            case ast.Assign(targets=[target]) if self._role(target, scope):
                return _NO_STATEMENT
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return f"{self._write(target, scope)} = {self._write(value, scope)}"
            case ast.If(body=body) if (offered := self._is_offered(node, scope)) is not None:
                span = scope.module.span(body[0])[0], scope.module.span(node)[1]
                return _dedented(self._spliced(body, span, scope), 4) if offered else _NO_STATEMENT
            case ast.FunctionDef(name=name, returns=ast.expr()):
                return self._function(node, name, scope)
        return self._spliced(list(sources.children(node)), scope.module.span(node), scope)

    def _spliced(
        self, nodes: Sequence[ast.stmt | ast.expr], span: tuple[int, int], scope: _Scope
    ) -> str:
        """A stretch of source, with each of these nodes in it rewritten."""
        text, (position, end) = "", span
        for node in sorted(nodes, key=scope.module.span):
            start, after = scope.module.span(node)
            text += scope.module.text(position, start) + self._write(node, scope)
            position = after
        text += scope.module.text(position, end)
        # A block that has lost all of its statements still needs one.
        text = re.sub(rf"(:\n( +)){_NO_STATEMENT}(\n\2{_NO_STATEMENT})*(?!\n+\2)", r"\1pass", text)
        text = re.sub(rf"(\n *{_NO_STATEMENT})\n(?=\n)", r"\1", text)  # after a function's imports
        return re.sub(rf"\n *{_NO_STATEMENT}.*", "", text)

    def _call(self, node: ast.Call, scope: _Scope) -> str:
        """Of a role's method, or of something that was handed a role and can now do without."""
        args = [arg for arg in node.args if not self._role(arg, scope)]
        words = [self._write(arg, scope) for arg in args]
        keywords = {each.arg: self._write(each.value, scope) for each in node.keywords}
        if isinstance(node.func, ast.Attribute) and (role := self._role(node.func.value, scope)):
            if role == "calls" and isinstance(args[0], ast.Constant):
                if (symbol := symbol_of(str(args[0].value), self._parts.vendor)) is None:
                    return _NO_VALUE
                words[0] = quoted(symbol)
            if text := self._in_place(role, node.func.attr, words, keywords, scope):
                return text
        words += [f"{name}={word}" if name else f"**{word}" for name, word in keywords.items()]
        return f"{self._write(node.func, scope)}({', '.join(words)})"

    def _in_place(
        self,
        role: str,
        name: str,
        words: list[str],
        keywords: Mapping[str | None, str],
        caller: _Scope,
    ) -> str | None:
        """The method's body instead of a call of it, where that is shorter and means the same."""
        found = self._find(role, name)
        if found is None or not isinstance(found.node, ast.FunctionDef):
            return None
        scope = _Scope(found.module, role, caller.own)
        body = [s for s in sources.code(found.node) if not self._does_nothing(s, scope)]
        match body:
            case []:
                return _NO_VALUE
            case [ast.Return(value=ast.Call() as call) | ast.Expr(value=ast.Call() as call)]:
                arguments = sources.bound(found.node, call, words, keywords)
                if arguments is not None and f"{role}.{name}" not in self._parts.functions:
                    self.start(role)
                    return self._write(call, replace(scope, arguments=arguments))
        return None

    def _does_nothing(self, node: ast.stmt, scope: _Scope) -> bool:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=name), args=[])):
                found = (role := self._role(owner, scope)) and self._find(role, name)
                if found and isinstance(found.node, ast.FunctionDef):
                    return not sources.code(found.node)
        return self._is_offered(node, scope) is False

    def _function(self, node: ast.FunctionDef, name: str, outer: _Scope) -> str:
        scope = replace(outer, own={*outer.own, *sources.local_names(node)})
        if scope.role and (sources.attributes_set(node) or "super()" in ast.unparse(node)):
            raise InexpressibleError(f"`{name}` needs its class, which a script does not have")
        roles = (*_BARE_ROLES, "self") if scope.role else _BARE_ROLES
        assert node.returns is not None
        span = scope.module.span(node.returns)[1], scope.module.span(node)[1]
        body = self._spliced(node.body, span, scope)
        parameters = sources.parameters(node, without=roles)
        if len(f"def {name}({parameters}):") > LINE_WIDTH:
            inside = "\n" + " " * (node.col_offset + 4)
            lines = textwrap.wrap(parameters, LINE_WIDTH - 4, break_on_hyphens=False)
            parameters = inside + inside.join(lines) + inside[:-4]
        return f"def {name}({parameters}){body}"

    def _role(self, node: ast.expr, scope: _Scope) -> str | None:
        match node:
            case ast.Name(id="self"):
                return scope.role
            case ast.Name(id=name) if name in _BARE_ROLES:
                return name
            case ast.Attribute(value=owner, attr=name) if name.lstrip("_") in self._parts.classes:
                if ast.unparse(owner) == "self" or self._role(owner, scope):
                    return name.lstrip("_")
        return None

    def _is_offered(self, node: ast.stmt, scope: _Scope) -> bool | None:
        """For `if getattr(role, name, None):`, the answer, if the role's class settles it."""
        match node:
            case ast.If(test=ast.Call(func=ast.Name(id="getattr"), args=[owner, name, _])):
                if (role := self._role(owner, scope)) and not self._find(role, "__getattr__"):
                    return bool(self._find(role, ast.literal_eval(name)))
        return None

    # Following names

    def _global(self, module: Module, name: str, scope: _Scope) -> str:
        found = module.find(name)
        if isinstance(found, Import):
            self.imports.add(found)
        if not isinstance(found, Definition):
            return name
        if found.module is not self._parts.runtime and found.name in self._parts.stand_ins:
            return self.write(self._parts.stand_ins[found.name])
        return self._copy(found, None, scope)

    def _member(self, role: str, name: str, scope: _Scope) -> str:
        if (key := f"{role}.{name}") in self._parts.given:
            return self.write(self._parts.given[key])
        self.start(role)
        if found := self._find(role, name):
            return self._copy(found, role, scope)
        if self._find(role, "__getattr__"):
            return key  # of an object that the script makes for itself
        if key not in self._names:
            self._choose_name(role, name)
            if not self._add_set_up(role, name):
                raise InexpressibleError(f"the {role} has no `{name}` outside vramlab")
        return self._unshadowed(key, scope)

    def _find(self, role: str, name: str) -> Definition | None:
        for module, owner in self._parts.classes[role]:
            for node in owner.body:
                if name in sources.names_bound(node):
                    return Definition(module, node, name)
        return None

    def _copy(self, found: Definition, role: str | None, user: _Scope) -> str:
        owner, node, scope = role or found.module.name, found.node, _Scope(found.module, role)
        if (key := f"{owner}.{found.name}") not in self._names:
            name = self._choose_name(owner, found.name)
            decorators = [self._write(each, scope) for each in sources.decorators(node)]
            if isinstance(node, ast.FunctionDef):
                text = _dedented(self._function(node, name, scope), node.col_offset)
            elif isinstance(node, ast.ClassDef):
                bases = ", ".join(filter(None, (self._write(base, scope) for base in node.bases)))
                span = found.module.span(node.body[0])[0], found.module.span(node)[1]
                text = f"class {name}({bases}):\n    ".replace("()", "")
                text += self._spliced(node.body, span, scope)
            else:
                assert isinstance(node, ast.Assign | ast.AnnAssign)
                assert node.value is not None
                text = f"{name} = {self._write(node.value, scope)}"
            text = "".join(f"@{each}\n" for each in decorators) + text
            self.definitions.append(text + found.module.comment_after(node))
        return self._unshadowed(key, user)

    def _add_set_up(self, role: str, attribute: str | None) -> bool:
        """Add what sets this attribute or, for None, all that does more than to set one."""
        statements = list(sources.constructor_statements(self._parts.classes[role]))
        for place, (module, init, node) in enumerate(statements):
            set_here = sources.attributes_set(node) if sources.assigned(node) else set()
            is_wanted = attribute in set_here if attribute else not set_here
            if is_wanted and place not in self._set_up[role]:
                told = map(self.write, self._parts.arguments.get(role, ()))
                arguments = dict(zip((each.arg for each in init.args.args[1:]), told, strict=False))
                scope = _Scope(module, role, sources.local_names(init), arguments)
                self._set_up[role][place] = _NO_STATEMENT
                text = _dedented(self._write(node, scope), node.col_offset)
                self._set_up[role][place] = text + module.comment_after(node)
        return any(attribute in sources.attributes_set(node) for _, _, node in statements)

    def _choose_name(self, owner: str, name: str) -> str:
        key, bare = f"{owner}.{name}", name.lstrip("_")
        claimed = {each.removeprefix("lab.") for each in self._parts.functions if each != key}
        is_taken = bare in {*claimed, *self._names.values(), *dir(builtins)}
        is_method_of_target = owner == "target" and self._find(owner, name)
        prefix = f"{owner.rpartition('.')[2]}_" if is_taken or is_method_of_target else ""
        self._names[key] = prefix + bare
        return self._names[key]

    def _unshadowed(self, key: str, scope: _Scope) -> str:
        if self._names[key] in scope.own:
            raise InexpressibleError(f"a local name in {scope.module.name} would hide {key}")
        return self._names[key]


def _dedented(text: str, columns: int) -> str:
    return text.replace("\n" + " " * columns, "\n")
