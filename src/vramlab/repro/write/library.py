"""Picks out of parts/ just the definitions that a script uses, directly or through others.

Later parts override earlier ones. In a part, a statement that defines no name is set-up and is
always kept, and `a = b` makes `a` another word for `b`. A name in capitals that no part defines is
a blank, which the caller fills in.
"""

import ast
import re
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "parts"


@dataclass(frozen=True, eq=False)
class Piece:
    part: str
    source: str
    node: ast.stmt

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, ast.FunctionDef | ast.ClassDef)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.node, ast.Assign) and self.source[0].isupper()


@dataclass(frozen=True)
class Selection:
    standard_imports: list[str]
    other_imports: list[str]
    pieces: list[Piece]


class Library:
    def __init__(self, parts: Iterable[str], blanks: Mapping[str, str]) -> None:
        self._words = dict(blanks)
        self._pieces: list[Piece] = []
        self._named: dict[str, Piece] = {}
        self._imports: dict[str, tuple[str, str | None]] = {}
        self._always: list[Piece] = []
        for part in parts:
            self._read(part)

    def defines(self, name: str) -> bool:
        return self.spelling(name) in self._named

    def spelling(self, name: str) -> str:
        return self._words.get(name, name)

    def positional(self, name: str) -> list[str]:
        """The parameters of a function that may be given without their names."""
        node = self._named[self.spelling(name)].node
        return [arg.arg for arg in node.args.args] if isinstance(node, ast.FunctionDef) else []

    def select(self, source: str) -> Selection:
        """Everything that `source` needs."""
        chosen = set(self._always)
        names: set[str] = set()
        pending = [source, *(self._filled(piece.source) for piece in self._always)]
        while pending:
            for name in global_names(pending.pop()) - names:
                names.add(name)
                if piece := self._named.get(name):
                    chosen.add(piece)
                    pending.append(self._filled(piece.source))
        imports = {self._imports[name] for name in names & self._imports.keys()}
        standard = {entry for entry in imports if _is_standard(entry[0])}
        pieces = [
            Piece(p.part, self._filled(p.source), p.node) for p in self._pieces if p in chosen
        ]
        return Selection(_import_lines(standard), _import_lines(imports - standard), pieces)

    def _filled(self, source: str) -> str:
        return re.sub(r"(?<![\w.\"])\w+", lambda word: self.spelling(word[0]), source)

    def _read(self, part: str) -> None:
        text = (_FOLDER / f"{part}.py").read_text(encoding="utf-8")
        lines = text.splitlines()
        for node in ast.parse(text).body[1:]:
            first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
            piece = Piece(part, "\n".join(lines[first - 1 : node.end_lineno]), node)
            match node:
                case ast.Import(names=[alias]):
                    self._imports[alias.name.partition(".")[0]] = alias.name, None
                case ast.ImportFrom(module=str(module), names=aliases):
                    for alias in aliases:
                        self._imports[alias.asname or alias.name] = module, ast.unparse(alias)
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name(id=meaning)):
                    self._words[name] = meaning
                case (
                    ast.Assign(targets=[ast.Name(id=name)])
                    | ast.FunctionDef(name=name)
                    | ast.ClassDef(name=name)
                ):
                    self._named[name] = piece
                    self._pieces.append(piece)
                    # Making the target is the point of `start`, even if no step then uses it.
                    self._always += [piece] * (name == "target")
                case _:
                    self._pieces.append(piece)
                    self._always.append(piece)


def global_names(source: str) -> set[str]:
    names, scopes = set(), [symtable.symtable(source, "repro.py", "exec")]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        names |= {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return names


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _import_lines(imports: set[tuple[str, str | None]]) -> list[str]:
    members = defaultdict(list)
    for module, member in imports:
        if member:
            members[module].append(member)
    whole = sorted(f"import {module}" for module, member in imports if not member)
    return whole + [f"from {m} import {', '.join(sorted(members[m]))}" for m in sorted(members)]
