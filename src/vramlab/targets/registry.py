"""From a target's name to what is needed to run it. Nothing here imports a target."""

import importlib
import importlib.metadata
import importlib.util
import os
from pathlib import Path
from typing import cast

from vramlab.errors import UsageError, unknown_word
from vramlab.targets.spec import Kind, TargetSpec

ENTRY_POINT_GROUP = "vramlab.targets"


def _builtin(
    name: str, kind: Kind, factory: str, *packages: str, torch_allocator: str | None = None
) -> TargetSpec:
    # The name of the variable depends on torch's version and vendor, and a user's own must not win.
    variables = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")
    environment = dict.fromkeys(variables, torch_allocator) if torch_allocator else {}
    return TargetSpec(name, kind, f"vramlab.targets.{factory}", (), packages, environment)


def _torch(name: str, settings: str) -> TargetSpec:
    return _builtin(name, "allocator", "pytorch:TorchAllocator", "torch", torch_allocator=settings)


def _torch_offloader(name: str, factory: str, package: str) -> TargetSpec:
    return _builtin(name, "offloader", factory, package, "torch", torch_allocator=_NATIVE)


_NATIVE = "backend:native"
_BUILTINS = {
    spec.name: spec
    for spec in (
        _builtin("reference", "allocator", "reference:allocator", "vramlab"),
        _builtin("reference-mapped", "allocator", "reference:mapped", "vramlab"),
        _builtin("reference-segments", "allocator", "reference:segments", "vramlab"),
        _builtin("driver", "allocator", "driver:PlainDriver"),
        _builtin("driver-pool", "allocator", "driver:DriverPool"),
        _torch("torch", _NATIVE),
        _torch("torch-expandable", "expandable_segments:True"),
        _torch("torch-async", "backend:cudaMallocAsync"),
        _builtin("comfy-aimdo", "allocator", "aimdo:Aimdo", "comfy-aimdo"),
        _builtin(
            "comfy-aimdo-torch",
            "allocator",
            "pytorch:TorchOverAimdo",
            "comfy-aimdo",
            "torch",
            torch_allocator=_NATIVE,
        ),
        _builtin("reference-offload", "offloader", "reference:offloader", "vramlab"),
        _torch_offloader("reference-torch", "reference_torch:ReferenceTorch", "vramlab"),
        _torch_offloader("accelerate", "accelerate:Accelerate", "accelerate"),
        _torch_offloader("diffusers", "diffusers:Diffusers", "diffusers"),
        _builtin("comfy-aimdo-vbar", "offloader", "aimdo_vbar:AimdoVbar", "comfy-aimdo"),
    )
}


def builtin_names() -> list[str]:
    return list(_BUILTINS)


def resolve(name: str) -> TargetSpec:
    """Raises UsageError, with the nearest valid word, for a name that is no target."""
    if name.casefold() in _BUILTINS:
        return _BUILTINS[name.casefold()]
    if name.startswith("pluggable:"):
        return _pluggable(name)
    if name.startswith("fault:"):
        return cast(TargetSpec, importlib.import_module("vramlab.targets.faults").resolve(name))
    if ":" in name:
        return _users_factory(name)
    entry_points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entry_points.names:
        raise UsageError(unknown_word("target", name, [*_BUILTINS, *entry_points.names]))
    entry = entry_points[name]
    packages = (entry.dist.name,) if entry.dist else ()
    return TargetSpec(name, None, f"{entry.module}:{entry.attr}", packages=packages)


def _pluggable(name: str) -> TargetSpec:
    # From the right, because a Windows path has a colon of its own.
    parts = name.removeprefix("pluggable:").rsplit(":", 2)
    if len(parts) != 3 or not all(parts):
        raise UsageError(f"target {name!r} is not of the form pluggable:LIBRARY:ALLOC:FREE")
    library = Path(parts[0]).expanduser()
    if library.is_file():
        parts[0] = str(library.resolve())
    elif os.sep in parts[0] or "/" in parts[0]:  # a bare name is left to the system's search
        raise UsageError(f"target {name!r}: there is no file {library}")
    return TargetSpec(name, "allocator", "vramlab.targets.pluggable:Pluggable", tuple(parts))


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
