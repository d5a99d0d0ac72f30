"""From a target's name to what is needed to run it. No adapter is imported."""

import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import pkgutil
from pathlib import Path
from typing import get_args

from vramlab.errors import UsageError, unknown_word
from vramlab.targets import adapters
from vramlab.targets.adapters import pluggable
from vramlab.targets.spec import Kind, TargetSpec

ENTRY_POINT_GROUP = "vramlab.targets"


@functools.cache
def builtins() -> dict[str, TargetSpec]:
    """The targets that ship, by name. Allocators come first."""
    folders = pkgutil.iter_modules(adapters.__path__, f"{adapters.__name__}.")
    declared = [
        dataclasses.replace(spec, factory=folder.name + spec.factory, builtin=True)
        for folder in folders
        for spec in importlib.import_module(folder.name).TARGETS
    ]
    declared.sort(key=lambda spec: get_args(Kind).index(spec.kind))
    return {spec.name: spec for spec in declared}


def without_path(name: str) -> str:
    """A target's name without the path of its library. The target need not exist here."""
    return pluggable.PREFIX.rstrip(":") if name.startswith(pluggable.PREFIX) else name


def resolve(name: str) -> TargetSpec:
    """Raises UsageError, with the nearest valid word, for a name that is no target."""
    if name.casefold() in builtins():
        return builtins()[name.casefold()]
    if name.startswith(pluggable.PREFIX):
        return pluggable.declare(name)
    if name.startswith("fault:"):
        from vramlab.targets import faults  # it imports the reference

        return faults.resolve(name)
    if ":" in name:
        return _users_factory(name)
    entry_points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entry_points.names:
        raise UsageError(unknown_word("target", name, [*builtins(), *entry_points.names]))
    entry = entry_points[name]
    packages = (entry.dist.name,) if entry.dist else ()
    return TargetSpec(name, None, f"{entry.module}:{entry.attr}", packages=packages)


def _users_factory(name: str) -> TargetSpec:
    module, _, attribute = name.partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), *attribute.split("."))):
        raise UsageError(
            f"target {name!r} is neither module:factory nor pluggable:LIBRARY:ALLOC:FREE"
        )
    top_level = module.partition(".")[0]
    nearby = [path.stem for path in Path.cwd().glob("*.py")]
    nearby += sorted({path.parent.name for path in Path.cwd().glob("*/*.py")})
    if top_level not in nearby and importlib.util.find_spec(top_level) is None:
        raise UsageError(f"target {name!r}: {unknown_word('module', top_level, nearby)}")
    return TargetSpec(name, None, name)
