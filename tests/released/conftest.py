"""Nothing in this folder imports a private module, so the tests run on any release."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

FIRST_RELEASE = Path(__file__).parent / "0.1.0"


@pytest.fixture(autouse=True)
def _as_at_a_desk(monkeypatch, tmp_path):
    """On GitHub Actions, `plan` refuses hardware jobs and `report` writes the job's summary."""
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copies one of the release's folders, and makes the copy the current folder."""

    def enter(folder):
        monkeypatch.chdir(shutil.copytree(FIRST_RELEASE / folder, tmp_path / "stored"))

    return enter


@pytest.fixture
def vramlab(monkeypatch, capsys):
    """The command, in this process, which is cheaper. For those that start no GPU."""
    [script] = importlib.metadata.entry_points(group="console_scripts", name="vramlab")

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["vramlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            sys.exit(script.load()())
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code or 0, stdout=out, output=out + err)

    return call


@pytest.fixture
def spawn():
    """`python -m` with these words."""

    def call(*words):
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)
        output = done.stdout + done.stderr
        return SimpleNamespace(status=done.returncode, stdout=done.stdout, output=output)

    return call


@pytest.fixture
def run(spawn, tmp_path):
    """The results of `vramlab run`, optionally `inside` a `vramlab exec` with those arguments."""

    def call(*arguments, inside=()):
        outer = ["vramlab", "exec", *inside, "--", sys.executable, "-m"] if inside else []
        results = tmp_path / "run" / "results.json"
        done = spawn(*outer, "vramlab", "run", "--out", results.parent, *arguments)
        assert results.exists(), done.output
        return SimpleNamespace(status=done.status, **json.loads(results.read_text("utf-8")))

    return call
