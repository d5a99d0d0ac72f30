"""Writing a pack's folder and zip, and never over anything that vramlab did not write."""

import contextlib
import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from vramlab.errors import CannotRunError, UsageError

FORMAT = 1
MANIFEST = "manifest.json"
_ZIP_COMMENT = b"vramlab pack"


def zip_path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.zip")


def check_replaceable(folder: Path, *, zipped: bool = True) -> None:
    """An earlier pack may be replaced, as long as nobody has edited it or added to it."""
    try:
        obstacle = _first_foreign_file(folder)
        if not obstacle and zipped and _is_foreign_zip(zip_path(folder)):
            obstacle = zip_path(folder)
    except OSError as error:
        raise UsageError(f"{error.filename or folder}: {error.strerror}") from None
    if obstacle:
        raise UsageError(f"{obstacle} is not as vramlab wrote it; move it, or choose another --out")


def write_folder(
    folder: Path, files: Mapping[str, str], summary: Mapping[str, Any], *, zipped: bool = True
) -> None:
    check_replaceable(folder, zipped=zipped)
    contents = {name: text.encode(errors="replace") for name, text in files.items()}
    digests = {name: _digest(content) for name, content in contents.items()}
    manifest = {"format": FORMAT, "tool": "vramlab", "kind": "pack", **summary, "files": digests}
    try:
        for earlier in _files_in(folder):
            earlier.unlink()
        # The manifest goes first, so that a pack that was cut short is still known as ours.
        contents = {MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"} | contents
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if zipped:
            _write_zip(zip_path(folder), folder.name, contents)
    except OSError as error:
        raise CannotRunError(f"cannot write {error.filename or folder}: {error.strerror}") from None


def _write_zip(path: Path, top_folder: str, contents: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = _ZIP_COMMENT
        for name, content in contents.items():
            archive.writestr(f"{top_folder}/{name}", content)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]


def _first_foreign_file(folder: Path) -> Path | None:
    if not folder.is_dir():
        nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), None)
        return None if nearest is None or nearest.is_dir() else nearest
    files = {path.relative_to(folder).as_posix(): path for path in _files_in(folder)}
    if link := next((path for path in files.values() if path.is_symlink()), None):
        return link
    name = _first_unlisted(files, lambda name: files[name].read_bytes())
    return None if name is None else files[name]


def _is_foreign_zip(path: Path) -> bool:
    if not path.is_file():
        return os.path.lexists(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            unlisted = _first_unlisted(members, lambda name: archive.read(members[name]))
            return archive.comment != _ZIP_COMMENT or unlisted is not None
    except zipfile.BadZipFile:
        return True


def _first_unlisted(names: Collection[str], read: Callable[[str], bytes]) -> str | None:
    """The first file that the manifest among them does not list with its present contents."""
    digests = _listed_digests(read(MANIFEST)) if MANIFEST in names else None
    if digests is None:
        return min(names, default=None)
    others = (name for name in names if name != MANIFEST)
    return next((n for n in others if n not in digests or digests[n] != _digest(read(n))), None)


def _listed_digests(manifest: bytes) -> dict[str, str] | None:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(manifest):
            case {"tool": "vramlab", "kind": "pack", "files": dict(digests)}:
                return digests
    return None
