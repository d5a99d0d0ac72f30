"""`python tools/manylinux.py FOLDER` builds the sdist, and from it a manylinux wheel, into FOLDER.

The compiler is conda-forge's, with an old glibc to link against, so no container is needed. It is
fetched into vramlab's cache the first time. `auditwheel repair` is not used: the libraries stand in
for the vendors' by their exact names, so none may be renamed and none added.
"""

import json
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from fetching import cache_folder, call, fetch_from_conda_forge, stop

ROOT = Path(__file__).parents[1].resolve()
ARCH = platform.machine()
GCC, GLIBC = "14", "2.28"  # PyTorch's wheels need this glibc too
TAG = f"manylinux_{GLIBC.replace('.', '_')}_{ARCH}"
# An undefined symbol would get no version, which hides from auditwheel that old glibcs lack it.
# New tags make a RUNPATH, which unlike an RPATH gives way to LD_LIBRARY_PATH.
LINKER_FLAGS = "-Wl,-z,defs -Wl,--enable-new-dtags"
# Any C++ name but the core's own, and those that AMD's HIP exports too.
FOREIGN_CXX_SYMBOL = re.compile(r"(?m)^(?:_Z(?!N7vramlab|\d+hip)|__cxa_|__gxx_|_Unwind_)\S*")


def fetch_toolchain() -> str:
    """What goes before `g++` or `nm` to make that program's path."""
    with cache_folder("toolchain", f"gcc-{GCC}-glibc-{GLIBC}-{ARCH}") as (root, is_new):
        if is_new:
            kind = "linux-64" if ARCH == "x86_64" else f"linux-{ARCH}"
            packages = (f"gxx_impl_{kind}={GCC}", f"sysroot_{kind}={GLIBC}")
            fetch_from_conda_forge(root, *packages)
            # This compiler would have all that it links look for libraries in its own folder.
            for specs in root.glob("lib/gcc/*/*/specs"):
                text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text())
                specs.unlink()  # it may be a hard link into conda's own cache
                specs.write_text(text)
    return str(root / "bin" / f"{ARCH}-conda-linux-gnu-")


def complaints(wheel: Path, toolchain: str) -> list[str]:
    """Why the wheel may not have the tag, or would disturb a program that it is preloaded into."""
    audit = json.loads(call(sys.executable, "-m", "auditwheel", "show", "--json", wheel))
    found = []
    if not is_within_tag(audit["overall_tag"]):
        found.append(f"auditwheel allows only {audit['overall_tag']}: {json.dumps(audit)}")
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if archive.read(name).startswith(b"\x7fELF"):
                file = archive.extract(name, folder)
                found += [f"{name} {fault}" for fault in faults_of(file, toolchain)]
    return found


def is_within_tag(tag: str) -> bool:
    glibc = re.fullmatch(rf"manylinux_2_(\d+)_{ARCH}", tag)
    return glibc is not None and int(glibc[1]) <= int(GLIBC.removeprefix("2."))


def faults_of(file: str, toolchain: str) -> list[str]:
    dynamic = call(f"{toolchain}readelf", "--dynamic", file)
    exports = call(f"{toolchain}nm", "--dynamic", "--defined-only", "--portability", file)
    search_path = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", dynamic)).split(":")
    return [
        *(f"needs {name}" for name in re.findall(r"libstdc\+\+[.\w]*", dynamic)),
        *(f"exports {symbol}" for symbol in FOREIGN_CXX_SYMBOL.findall(exports)),
        *(f"searches {folder}" for folder in search_path if folder.startswith("/")),
    ]


def build(out: Path) -> tuple[Path, Path]:
    """The sdist and the wheel. Neither reaches `out` unless the wheel complies."""
    toolchain = fetch_toolchain()
    # The builder's own flags could tie the wheel to its processor or its libraries.
    settings = ["env", f"CXX={toolchain}g++", "CXXFLAGS=", f"LDFLAGS={LINKER_FLAGS}"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        call(*settings, sys.executable, "-m", "build", "--outdir", folder, ROOT)
        [untagged] = folder.glob("*.whl")
        if found := complaints(untagged, toolchain):
            stop("\n  ".join([f"the wheel is not fit to be {TAG}:", *found]))
        call(sys.executable, "-m", "wheel", "tags", "--remove", f"--platform-tag={TAG}", untagged)
        [sdist], [wheel] = folder.glob("*.tar.gz"), folder.glob("*.whl")
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(sdist, out)), Path(shutil.copy(wheel, out))


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    print(*build(Path(sys.argv[1])), sep="\n")
