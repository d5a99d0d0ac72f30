"""Run a command where one of AMD's HIP runtimes can load, fetching the runtime the first time.

    python tools/real_hip.py [--from SOURCE] COMMAND...

VRAMLAB_HIP_RUNTIME gives the command the runtime's path, and so does {} as one of its words.
Nothing is installed on the system. Delete the runtime's folder to fetch it anew. Debian's runtimes
need a newer glibc than Debian 12 has, so the command runs under bubblewrap with theirs.
"""

import argparse
import os
import re
import shutil
from pathlib import Path

from fetching import cache_folder, call, fetch_from_conda_forge, private_apt, stop

DEFAULT_SOURCE = "conda=6.3.3"
DEBIAN_SUITES = ("sid", "experimental")
GLIBC_FILES = "glibc-files"  # in an unpacked root, what the package libc6 brought


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument(
        "--from",
        dest="source",
        type=source_name,
        default=DEFAULT_SOURCE,
        help=f"conda=VERSION for conda-forge, or Debian's sid or experimental ({DEFAULT_SOURCE})",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")
    arguments = parser.parse_args()
    root = fetched(arguments.source)
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    words = [str(root) if word == "{}" else word for word in words] or ["echo", str(root)]
    if not shutil.which(words[0]):
        stop(f"there is no command {words[0]}")
    if arguments.source in DEBIAN_SUITES:
        words = [*with_its_glibc(root), *words]
    os.execvpe(words[0], words, os.environ | {"VRAMLAB_HIP_RUNTIME": str(root)})


def source_name(word: str) -> str:
    if word == "conda":
        return DEFAULT_SOURCE
    if word in DEBIAN_SUITES or re.fullmatch(r"conda=\d+(\.\d+)*", word):
        return word
    raise argparse.ArgumentTypeError(f"{word!r} is none of conda=VERSION, sid and experimental")


def fetched(source: str) -> Path:
    """`vramlab doctor` looks in the same place."""
    with cache_folder("hip", source.replace("=", "-")) as (root, is_new):
        if is_new:
            if source in DEBIAN_SUITES:
                fetch_from_debian(source, root)
            else:
                fetch_from_conda_forge(root, source.replace("conda=", "hip-runtime-amd="))
    return root


def fetch_from_debian(suite: str, root: Path) -> None:
    """apt is told that nothing is installed, so it fetches all that HIP needs, down to glibc."""
    # experimental holds only what differs from sid.
    with private_apt("deb", {"sid", suite}, root.parent) as (private, state):
        private.append(f"-oAPT::Default-Release={suite}")
        # The library's package is named after its major version, and the headers' is not.
        needs = call("apt-cache", *private, "depends", "libamdhip64-dev")
        if not (library := re.search(r"Depends: (libamdhip64-\d+)", needs)):
            stop(f"Debian {suite} has no libamdhip64")
        only_fetch = ("-qq", "install", "--download-only", "--no-install-recommends")
        call("apt-get", *private, *only_fetch, library[1], "bubblewrap")
        for package in (state / "archives").glob("*.deb"):
            files = call("dpkg-deb", "--vextract", package, root)
            if package.name.startswith("libc6_"):
                (root / GLIBC_FILES).write_text(files)


def with_its_glibc(root: Path) -> list[str]:
    """The start of a command that sees the root's glibc in place of the system's.

    A glibc cannot be put on the loader's path, since the loader is a part of it.
    """
    files = [Path(line) for line in (root / GLIBC_FILES).read_text().splitlines()]
    libraries = [file for file in files if file.match("usr/lib/*-linux-gnu/*.so*")]
    [loader] = [root / file for file in libraries if file.name.startswith("ld-")]
    words = [loader, "--library-path", loader.parent, root / "usr/bin/bwrap"]
    words += ["--unshare-user", "--die-with-parent", "--dev-bind", "/", "/"]
    for file in libraries:
        for own in {("/" / file).resolve(), ("/" / file.relative_to("usr")).resolve()}:
            words += ["--ro-bind", root / file, own] if own.is_file() else []
    return [*map(str, words), "--"]


if __name__ == "__main__":
    main()
