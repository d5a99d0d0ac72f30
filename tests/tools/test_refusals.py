"""What the installers refuse. tests/torch_entry has them at work."""

import json
import platform
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
THIS_PYTHON = "{}.{}".format(*sys.version_info)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    return tmp_path / "env/bin/python"


def test_the_machines_own_environment_is_never_linked(python, tmp_path):
    status, said = run(python, TOOLS / "borrow.py", python)
    assert (status, "left alone" in said) == (1, True)
    assert not list(tmp_path.rglob("*.pth"))


def test_packages_of_another_python_are_not_borrowed(python, tmp_path):
    other = tmp_path / "other"
    other.write_text(f"#!/bin/sh\necho '{json.dumps({'version': '3.9.1', 'prefix': '/'})}'")
    other.chmod(0o755)
    status, said = run(python, TOOLS / "borrow.py", other)
    assert (status, "3.9.1" in said) == (1, True)
    assert not list(tmp_path.rglob("*.pth"))


def start_bundle(folder, python=THIS_PYTHON, arch=None):
    contents = {"pythons": [python], "arch": arch or platform.machine(), "with": []}
    with zipfile.ZipFile(folder / "bundle.pyz", "w") as bundle:
        bundle.write(TOOLS / "bundle_main.py", "__main__.py")
        bundle.writestr("contents.json", json.dumps(contents))
    return run(sys.executable, "bundle.pyz", cwd=folder)


@pytest.mark.parametrize("built_for", [{"python": "3.99"}, {"arch": "riscv64"}])
def test_a_bundle_for_another_machine_names_both(tmp_path, built_for):
    status, said = start_bundle(tmp_path, **built_for)
    assert status == 3
    assert all(word in said for word in (*built_for.values(), THIS_PYTHON, platform.machine()))
    assert not (tmp_path / "vramlab-env").exists()


def test_the_bundle_does_not_clear_a_folder_that_it_did_not_make(tmp_path):
    (tmp_path / "vramlab-env").mkdir()
    (tmp_path / "vramlab-env/notes.txt").touch()
    status, said = start_bundle(tmp_path)
    assert (status, "not the bundle's own" in said) == (3, True)
    assert (tmp_path / "vramlab-env/notes.txt").exists()


@pytest.mark.parametrize(
    ("source", "status", "problem"),
    [("../sid", 2, "none of conda=VERSION"), ("conda", 3, "micromamba"), ("sid", 3, "needs apt")],
)
def test_a_runtime_that_cannot_be_fetched_says_why(tmp_path, monkeypatch, source, status, problem):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ending, said = run(sys.executable, TOOLS / "real_hip.py", "--from", source)
    assert (ending, problem in said) == (status, True)
