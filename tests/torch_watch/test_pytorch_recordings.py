"""Real PyTorch failures on a virtual card, recorded from inside and told apart by `explain`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from vramlab.diagnose.explain.report import explain
from vramlab.sizes import MiB

MACHINE = """
name: small
vendor: cuda
device_name: Small card
memory: 1 GiB
context_cost: 32 MiB
pinned_limit: 256 MiB
spill: 0
"""


def record(folder, backend, platform, *causes):
    machine, path = folder / "small.yaml", folder / "run.jsonl"
    machine.write_text(MACHINE)
    vramlab = [sys.executable, "-m", "vramlab"]
    command = [
        *(*vramlab, "watch", "--out", path, "--"),
        *(*vramlab, "exec", "--machine", machine, "--platform", platform, "--"),
        *(sys.executable, Path(__file__).with_name("application.py"), *causes),
    ]
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": f"backend:{backend}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    with path.open("rb") as stream:
        report = explain(stream, path.name)
    lines = map(json.loads, path.read_text().splitlines())
    return SimpleNamespace(
        done=done,
        recording=report.recording,
        failures=report.as_json()["failures"],
        samples=[line for line in lines if line.get("type") == "oom"],
    )


@pytest.fixture(scope="module")
def under_wsl(tmp_path_factory):
    causes = ("capacity", "held_elsewhere", "pinned_limit")
    return record(tmp_path_factory.mktemp("wsl"), "cudaMallocAsync", "wsl", *causes)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    causes = ("capacity", "fragmentation", "refused_pin")
    return record(tmp_path_factory.mktemp("native"), "native", "wsl", *causes)


def test_three_caught_failures_in_backward_are_told_apart(under_wsl):
    assert under_wsl.done.returncode == 0, under_wsl.done.stderr
    verdicts = [failure["verdict"] for failure in under_wsl.failures]
    assert verdicts == ["capacity", "held-elsewhere", "pinned-limit"]
    assert {failure["requested_bytes"] for failure in under_wsl.failures} == {400 * MiB}


def test_each_failure_has_a_sample_of_its_own_moment(under_wsl, native):
    def allocated_mib(run):
        return [sample["cards"][0]["allocated_bytes"] // MiB for sample in run.samples]

    assert allocated_mib(under_wsl) == [800, 100, 100]
    assert allocated_mib(native) == [800, 4, 0]


def test_both_ways_of_pinning_are_counted_without_the_virtual_drivers_help(under_wsl):
    sample = under_wsl.samples[-1]
    assert sample["pinned_bytes"] == 128 * MiB
    # The ledger counts whole pages.
    assert sample["ledger_pinned_bytes"] // MiB == 128


def test_the_native_allocators_failures_and_a_refused_pin_are_recorded(native):
    verdicts = [failure["verdict"] for failure in native.failures]
    assert verdicts == ["capacity", "fragmentation", "pinned-limit"]
    assert "in step (application.py" in native.failures[0]["notes"][-1]
    assert "ended the process, in refused_pin" in native.failures[-1]["notes"][-1]


def test_the_application_fails_in_its_own_words(native):
    assert native.done.returncode == 1
    assert "AcceleratorError: CUDA error: out of memory" in native.done.stderr
    assert "_vramlab_watch" not in native.done.stderr


def test_the_recording_names_the_build_the_back_end_and_the_virtual_machine(under_wsl, native):
    recording = under_wsl.recording
    assert (recording.virtual, recording.platform) == ("small", "wsl")
    assert recording.setting.allocator == "cudaMallocAsync"
    assert native.recording.setting.packages["torch"].startswith("2.")
    assert recording.gaps == native.recording.gaps == []
