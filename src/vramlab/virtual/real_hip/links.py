"""A prefix of links, through which any process finds the runtime and nothing else changes.

The runtime's own folder cannot go on the loader's path: it may hold another glibc, or copies of
many libraries that the system has.
"""

import contextlib
import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vramlab.errors import CannotRunError, UsageError
from vramlab.gpu.loaded import LINUX_NAMES
from vramlab.virtual import launch
from vramlab.virtual.real_hip.finding import cache_folder

_ROCM_LIBRARY = re.compile(r"lib(amd|hip|roc)")
_GLIBC_LIBRARY = re.compile(r"ld-linux|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\.so")
_COMGR = re.compile(rb"libamd_comgr[\w-]*\.so[.\d]*(?=\0)")


@dataclass(frozen=True)
class _Needs:
    """What the loader says of some libraries."""

    found: dict[str, Path]
    absent: list[str]
    too_old: dict[str, list[str]]
    """The symbol versions that a library lacks, by its name."""


def make_prefix(library: Path) -> Path:
    """It stays in the user's cache, since a command's children may outlive the command."""
    links = {f"lib/{name}": target for name, target in _choose_links(library).items()}
    headers = (folder / "include" for folder in library.resolve().parents[1:3])
    if include := next((each for each in headers if (each / "hip").is_dir()), None):
        links["include"] = include
    name = hashlib.sha256(ascii(sorted(links.items())).encode()).hexdigest()[:16]
    # The launcher and `--check` know our folders by these words.
    prefix = cache_folder() / "virtual/lib" / f"rocm-{name}"
    try:
        (prefix / "lib").mkdir(parents=True, exist_ok=True)
        _link(prefix, links)
    except OSError as error:
        raise CannotRunError(
            f"cannot write to {prefix}: {error.strerror}; set XDG_CACHE_HOME to another folder"
        ) from None
    return prefix


def _choose_links(library: Path) -> dict[str, Path]:
    """ROCm's libraries come from the runtime, and others only if the system's will not do."""
    stand_in = launch.hsa_library()
    links = dict.fromkeys(LINUX_NAMES["rocm"], library)
    links |= dict.fromkeys((stand_in.name, "libhsa-runtime64.so"), stand_in)
    ours = (launch.core_library(), *launch.library_dir("rocm").iterdir())  # AMD SMI among them
    links |= {file.name: file for file in ours if not file.name.startswith("libamdhip64")}
    shelf = _Shelf(library)
    links |= {file.name: file for file in library.resolve().parent.glob("libhiprtc*.so*")}
    # From 6.4 on, HIP opens comgr itself, and finds no device without it.
    opened = sorted({os.fsdecode(name) for name in _COMGR.findall(library.read_bytes())})
    links |= {name: file for name in opened if (file := shelf.take(name))}
    with tempfile.TemporaryDirectory(prefix="vramlab-") as draft:
        while True:
            _link(Path(draft), links)
            # Not as the program itself, whose $ORIGIN newer loaders take from behind the link.
            needs = _ask_loader(launch.core_library(), draft, [LINUX_NAMES["rocm"][0], *opened])
            wanted = [*needs.absent, *needs.too_old, *filter(_ROCM_LIBRARY.match, needs.found)]
            more = {n: file for n in wanted if n not in links and (file := shelf.take(n))}
            if not more:
                break
            links |= more
    lacks = [f"{name}, which was not found" for name in needs.absent]
    lacks += [f"a newer {name}, with {_newest(them)}" for name, them in needs.too_old.items()]
    if lacks:
        raise CannotRunError(f"{library} cannot load here: it needs {'; '.join(lacks)}")
    return links


class _Shelf:
    """The libraries that came with a runtime: beside it, or where it or they point the loader."""

    def __init__(self, library: Path) -> None:
        self._folders = [library.resolve().parent, library.parent]
        self._pointed_to = _ask_loader(library.resolve()).found

    def take(self, name: str) -> Path | None:
        if name.startswith("libhsa-runtime64"):
            return launch.hsa_library()
        places = [*(folder / name for folder in self._folders), self._pointed_to.get(name)]
        file = next((place for place in places if place and place.is_file()), None)
        if file is None or _GLIBC_LIBRARY.match(name):
            return None
        if _ROCM_LIBRARY.match(name):
            self._pointed_to = _ask_loader(file.resolve()).found | self._pointed_to
        return file


def _ask_loader(library: Path, first_folder: str = "", opened: list[str] | None = None) -> _Needs:
    variables = launch.without_virtual_gpus(os.environ) | {"LC_ALL": "C"}
    folders = filter(None, (first_folder, variables.get("LD_LIBRARY_PATH")))
    # As the loader's own options, these do not reach the program that asks.
    options = ["--library-path", ":".join(folders), "--preload", ":".join(opened or [])]
    variables.pop("LD_PRELOAD", None)
    answer = subprocess.run(
        [_loader(), *options, library],
        env=variables | {"LD_TRACE_LOADED_OBJECTS": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    text = os.fsdecode(answer.stdout + answer.stderr)
    if answer.returncode:
        why = text.strip().rpartition(": ")[2] or "it is damaged"
        raise UsageError(f"{library.resolve()} is not a library for this machine: {why}")
    found = {name: Path(file) for name, file in re.findall(r"\t(\S+) => (.+) \(0x\w+\)", text)}
    absent = re.findall(r"\t(\S+) => not found", text)
    absent += re.findall(r"object '(\S+)' from --preload cannot be preloaded", text)
    too_old: dict[str, list[str]] = {}
    for name, version in re.findall(r"([^/\n]+): version `(\S+)' not found", text):
        too_old.setdefault(name, []).append(version)
    return _Needs(found, list(dict.fromkeys(absent)), too_old)


def _loader() -> str:
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    if loader := re.search(r" (/.*/ld-[^/\n]*\.so[.\d]*)$", maps, re.MULTILINE):
        return loader[1]
    raise CannotRunError("AMD's HIP needs glibc's loader, and this Python does not use it")


def _newest(versions: list[str]) -> str:
    return max(versions, key=lambda version: [int(n) for n in re.findall(r"\d+", version)])


def _link(folder: Path, links: Mapping[str, Path]) -> None:
    for name, target in links.items():
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(target)
