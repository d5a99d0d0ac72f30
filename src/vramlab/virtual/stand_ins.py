"""ROCm's libraries that a package needs only in order to load, for a machine that lacks them."""

import os
from collections.abc import Mapping
from pathlib import Path

_LOADER_CACHE = Path("/etc/ld.so.cache")


def needed_stand_ins(root: Path, variables: Mapping[str, str]) -> list[Path]:
    """Those under `root` that would hide no real copy from a process with these variables.

    The search path comes before the loader's cache and before the ROCm folder that a binary names,
    so being last on it is not enough.
    """
    folders = variables.get("LD_LIBRARY_PATH", "").split(":")
    folders.append(f"{variables.get('ROCM_PATH', '/opt/rocm')}/lib")
    cached = _LOADER_CACHE.read_bytes() if _LOADER_CACHE.exists() else b""
    return [
        library
        for library in sorted(root.glob("stand-ins/*/lib*"))
        if f"/{library.name}\0".encode() not in cached
        and not any(os.path.exists(f"{folder}/{library.name}") for folder in folders if folder)  # noqa: PTH110
    ]
