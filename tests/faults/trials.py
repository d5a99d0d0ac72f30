"""Runs the suite's tests on faulty targets: one pytest for each environment, with forking.py."""

import functools
import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from vramlab.paths import shipped
from vramlab.runner.execute.worker_process import pytest_command, pytest_environment

PLACE = ("vendor", "machine", "devices", "platform")


class Trial(NamedTuple):
    target: str
    test: str
    exact: bool  # False withholds the ledger, race findings and injection, as hardware does
    factor: int = 1  # by which a catalogued fault's constants are multiplied


class Verdict(NamedTuple):
    outcome: str  # failed, passed or skipped
    message: str

    @property
    def is_a_catch(self):
        """A fault that no longer fits the reference would fail any test, and prove nothing."""
        is_broken = re.search(
            "AttributeError|TypeError|NameError|ImportError|crashed", self.message
        )
        return self.outcome == "failed" and not is_broken


@functools.cache
def suite_tests():
    """The kind, depth, promise and exactness of each test of the contract, by its name."""
    return _pytest({}, "--target=reference", "--target=reference-offload")


def judge(cells, *, jobs=1, seed=0, depth="quick", patience_s=None, found=None):
    """The verdict of each trial in `cells`, which gives the cell to try it in.

    A test fails if it does with any of its parameters. One that the cell leaves out has no verdict.
    `patience_s` lengthens the gates', so that a stalled machine cannot open one early.
    `found` is an environment with GPUs and flags for them, to try all on the path of hardware.
    """
    tests, batches = suite_tests(), defaultdict(list)
    for trial, cell in cells.items():
        own_depth = tests[trial.test.partition("[")[0]]["depth"]
        its_depth = depth if own_depth == "quick" else own_depth
        environment = (*map(cell.get, PLACE), its_depth)
        batches[environment].append([*trial, cell])

    def run(environment, trials):
        options = zip((*PLACE, "depth"), environment, strict=True)
        arguments = [f"--{name}={value}" for name, value in options if value]
        arguments += [f"--target={target}" for target in dict.fromkeys(t[0] for t in trials)]
        order = {"trials": trials, "patience_s": patience_s}
        return _pytest(order, "--duration=1s", f"--seed={seed}", *arguments, found=found)

    parts = [
        (environment, trials[len(trials) * job // jobs : len(trials) * (job + 1) // jobs])
        for environment, trials in batches.items()
        for job in range(jobs)
    ]
    with ThreadPoolExecutor(jobs) as pool:
        answers = pool.map(lambda part: run(*part), [part for part in parts if part[1]])
        return {Trial(*trial): Verdict(*verdict) for each in answers for trial, verdict in each}


def _pytest(order, *arguments, found=None):
    environment, *flags = found or (os.environ,)
    paths = filter(None, [str(Path(__file__).parent), environment.get("PYTHONPATH")])
    arguments = [*flags, "--hardware" if found else "--virtual", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "trials.json")
        exchange.write_text(json.dumps(order))
        suite = shipped("suite")
        own = ("-p", "forking", f"--trials={exchange}", f"--ignore={suite / 'driver'}")
        done = subprocess.run(
            [*pytest_command(suite), suite, *own, *arguments],
            env=pytest_environment(environment) | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(exchange.read_text())
