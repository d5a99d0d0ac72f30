"""Virtual HIP exports what a real runtime does, under the same symbol versions."""

import os
import subprocess
from pathlib import Path

import pytest

from vramlab.virtual import launch


def functions(library):
    """As `name@@version`."""
    table = subprocess.check_output(["readelf", "--wide", "--dyn-syms", library], text=True)
    rows = (line.split() for line in table.splitlines())
    return {row[7] for row in rows if row[3:4] == ["FUNC"] and row[6] != "UND"}


@pytest.fixture
def real_library():
    if not (named := os.environ.get("VRAMLAB_HIP_RUNTIME")):
        pytest.skip("VRAMLAB_HIP_RUNTIME names no HIP runtime")
    path = Path(named)
    return path if path.is_file() else next(path.glob("**/libamdhip64.so.[0-9]"))


def test_every_real_function_is_exported_under_its_version(real_library):
    soname = ".".join(real_library.resolve().name.split(".")[:3])
    real = functions(real_library)
    assert "hipMalloc@@hip_4.2" in real
    assert real - functions(launch.library_dir("rocm") / soname) == set()
