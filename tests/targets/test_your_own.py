import os
from pathlib import Path

import pytest

from vramlab.errors import UsageError
from vramlab.targets.registry import resolve

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "my_allocator.py"
ONE_CELL = ("--virtual", "--vendor", "cuda", "--only", "platform=linux", "--only", "devices=2")


def test_the_manuals_example_is_the_one_that_passes(run_suite):
    assert f"(../examples/{EXAMPLE.name})" in (ROOT / "docs" / "targets.md").read_text()
    run = run_suite(*ONE_CELL, "--target", "my_allocator:MyAllocator", cwd=EXAMPLE.parent)
    assert run.status == 0, run.output
    assert any("booked" in case["test"] for case in run.having("passed"))


def test_an_entry_point_is_a_target(run_suite, tmp_path, monkeypatch):
    metadata = tmp_path / "site" / "acme-1.2.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.2\n")
    (metadata / "entry_points.txt").write_text("[vramlab.targets]\nacme = acme:make\n")
    factory = "from my_allocator import MyAllocator\ndef make(setup): return MyAllocator(setup)\n"
    (tmp_path / "site" / "acme.py").write_text(factory)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}{os.pathsep}{EXAMPLE.parent}")

    run = run_suite(*ONE_CELL, "--target", "acme", "-k", "aligned")

    assert run.status == 0, run.output
    assert {case["target"] for case in run.having("passed")} == {"acme"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("comfy-amido", "did you mean 'comfy-aimdo'"),
        ("my_alocator:make", "did you mean 'my_allocator'"),
        ("my_allocator.py:", "neither module:factory nor"),
        ("pluggable:lib.so:alloc", "pluggable:LIBRARY:ALLOC:FREE"),
        ("pluggable:./nowhere/lib.so:alloc:free", "there is no file"),
    ],
)
def test_a_mistyped_target_is_explained(monkeypatch, name, message):
    monkeypatch.chdir(EXAMPLE.parent)
    with pytest.raises(UsageError, match=message):
        resolve(name)


def test_a_windows_path_keeps_its_drive():
    spec = resolve(r"pluggable:C:\lib\alloc.dll:my_malloc:my_free")
    assert spec.arguments == (r"C:\lib\alloc.dll", "my_malloc", "my_free")


ODD_TARGETS = """
import ctypes
from my_allocator import MyAllocator

class KeepsTheGil(MyAllocator):
    def __init__(self, setup):
        super().__init__(setup)
        self.cuda = ctypes.PyDLL(setup.library_path)

class CannotFree(MyAllocator):
    def free(self, address):
        raise NotImplementedError

class CannotClose(MyAllocator):
    def close(self):
        raise OSError("close broke")
"""


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("KeepsTheGil", 0, ""),
        ("CannotFree", 1, "`free` succeeds"),
        ("CannotClose", 1, "close broke"),
    ],
)
def test_an_odd_target_gets_a_fair_verdict(run_suite, tmp_path, monkeypatch, name, status, message):
    (tmp_path / "odd.py").write_text(ODD_TARGETS)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parent))
    one_case = ("--only", "current_device=owner", "-k", "another_stream and side")
    run = run_suite(*ONE_CELL, "--target", f"odd:{name}", *one_case)
    assert run.status == status, run.output
    assert message in run.output
