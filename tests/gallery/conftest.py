import functools
import subprocess
from pathlib import Path

import pytest

from vramlab.virtual import launch

SOURCES = sorted(Path(__file__).with_name("libraries").glob("*.cpp"))
RUNTIMES = {"cuda": ["libcudart.so.13", "libcuda.so.1"], "rocm": ["libamdhip64.so.7"]}


@pytest.fixture(scope="session")
def library_path(tmp_path_factory):
    """The shared library that exports an allocator of this name, built for a vendor."""

    @functools.cache
    def build(vendor, source):
        path = tmp_path_factory.mktemp(vendor) / f"{source.stem}.so"
        flags = ["-shared", "-fPIC", "-std=c++17", *(["-DHIP"] if vendor == "rocm" else [])]
        runtimes = [launch.library_dir(vendor) / name for name in RUNTIMES[vendor]]
        subprocess.run(["c++", *flags, source, *runtimes, "-o", path], check=True)
        return path

    def find(vendor, name):
        [source] = [each for each in SOURCES if f"LIBRARY({name}," in each.read_text()]
        return build(vendor, source)

    return find


@pytest.fixture(scope="session")
def library(library_path):
    """The same, as the name of a target."""
    return lambda vendor, name: (
        f"pluggable:{library_path(vendor, name)}:{name}_allocate:{name}_free"
    )
