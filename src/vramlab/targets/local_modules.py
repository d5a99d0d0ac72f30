"""A user's adapter and what it imports, read from its source, since running it takes GPUs."""

import ast
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from importlib.machinery import SOURCE_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path

from vramlab.errors import UsageError

_STANDARD = {*sys.stdlib_module_names, "__main__"}
# The suite itself stands on these, so a file of such a name never takes their place.
_RESERVED = {*_STANDARD, "torch", "vramlab"}


@dataclass
class Imports:
    local: dict[str, ModuleSpec] = field(default_factory=dict)
    """By their full names."""
    others: set[str] = field(default_factory=set)
    """Top-level names, the standard library's left out."""


def in_current_folder(name: str) -> ModuleSpec | None:
    found = PathFinder.find_spec(name, [str(Path.cwd())])
    # As for Python, a bare folder counts only where there is no real module of its name.
    is_bare = found is not None and found.origin is None
    return None if is_bare and importlib.util.find_spec(name) else found


def follow_imports(module: str, find_local: Callable[[str], ModuleSpec | None]) -> Imports:
    """`find_local` gives the top-level modules whose own imports are to be followed."""
    imports, waiting, seen = Imports(), [module], set()
    while waiting:
        name = waiting.pop()
        parent = name.rpartition(".")[0]
        if name in seen:
            continue
        if parent and parent not in seen:
            waiting += [name, parent]
            continue
        seen.add(name)
        if parent:
            found = _submodule(name, imports.local.get(parent))
        else:
            is_own = name == module.partition(".")[0] or name not in _RESERVED
            found = find_local(name) if is_own else None
        if found:
            imports.local[name] = found
            waiting += _imported_by(found, name)
        elif not parent and name not in _STANDARD:
            imports.others.add(name)
    return imports


def _submodule(name: str, parent: ModuleSpec | None) -> ModuleSpec | None:
    folders = list(parent.submodule_search_locations or ()) if parent else []
    # By its last part, or a bare folder would want its parent imported.
    return PathFinder.find_spec(name.rpartition(".")[2], folders)


def source_file(module: ModuleSpec) -> Path | None:
    is_source = module.origin and module.origin.endswith(tuple(SOURCE_SUFFIXES))
    return Path(str(module.origin)) if is_source else None


def _imported_by(module: ModuleSpec, name: str) -> Iterator[str]:
    package = name if module.submodule_search_locations is not None else name.rpartition(".")[0]
    # What is wrong with a file is for its import to say.
    with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError, RecursionError):
        path = source_file(module)
        for node in ast.walk(ast.parse(path.read_bytes() if path else "")):
            match node:
                case ast.Import(names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(source, names, level) if package or not level:
                    base = importlib.util.resolve_name("." * level + (source or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in names)
                case ast.Call(
                    ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                    [ast.Constant(str(literal)), *_],
                ) if literal and not literal.startswith("."):
                    yield literal


class _CurrentFolderFirst:
    def __init__(self, names: Collection[str]) -> None:
        self._names, self._folder = names, str(Path.cwd())

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folder]) if name in self._names else None


@functools.cache
def admit_current_folder(module: str) -> None:
    """`module` and what it imports are sought there first. For all else the folder comes last."""
    name = module.partition(".")[0]
    nearby, taken = in_current_folder(name), getattr(sys.modules.get(name), "__spec__", None)
    if nearby and nearby.origin and taken and not _is_same_file(nearby.origin, taken.origin):
        raise UsageError(f"{nearby.origin}: the name {name} is taken by {taken.origin}; rename it")
    own = follow_imports(module, in_current_folder).local
    sys.meta_path.insert(0, _CurrentFolderFirst({name for name in own if "." not in name}))
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def _is_same_file(path: str, other: str | None) -> bool:
    return other is not None and Path(path).resolve() == Path(other).resolve()
