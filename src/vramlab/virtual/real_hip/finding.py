"""Where AMD's libamdhip64 is, in the layouts that it is shipped in."""

import hashlib
import os
import re
from pathlib import Path

from vramlab.errors import UsageError, reading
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
    return found[0]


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
    return launch.CORE_LIBRARY.encode() in library.read_bytes()


def _canonical(file: Path) -> Path:
    """A link into another folder stays, since what the library needs may lie beside either."""
    in_place, target = file.parent.resolve() / file.name, file.resolve()
    return target if target.parent == in_place.parent or launch.is_ours(str(file)) else in_place
