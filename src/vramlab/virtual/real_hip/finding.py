"""Where AMD's libamdhip64 is, in the layouts that it is shipped in."""

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path

from vramlab.errors import UsageError, reading
from vramlab.gpu.libraries import hip_folders
from vramlab.virtual import launch

_FILE_NAME = re.compile(r"libamdhip64(-\w+)?\.so(\.\d+)*(-\w+)?")
_WHEELS = ("_rocm_sdk_core/lib", "torch/lib")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu")
_FOLDERS = (
    ".",
    *_LIBRARY_FOLDERS,
    *(f"{root}/{folder}" for root in ("usr", "opt/rocm*") for folder in _LIBRARY_FOLDERS),
    *_WHEELS,
    *(f"lib/python*/site-packages/{wheel}" for wheel in _WHEELS),
)


def find_library(word: str) -> Path:
    """The one libamdhip64 that a user means by a file or a prefix."""
    if not word:
        raise UsageError("the path is empty")
    path = Path(os.path.expanduser(word)).absolute()  # noqa: PTH111 (never raises)
    with reading(path):
        path.stat()
        found = libraries_in(path) if path.is_dir() else [_canonical(path)]
        if not all(library.is_file() for library in found):
            raise UsageError(f"{path} is neither a library nor a folder")
        if any(map(is_virtual_hip, found)):
            raise UsageError(f"{path} is vramlab's virtual HIP, which runs without this option")
        if not found:
            raise UsageError(f"there is no libamdhip64 in {path}, or in its library folders")
        if len(found) > 1:
            raise UsageError(f"{path} has several runtimes; name one: {', '.join(map(str, found))}")
        if not _is_elf_with(found[0], "hipRuntimeGetVersion"):
            raise UsageError(f"{found[0]} is not a HIP runtime: no library with HIP's functions")
    return found[0]


def installed_libraries() -> list[Path]:
    """AMD's runtimes in the usual places, and where tools/real_hip.py keeps them."""
    searched = (os.environ.get("CONDA_PREFIX"), *os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    prefixes = [*hip_folders(), *map(Path, filter(None, searched)), Path(sys.prefix)]
    prefixes += [Path("/"), Path("/usr/local"), *sorted(cache_folder().glob("hip/[!.]*"))]
    found: list[Path] = []
    for prefix in dict.fromkeys(prefixes):
        with contextlib.suppress(OSError):  # a folder of someone else's
            found += [file for file in libraries_in(prefix.absolute()) if not is_virtual_hip(file)]
    return list(dict.fromkeys(found))


def cache_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(cache, "vramlab").absolute()


def libraries_in(prefix: Path) -> list[Path]:
    """One for each build: wheels hold copies where other packages hold links."""
    files = {
        _canonical(file)
        for folder in _FOLDERS
        for file in prefix.glob(f"{folder}/libamdhip64*")
        if _FILE_NAME.fullmatch(file.name) and file.is_file()
    }
    return sorted({build_of(file): file for file in sorted(files)}.values())


def build_of(library: Path) -> str:
    """Tells apart two builds that give the same version."""
    with library.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def is_virtual_hip(library: Path) -> bool:
    return _is_elf_with(library, launch.CORE_LIBRARY)


def _is_elf_with(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF" and name.encode() in file.read()


def _canonical(file: Path) -> Path:
    """A link into another folder stays, since what the library needs may lie beside either."""
    in_place, target = file.parent.resolve() / file.name, file.resolve()
    return target if target.parent == in_place.parent or launch.is_ours(str(file)) else in_place
