"""Virtual HIP gives the answers that AMD's own runtimes were recorded to give."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from vramlab.sizes import GiB
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

HERE = Path(__file__).parent
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(HERE)
    from differences import DIFFERENCES
    from probe import CRASH, read_record

VERSIONS, ROWS = read_record()
LISTED = {question: ours for group in DIFFERENCES.values() for question, ours in group.items()}
AGREED = [row for row in ROWS if len(set(row.answers)) == 1 and CRASH not in row.answers]
MISUSE = """\
import ctypes
hip, block = ctypes.CDLL("libamdhip64.so.7"), ctypes.c_void_p()
assert hip.hipHostMalloc(ctypes.byref(block), 4096, 0) == 0
assert hip.{call}(block) == 0
"""
CARELESS_TARGET = """\
import ctypes

class Careless:
    def __init__(self, setup):
        self.hip = ctypes.CDLL(setup.library_path)

    def allocate(self, size_bytes, device, stream):
        address = ctypes.c_void_p()
        self.hip.hipSetDevice(device)
        assert self.hip.hipMalloc(ctypes.byref(address), ctypes.c_size_t(size_bytes)) == 0
        return address.value

    def free(self, address):
        assert self.hip.hipHostUnregister(ctypes.c_void_p(address)) == 0
"""

needs_virtual = pytest.mark.skipif(
    launch.why_unavailable() is not None, reason="needs virtual GPUs"
)


@pytest.fixture(scope="module")
def virtual():
    """Each question's answer, and the kinds of finding that it drew."""
    environment = launch.environment(load_machine("mi300x"), devices=2, memory_bytes=4 * GiB)
    done = subprocess.run(
        [sys.executable, HERE / "probe.py"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {question: rest for question, *rest in map(json.loads, done.stdout.splitlines())}


def test_every_question_is_asked_once_and_has_every_runtimes_answer():
    assert len({row.question for row in ROWS}) == len(ROWS)
    assert [row for row in ROWS if len(list(filter(None, row.answers))) != len(VERSIONS)] == []


@needs_virtual
def test_where_the_runtimes_agree_virtual_hip_does_too(virtual):
    undefined = DIFFERENCES["Other undefined behaviour"]
    recorded = {row.question: row.answers[0] for row in AGREED if row.question not in undefined}
    assert {question: virtual[question][0] for question in recorded} == recorded


@needs_virtual
def test_it_follows_the_newest_but_for_the_differences_listed(virtual):
    differing = [row.question for row in ROWS if virtual[row.question][0] != row.answers[-1]]
    assert {question: virtual[question][0] for question in differing} == LISTED
    crashing = {row.question for row in ROWS if row.answers[-1] == CRASH}
    assert DIFFERENCES["7.2.4 crashes"].keys() <= crashing


@needs_virtual
def test_misuse_is_a_finding_and_nothing_else_is(virtual):
    found = {question: set(kinds) for question, (_, kinds) in virtual.items() if kinds}
    assert found == {row.question: {"misuse"} for row in ROWS if "misuse" in row.marks}


@needs_virtual
@pytest.mark.parametrize(("call", "status"), [("hipHostUnregister", 1), ("hipHostFree", 0)])
def test_check_names_the_line_of_a_misuse(tmp_path, call, status):
    (tmp_path / "program.py").write_text(MISUSE.format(call=call))
    command = ["vramlab", "exec", "--machine=mi300x", "--check", "--", sys.executable, "program.py"]

    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == status, done.stderr
    assert bool(re.search(r"misuse: unregister \(.*program\.py:4", done.stderr)) == bool(status)


@needs_virtual
def test_misuse_fails_a_target_in_the_suite(tmp_path, run_suite):
    (tmp_path / "careless.py").write_text(CARELESS_TARGET)
    cell = ("--vendor=rocm", "--only=platform=linux", "--only=devices=2")

    done = run_suite("--virtual", *cell, "--target=careless:Careless", "-k", "every_byte_asked_for")

    assert done.having("failed") == done.cases != [], done.output
    assert all("misuse: unregister" in case["message"] for case in done.cases), done.output


def test_the_manual_has_the_counts():
    manual = " ".join((HERE.parents[1] / "docs" / "fidelity.md").read_text().split())
    assert f"{len(ROWS)} questions" in manual
    assert f"The three agree, and do not crash, on {len(AGREED)}." in manual
    assert f"differs from {VERSIONS[-1]} on {len(LISTED)}:" in manual
    for reason, group in DIFFERENCES.items():
        assert f"| {reason} | {len(group)} |" in manual
