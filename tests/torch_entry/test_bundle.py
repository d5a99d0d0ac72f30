"""The bundle installs and surveys with no index, beside a Python with torch or with nothing."""

import importlib.metadata
import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    nox = [sys.executable, "-m", "nox", "--envdir", folder / "nox", "-s", "bundle"]
    with FileLock(ROOT / ".nox" / "build.lock"):
        subprocess.run([*nox, "--", "--out", folder / "bundle.pyz"], cwd=ROOT, check=True)
    assert (folder / "bundle.pyz").stat().st_size < 32 << 20
    return folder / "bundle.pyz"


def start(machine, python, bundle, *arguments):
    """With settings for pip that no install could meet."""
    (machine.root / "constraints.txt").write_text("pytest<1")
    settings = {"PIP_CONSTRAINT": str(machine.root / "constraints.txt"), "PIP_USER": "1"}
    return machine.run("h100", python, bundle, *arguments, cwd=machine.root, **settings)


def test_it_surveys_with_nothing_but_python(machine, bundle):
    venv.create(machine.root / "bare", symlinks=True)

    status, output = start(machine, machine.root / "bare/bin/python", bundle, "--out", "a.json")

    assert status == 0, output
    survey = json.loads((machine.root / "a.json").read_text())
    assert survey["complete"]
    assert any(
        a["test"].startswith("driver/") and a["outcome"] == "passed" for a in survey["answers"]
    )
    assert machine.installed_in("bare") == set()


def test_it_borrows_what_the_machine_has_but_not_its_vramlab(machine, bundle):
    theirs = machine.site / f"vramlab-{importlib.metadata.version('vramlab')}.dist-info"
    theirs.mkdir()
    (theirs / "METADATA").write_text(
        importlib.metadata.distribution("vramlab").read_text("METADATA")
    )

    for _ in ("new", "made again"):
        status, output = start(machine, machine.python, bundle, "--help")
        assert status == 0, output

    assert "vramlab survey" in output
    assert machine.installed_in("vramlab-env") == {"vramlab"}
    status, output = machine.run("h100", machine.root / "vramlab-env/bin/vramlab", "doctor")
    assert f"torch {importlib.metadata.version('torch')}" in output
