"""Fetching into vramlab's cache, with nothing installed on the system."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

DEBIAN = "http://deb.debian.org/debian"
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@contextmanager
def cache_folder(kind: str, name: str) -> Iterator[tuple[Path, bool]]:
    """The folder, and whether the block has to make it. It is complete once the block has ended."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    root = cache / "vramlab" / kind / name
    root.parent.mkdir(parents=True, exist_ok=True)
    with (root.parent / f".{root.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_new := not (root / "complete").exists():
            print(f"fetching {name} into {root}", file=sys.stderr, flush=True)
            shutil.rmtree(root, ignore_errors=True)
        yield root, is_new
        if is_new:
            (root / "complete").touch()


@contextmanager
def private_apt(kind: str, suites: Iterable[str], parent: Path) -> Iterator[tuple[list[str], Path]]:
    """Options under which apt knows only these suites and has nothing installed, and its folder."""
    if not (shutil.which("apt-get") and DEBIAN_KEYRING.exists()):
        stop("fetching from Debian needs apt and the package debian-archive-keyring")
    with tempfile.TemporaryDirectory(prefix=".apt-", dir=parent) as folder:
        state = Path(folder)
        for name in ("lists", "archives"):
            (state / name / "partial").mkdir(parents=True)
        (state / "status").touch()
        entries = (f"{kind} [signed-by={DEBIAN_KEYRING}] {DEBIAN} {each} main\n" for each in suites)
        (state / "sources.list").write_text("".join(entries))
        settings = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::Etc::Preferences": "-",
            "Dir::Etc::PreferencesParts": state / "lists" / "partial",
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "APT::Update::Error-Mode": "any",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        call("apt-get", *options, "-qq", "update")
        yield options, state


def call(*words: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(
        words,
        cwd=cwd,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        stop(f"{words[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def stop(reason: str) -> NoReturn:
    print(f"{Path(sys.argv[0]).name}: {reason}", file=sys.stderr)
    sys.exit(3)


def find_conda() -> str | None:
    return next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)


def fetch_from_conda_forge(root: Path, *packages: str) -> None:
    if not (conda := find_conda()):
        stop("fetching from conda-forge needs micromamba, mamba or conda")
    call(conda, "create", "-y", "-q", "-p", root, "--override-channels", "-cconda-forge", *packages)
