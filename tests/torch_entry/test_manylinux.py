"""What keeps an unfit wheel from being tagged. `nox -s package` builds and uses the real one."""

import importlib
import platform
import subprocess
from pathlib import Path

import pytest

EXPORTS_NEW = "void* operator new(decltype(sizeof 0)) { __builtin_trap(); }"
CALLS_NEW = 'extern "C" int* cuInit() { return new int; }'
SOUND = 'extern "C" void cuInit() {} namespace vramlab::api { void init() {} }'


@pytest.fixture
def manylinux(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    return importlib.import_module("manylinux")


@pytest.mark.parametrize(
    ("source", "search_path", "faults"),
    [
        (SOUND, "$ORIGIN:$ORIGIN/..", []),
        (SOUND, "$ORIGIN:/builder/lib", ["searches /builder/lib"]),
        (EXPORTS_NEW, "$ORIGIN", ["exports _Znwm"]),
        (CALLS_NEW, "$ORIGIN", ["needs libstdc++.so.6"]),
    ],
    ids=["sound", "builders-folder", "exports-new", "calls-new"],
)
def test_a_library_may_bring_nothing_of_its_builders(
    manylinux, tmp_path, source, search_path, faults
):
    library = tmp_path / "libcuda.so.1"
    options = ["-shared", "-fPIC", f"-Wl,--as-needed,-rpath,{search_path}", "-o", library]
    subprocess.run(["c++", *options, "-xc++", "-"], input=source, text=True, check=True)
    assert manylinux.faults_of(library, toolchain="") == faults


@pytest.mark.parametrize(
    ("verdict", "fits"),
    [
        ("manylinux_2_5", True),
        ("manylinux_2_28", True),
        ("manylinux_2_31", False),
        ("linux", False),
    ],
)
def test_auditwheels_verdict_must_be_the_tag_or_an_older_one(manylinux, verdict, fits):
    assert manylinux.is_within_tag(f"{verdict}_{platform.machine()}") == fits
