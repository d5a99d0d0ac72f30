"""How long a user waits for `vramlab run`."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import ROOT, BenchmarkError, Line, output_of
from vramlab.axes import environment_of
from vramlab.paths import shipped
from vramlab.results import load_run

CORES = 2
MOST_SECONDS, MOST_SECONDS_A_THOUSAND, MOST_OWN_SECONDS = 60, 10, 10
# Both are written as a user would. After each case of the second, the process has to be replaced.
OWN_ALLOCATORS = {
    "a caching allocator": "designs.segments:Segments",
    "an arena that cannot be closed": "designs.arenas:GrowingArena",
}
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "gallery")}


@contextmanager
def _on_two_cores():
    cores = os.sched_getaffinity(0)
    if len(cores) < CORES:
        raise BenchmarkError(f"this needs {CORES} cores")
    os.sched_setaffinity(0, sorted(cores)[:CORES])
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    finally:
        os.sched_setaffinity(0, cores)


def _plain_pytest(group, folder):
    options = [f"--{axis}={value}" for axis, value in environment_of(group.cells[0]).items()]
    command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", shipped("suite")]
    command += ["--virtual", f"--target={group.target}", *options]
    variables = ENVIRONMENT | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"plain pytest on {group.id}:\n{done.stdout[-2000:]}{done.stderr}")


def _times_s(*options):
    """The run, its wall time, and that of plain pytest on each of its groups, two at a time."""
    with _on_two_cores() as folder:
        started_s = time.monotonic()
        command = [sys.executable, "-m", "vramlab", "run", "--virtual", *options]
        output_of(command, cwd=folder, env=ENVIRONMENT)
        ours_s, run = time.monotonic() - started_s, load_run(folder / "vramlab-results")
        started_s = time.monotonic()
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(lambda group: _plain_pytest(group, folder), run.plan.groups))
        return run, ours_s, time.monotonic() - started_s


def _line(case, ours_s, plain_s, most_s):
    peer = f"plain pytest {plain_s:.1f} s"
    return Line(case, f"{ours_s:.1f} s", peer, ours_s <= most_s, f"at most {most_s} s")


def time_to_a_verdict():
    """Wall time of `vramlab run --virtual` on two cores, from its start to its exit. The peer is
    a plain pytest for each target and machine, two at a time."""
    run, ours_s, plain_s = _times_s()
    thousands = len(run.cases) / 1000
    yield _line(f"default matrix, {len(run.cases):,} cases", ours_s, plain_s, MOST_SECONDS)
    yield _line("per 1,000 cases", ours_s / thousands, plain_s / thousands, MOST_SECONDS_A_THOUSAND)
    for name, target in OWN_ALLOCATORS.items():
        run, ours_s, plain_s = _times_s(f"--target={target}")
        yield _line(f"{name}, {len(run.cases):,} cases", ours_s, plain_s, MOST_OWN_SECONDS)
