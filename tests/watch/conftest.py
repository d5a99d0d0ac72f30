import io
import json
import os
import subprocess
import sys

import pytest

from vramlab.diagnose.explain.report import explain
from vramlab.diagnose.watch.session import watch


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def watched(tmp_path, recording):
    """Record a Python program from this process, and return its exit status."""

    def run(source, *arguments):
        script = tmp_path / "app.py"
        script.write_text(source)
        return watch([sys.executable, str(script), *arguments], recording)

    return run


@pytest.fixture
def vramlab():
    def run(*words, **variables):
        command = [sys.executable, "-m", "vramlab", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)

    return run


@pytest.fixture
def records(recording):
    def of_type(kind):
        lines = map(json.loads, recording.read_text().splitlines())
        return [line for line in lines if line.get("type") == kind]

    return of_type


@pytest.fixture
def report(recording):
    return lambda: explain(io.BytesIO(recording.read_bytes()), recording.name)
