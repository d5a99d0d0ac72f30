"""Build one file that installs vramlab with no network, and surveys the machine's GPUs."""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

TOOLS = Path(__file__).parent.resolve()
ROOT = TOOLS.parent
PYTHONS = ["3.11", "3.12", "3.13"]
GLIBCS = ["2014", *(f"_2_{minor}" for minor in range(17, 29))]  # as old as PyTorch's wheels allow


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nox -s bundle --", description=__doc__)
    add = parser.add_argument
    add("--python", action="append", choices=PYTHONS, help="Repeatable. By default, all.")
    add("--arch", choices=["x86_64", "aarch64"], default="x86_64", help="Of the Linux machine.")
    add(
        "--with",
        action="append",
        default=[],
        dest="more",
        metavar="REQUIREMENT",
        help="another package, such as comfy-aimdo, or numpy for a torch without it",
    )
    add("--out", type=Path, default=ROOT / "dist" / "vramlab-bundle.pyz", metavar="FILE")
    options = parser.parse_args()
    for requirement in options.more:
        if not re.fullmatch(r"\w[^/@]*", requirement):
            parser.error(f"--with takes a package of the index, not {requirement!r}")
    if options.out.is_dir():
        parser.error(f"--out takes a file, and {options.out} is a folder")
    return options


def pip(*arguments: str | Path) -> None:
    if status := subprocess.call([sys.executable, "-m", "pip", "--quiet", *arguments]):
        sys.exit(status)


def build_wheel(wheels: Path, arch: str) -> None:
    # Virtual GPUs can be compiled only for the builder's own kind of machine.
    setting = "wheel.cmake=false"
    if (sys.platform, platform.machine()) == ("linux", arch):
        import manylinux  # which only Linux can import
        from fetching import find_conda

        if find_conda():
            sdist, _ = manylinux.build(wheels)
            sdist.unlink()
            return
        print("With no micromamba, mamba or conda, virtual GPUs will need this machine's glibc.")
        setting = f"build-dir={ROOT / '.nox' / 'build'}"
    pip("wheel", "--no-deps", "--wheel-dir", wheels, f"--config-settings={setting}", ROOT)


def gather_wheels(wheels: Path, pythons: list[str], arch: str, more: list[str]) -> None:
    build_wheel(wheels, arch)
    [vramlab] = wheels.iterdir()
    platforms = [f"--platform=manylinux{glibc}_{arch}" for glibc in GLIBCS]
    for python in pythons:
        machine = [f"--python-version={python}", "--implementation=cp", f"--platform=linux_{arch}"]
        wanted = [vramlab, "pip", *more]
        pip("download", "--only-binary=:all:", "--dest", wheels, *machine, *platforms, *wanted)


def main() -> None:
    options = parse()
    pythons = sorted(set(options.python or PYTHONS))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        gather_wheels(folder / "wheels", pythons, options.arch, options.more)
        contents = {"pythons": pythons, "arch": options.arch, "with": options.more}
        (folder / "contents.json").write_text(json.dumps(contents))
        shutil.copy(TOOLS / "borrow.py", folder)
        shutil.copy(TOOLS / "bundle_main.py", folder / "__main__.py")
        options.out.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, options.out, interpreter="/usr/bin/env python3")
    print(f"{options.out}: {options.out.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
