"""The recipe in docs/failures.md, on a history in which some commits cannot be tested."""

import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

DOC = Path(__file__).parents[2] / "docs" / "failures.md"
HISTORY = [
    ("good", "Allocator = Sound"),
    ("does not import", "Allocator = ("),
    ("lacks what the test needs", "Allocator = Sound\ndel Sound.trim"),
    ("still good", "Allocator = Sound  # again"),
    ("the culprit", "Allocator = Chatty"),
    ("bad", "Allocator = Chatty  # still"),
]


@pytest.mark.slow
def test_bisect_finds_the_culprit_and_skips_what_cannot_run(tmp_path):
    page = DOC.read_text(encoding="utf-8").replace("\\\n", "")
    script = re.search(r"```sh\n(#!/bin/sh.*?)```", page, re.DOTALL)[1]
    start, search = re.findall(r"^git bisect .*", page, re.MULTILINE)
    (tmp_path / "bisect.sh").write_text(script)
    project = tmp_path / "project"
    project.mkdir()
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(*command):
        environment = os.environ | variables | {"CHATTER": "no"}
        return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)

    judge = shlex.split(search.removeprefix("git bisect run"))
    targets = Path(__file__).with_name("users_targets.py").read_text()
    run("git", "init")
    statuses = []
    for subject, last_line in HISTORY:
        (project / "myalloc.py").write_text(f"{targets}\n{last_line}\n")
        run("git", "add", "myalloc.py")
        run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", subject)
        statuses.append(run(*judge).returncode)
    assert statuses == [0, 125, 125, 0, 1, 1]

    run("sh", "-c", start.replace("BAD GOOD", f"HEAD HEAD~{len(HISTORY) - 1}"))
    run("sh", "-c", search)

    assert run("git", "log", "-1", "--format=%s", "refs/bisect/bad").stdout == "the culprit\n"
