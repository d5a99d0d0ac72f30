"""What `vramlab run` adds to pytest."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BenchmarkError, Line, output_of

MEASURER = Path(__file__).with_name("programs") / "cost.py"
COUNTS = (1000, 10_000)
ROUNDS = 3
MOST_RATIO = 1.1
TESTS = """
import pytest

@pytest.mark.allocator
@pytest.mark.parametrize("number", range({count}))
def test_trivial(number):
    assert number >= 0
"""
COMMANDS = {
    "ours": "vramlab run --virtual --target driver --vendor cuda --only devices=1 "
    "--only platform=linux -n 2",
    # No plugin but xdist, as if nothing else were installed.
    "bare": "pytest -q -p xdist.plugin -n 2 -o markers=allocator bare",
}


class Cost(NamedTuple):
    cpu_s: float
    """Of the whole process tree."""
    memory_mib: float
    """Of its largest process."""


def _cost(side, count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, side)
        folder.mkdir()
        (folder / "test_trivial.py").write_text(TESTS.format(count=count))
        if side == "ours":
            (folder / "conftest.py").write_text('pytest_plugins = ["vramlab.runner.plugin"]')
            variables = {"_VRAMLAB_SUITE": str(folder)}
        else:
            variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, MEASURER, sys.executable, "-m", *COMMANDS[side].split()]
        output = output_of(command, cwd=name, env=os.environ | variables)
    if f"{count} passed" not in output.replace(",", ""):
        raise BenchmarkError(f"{COMMANDS[side]}:\n{output[-2000:]}")
    return Cost(*json.loads(output.splitlines()[-1]))


def trivial_cases():
    """CPU time of trivial cases on two workers, against bare pytest with xdist, and the memory of
    the largest process. Each is the best of three, taken in turns."""
    costs = {}
    for count in COUNTS:
        rounds = [{side: _cost(side, count) for side in COMMANDS} for _ in range(ROUNDS)]
        ours, bare = costs[count] = [min(each[side] for each in rounds) for side in COMMANDS]
        ratio = ours.cpu_s / bare.cpu_s
        yield Line(
            f"{count:,} cases",
            f"{ours.cpu_s:.1f} s, {ratio:.2f}x; {ours.memory_mib:.0f} MiB",
            f"{bare.cpu_s:.1f} s; {bare.memory_mib:.0f} MiB",
            ratio <= MOST_RATIO,
            f"at most {MOST_RATIO}x",
        )
    growths = [
        Cost(many.cpu_s / few.cpu_s, many.memory_mib / few.memory_mib)
        for few, many in zip(*costs.values(), strict=True)
    ]
    texts = [f"{time:.1f}x the time, {memory:.1f}x the memory" for time, memory in growths]
    linear = COUNTS[1] // COUNTS[0]
    yield Line("growth", *texts, max(growths[0]) <= linear, f"at most {linear}x")
