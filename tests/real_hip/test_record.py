"""tests/hip_answers/answers.tsv is still what the runtime answers over today's stand-in."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "hip_answers"


def test_recording_again_changes_nothing(hip_runtime, tmp_path):
    copy = shutil.copytree(FOLDER, tmp_path / "copy")
    machine = ("--machine=mi300x", "--devices=2", "--memory=4GiB", f"--hip-runtime={hip_runtime}")
    probe = (sys.executable, copy / "probe.py", "--record", "--quick")

    done = subprocess.run(
        [sys.executable, "-m", "vramlab", "exec", *machine, "--", *probe],
        capture_output=True,
        text=True,
    )

    if "has no column" in done.stderr:
        pytest.skip("this release of HIP has not been recorded")
    assert done.returncode == 0, done.stderr
    again, recorded = ((folder / "answers.tsv").read_text() for folder in (copy, FOLDER))
    assert again.splitlines() == recorded.splitlines()
