"""`vramlab replay`, on virtual cards."""

import json
import subprocess
import sys

import pytest

from vramlab.diagnose.replay.worker import smallest_fit
from vramlab.sizes import MiB
from vramlab.virtual import launch

pytestmark = pytest.mark.skipif(bool(launch.why_unavailable()), reason="no virtual GPUs")

# On device 0, a small block pins the segment that a larger one would need.
TRACE = """op,id,bytes,stream,device
alloc,a,40 MiB,0,0
free,a,,,0
alloc,b,2 MiB,0,0
alloc,c,60 MiB,0,0
alloc,a,3 MiB,side,1
"""
ALLOCATORS = """
import os
from vramlab.targets.adapters.driver.allocators import PlainDriver

class Hoards(PlainDriver):
    def free(self, address):
        print("kept")

class Crashes(PlainDriver):
    def free(self, address):
        os.abort()

class Raises(PlainDriver):
    def free(self, address):
        raise KeyError("[red]lost")

class Pretends(PlainDriver):
    def allocate(self, size_bytes, device, stream):
        return 0
"""


@pytest.fixture
def replay(tmp_path):
    (tmp_path / "trace.csv").write_text(TRACE)
    (tmp_path / "mine.py").write_text(ALLOCATORS)

    def run(targets, *options, status=0):
        words = [f"--target={target}" for target in targets.split()]
        command = [sys.executable, "-m", "vramlab", "replay", "trace.csv", *words, *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout or done.stderr

    return run


def test_each_target_gets_the_figures_that_its_policy_earns(replay):
    report = json.loads(replay("reference reference-segments mine:Hoards", "--json"))
    assert (report["format"], report["virtual"]) == (1, True)
    keys = ("peak_live_bytes", "peak_reserved_bytes", "smallest_card_bytes")
    figures = [[result[key] / MiB for key in keys] for result in report["results"]]
    assert figures == [[62, 62, 62], [62, 100, 100], [62, 102, 102]]
    hoarder = report["results"][2]
    assert hoarder["driver_calls"]["allocate"] == 4
    assert hoarder["devices"][1]["smallest_card_bytes"] == 4 * MiB


def test_a_broken_target_is_reported_beside_the_others(replay):
    output = replay("mine:Crashes mine:Raises mine:Pretends", "--machine=rx9070xt", status=1)
    assert "virtual AMD Radeon" in output
    assert "mine:Crashes: ended with SIGABRT" in output
    assert "raised KeyError: '[red]lost'" in output
    assert "took 0 B from the driver" in output
    assert "4 MiB (1.333x)" in output  # device 1, where nothing is freed


def test_a_pluggable_library_starts_afresh_in_every_attempt(replay, tmp_path):
    # It never frees, so a second attempt in the same process would find the card full.
    source = """
        int cudaMalloc(void**, unsigned long);
        void* take(unsigned long size) { void* p; return cudaMalloc(&p, size) ? 0 : p; }
        void keep(void) {}
    """
    runtime = launch.library_dir("cuda") / "libcudart.so.13"
    command = ["cc", "-shared", "-fPIC", runtime, "-xc", "-", "-o", tmp_path / "keep.so"]
    subprocess.run(command, input=source, text=True, check=True)
    (result,) = json.loads(replay("pluggable:keep.so:take:keep", "--json"))["results"]
    assert result["smallest_card_bytes"] == 102 * MiB


def test_an_offloader_is_refused(replay):
    assert "is an offloader" in replay("reference-offload", status=2)


@pytest.mark.parametrize("likely", [0, 10, 37, 500])
def test_the_search_finds_the_boundary_from_any_guess(likely):
    for needed in range(10, 101):
        assert smallest_fit(needed.__le__, 10, likely, 100) == needed
