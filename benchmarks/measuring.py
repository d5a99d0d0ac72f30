"""What every row is made of."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from vramlab.targets.registry import resolve

ROOT = Path(__file__).parents[1]


class Line(NamedTuple):
    case: str
    ours: str
    peer: str
    met: bool | None = None
    """None for a line that is shown for comparison, and has no goal."""
    goal: str = ""


class BenchmarkError(Exception):
    """A row could not be measured."""


def output_of(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))}:\n{done.stdout}{done.stderr}"[-4000:])
    return done.stdout


def require(*targets):
    for target in map(resolve, targets):
        if reason := target.missing() or target.cannot_run("cuda", virtual=True):
            raise BenchmarkError(reason)


def run_program(name, *options, arguments=()):
    """The figures of a module in `programs`, on a virtual card with PyTorch's default allocator."""
    launcher = [sys.executable, "-m", "vramlab", "exec", "--machine=rtx3060", *options]
    command = [*launcher, "--", sys.executable, "-m", f"benchmarks.programs.{name}", *arguments]
    environment = {**os.environ, **resolve("torch").environment, "OMP_NUM_THREADS": "1"}
    return json.loads(output_of(command, cwd=ROOT, env=environment).splitlines()[-1])
