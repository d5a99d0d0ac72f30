"""Finding a vendor's library on Linux, WSL and Windows."""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from vramlab.gpu.errors import DriverUnavailable
from vramlab.gpu.loaded import LINUX_NAMES, NAMES, WINDOWS_NAMES, already_loaded

VENDORS = ("cuda", "rocm")
NOT_FOUND = "was not found"
REAL_HIP_VARIABLE = "VRAMLAB_VIRTUAL_HIP"  # set where --hip-runtime has chosen the library
_A_SYMBOL = {"cuda": "cuInit", "rocm": "hipInit"}


def open_library(vendor: str) -> tuple[ctypes.CDLL, str]:
    """The library and its path.

    A copy that is already loaded wins: two HIP runtimes in one process do not know each other's
    pointers.
    """
    library = already_loaded(*NAMES[vendor]) or _first_that_loads(vendor)
    return library, path_of(library, _A_SYMBOL[vendor])


def candidates(vendor: str, *, windows: bool) -> Iterator[str]:
    """What to try loading, best first. A bare name stands for the system's own search."""
    names = (WINDOWS_NAMES if windows else LINUX_NAMES)[vendor]
    # torch's ROCm wheel carries a runtime and will load that one, whatever we have loaded.
    bundled = _torch_library_folders() if vendor == "rocm" else []
    if vendor == "rocm" and REAL_HIP_VARIABLE in os.environ:
        # By its path, since Python's own RPATH may lead a bare name to another.
        bundled = _install_folders(vendor, windows=windows)[:1]
    for folders in (bundled, [None], _install_folders(vendor, windows=windows)):
        for folder in folders:
            for name in names:
                if folder is None:
                    yield name
                elif (folder / name).is_file():
                    yield str(folder / name)


def hip_folders() -> list[Path]:
    """Where `candidates` looks on Linux, apart from the system's own search."""
    return _torch_library_folders() + _install_folders("rocm", windows=False)


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(root) for root in (spec and spec.submodule_search_locations) or ()]


def _torch_library_folders() -> list[Path]:
    roots = _package_folders("torch")
    inside_torch = [root / "lib" for root in roots]
    beside_torch = [
        root.parent / "_rocm_sdk_core" / leaf for root in roots for leaf in ("lib", "bin")
    ]
    return inside_torch + beside_torch


def _install_folders(vendor: str, *, windows: bool) -> list[Path]:
    if vendor == "cuda":
        return [] if windows else [Path("/usr/lib/wsl/lib")]
    roots = [os.environ.get(name) for name in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")]
    if not windows:
        roots.append("/opt/rocm")
    roots += map(str, _package_folders("_rocm_sdk_core"))  # ROCm's wheels, without torch
    return [Path(root, "bin" if windows else "lib") for root in roots if root]


def _first_that_loads(vendor: str) -> ctypes.CDLL:
    reason = f"{NAMES[vendor][0]} {NOT_FOUND}"
    for candidate in candidates(vendor, windows=sys.platform == "win32"):
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            if Path(candidate).is_absolute():
                reason = f"{candidate} does not load: {error}"
    raise DriverUnavailable(reason)


def path_of(library: ctypes.CDLL, symbol: str) -> str:
    if sys.platform == "win32":
        path = ctypes.create_unicode_buffer(32768)
        handle = ctypes.c_void_p(library._handle)
        ctypes.WinDLL("kernel32").GetModuleFileNameW(handle, path, len(path))
        return path.value
    dl_info = (ctypes.c_char_p * 4)()  # four pointers, of which the first is the file's name
    if hasattr(library, symbol) and ctypes.CDLL(None).dladdr(getattr(library, symbol), dl_info):
        return os.fsdecode(dl_info[0] or b"")
    return str(library._name)
