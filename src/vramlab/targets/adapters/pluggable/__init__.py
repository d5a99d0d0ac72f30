"""Libraries for PyTorch's CUDAPluggableAllocator. Each is declared as the user names it."""

import os
from pathlib import Path

from vramlab.errors import UsageError
from vramlab.targets.spec import TargetSpec

PREFIX = "pluggable:"
TARGETS: list[TargetSpec] = []


def declare(name: str) -> TargetSpec:
    # From the right, because a Windows path has a colon of its own.
    parts = name.removeprefix(PREFIX).rsplit(":", 2)
    if len(parts) != 3 or not all(parts):
        raise UsageError(f"target {name!r} is not of the form pluggable:LIBRARY:ALLOC:FREE")
    library = Path(parts[0]).expanduser()
    if library.is_file():
        parts[0] = str(library.resolve())
    elif os.sep in parts[0] or "/" in parts[0]:  # a bare name is left to the system's search
        raise UsageError(f"target {name!r}: there is no file {library}")
    factory = f"{__name__}.allocator:Pluggable"
    return TargetSpec(name, "allocator", factory, arguments=tuple(parts))
