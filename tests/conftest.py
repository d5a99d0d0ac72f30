"""Virtual GPUs are chosen before a process starts, so most tests here start one."""

import importlib.util
import json
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine


def pytest_addoption(parser):
    parser.addoption("--share", metavar="I/N", help="only the Ith of N shares of the chosen tests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Tests are dealt out in turn, so that each share has some of every kind."""
    if share := config.getoption("share"):
        number, count = map(int, share.split("/"))
        if not 1 <= number <= count:
            raise pytest.UsageError(f"--share: there is no share {number} of {count}")
        items[:] = items[number - 1 :: count]


def pytest_runtest_setup(item):
    """The folders named torch_* run PyTorch on virtual GPUs."""
    if item.path.parent.name.startswith("torch_"):
        if reason := launch.why_unavailable():
            pytest.skip(reason)
        if importlib.util.find_spec("torch") is None:
            pytest.skip("torch is not installed")


@pytest.fixture(scope="session")
def trials():
    """faults/trials.py, which pytest's importlib mode does not put within reach of an import."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "faults" / "trials.py")))


@pytest.fixture
def run_script():
    """Run Python source on virtual GPUs, and fail with its output if it does."""

    def run(source, machine="rtx5090", *, variables=None, **options):
        environment = launch.environment(load_machine(machine), **options) | (variables or {})
        command = [sys.executable, "-c", textwrap.dedent(source)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def marked_and_reported():
    """The kinds and lines that a program's comments mark, and those in a report of `--check`."""

    def compare(program, report):
        lines = enumerate(program.read_text().splitlines(), 1)
        marked = {(mark[1], n) for n, line in lines if (mark := re.search(r"  # (\S+)$", line))}
        entry = rf"^  (?:note: )?([a-z-]+): (?!peak)(?:.*?{re.escape(program.name)}:(\d+))?"
        found = re.findall(entry, report, re.MULTILINE)
        return marked, {(kind, int(number or 0)) for kind, number in found}

    return compare


@pytest.fixture
def run_suite(tmp_path):
    """`vramlab run` with these arguments, optionally `inside` a `vramlab exec` with those."""
    vramlab = [sys.executable, "-m", "vramlab"]

    def run(*arguments, inside=(), cwd=tmp_path):
        out = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        outer = [*vramlab, "exec", *inside, "--"] if inside else []
        command = [*outer, *vramlab, "run", "--out", out, *arguments]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
        results = out / "results.json"
        cases = json.loads(results.read_text())["cases"] if results.exists() else []
        return SimpleNamespace(
            status=done.returncode,
            output=done.stdout + done.stderr,
            out=out,
            cases=cases,
            having=lambda outcome: [case for case in cases if case["outcome"] == outcome],
        )

    return run
