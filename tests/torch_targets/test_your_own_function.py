"""A user's function that offloads a model, from the first run to the pack."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "my_offloader.py"
ONE_CELL = ("--virtual", "--vendor", "cuda", "--only", "platform=linux", "--only", "devices=2")

FUNCTIONS = """
import copy
import torch
from my_offloader import offload

def sound(model, device):
    yield offload(copy.deepcopy(model), device)
sound.declines = "side-stream"

def wrong_in_backward(model, device):
    model.to(device).blocks[2].register_full_backward_hook(lambda _, given, __: (given[0] * 2,))

def offloads_nothing(model, device):
    return model.to(device)

def large_only(model, device):
    model.to(device)
    pack = lambda tensor: tensor.cpu() * 0 if tensor.nbytes >= 100_000 else tensor
    return torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed.to(device))

def large_only_and_says_so(model, device):
    return large_only(model, device)
large_only_and_says_so.granularity_bytes = 100_000
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    return tmp_path


def outcomes(run):
    return {
        (case["target"].partition(":")[2], case["test"].partition("::test_")[2]): case["outcome"]
        for case in run.cases
        if not case["cell"].get("async")
    }


def test_a_function_gets_three_kinds_of_verdict(run_suite, folder):
    assert EXAMPLE.read_text() in (ROOT / "docs" / "targets.md").read_text()
    tests = ("*never_wait*", "*outputs*[bfloat16]", "*forward_pass*", "*optimizer_state*")
    selection = [word for test in tests for word in ("--test", test)]
    selection += ["--only", "pinned=off", "--only", "async=off", "--only", "current_device=other"]
    run = run_suite(*ONE_CELL, "--target", "mine:sound", *selection, cwd=folder)
    assert outcomes(run) == {
        ("sound", "steps_that_never_wait_are_right[default-stream]"): "passed",
        ("sound", "steps_that_never_wait_are_right[side-stream]"): "unsupported",
        ("sound", "outputs_equal_the_resident_models[bfloat16]"): "unsupported",
        ("sound", "the_forward_pass_stays_in_budget"): "passed",
        ("sound", "optimizer_state_leaves_the_device"): "unsupported",
    }, run.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "outcome"), [("large_only", "not-run"), ("large_only_and_says_so", "failed")]
)
def test_a_fault_behind_a_threshold_does_not_pass(run_suite, folder, function, outcome):
    selection = ("--test", "*gradients_equal*[plain]", "--only", "async=off")
    run = run_suite(*ONE_CELL, "--target", f"mine:{function}", *selection, cwd=folder)
    assert [case["outcome"] for case in run.cases] == [outcome], run.output


@pytest.mark.slow
def test_the_example_passes_the_default_matrix_and_says_why_not_on_rocm(run_suite, folder):
    run = run_suite("--virtual", "--target", "my_offloader:offload", cwd=folder)
    assert run.status == 0, run.output
    assert {case["cell"]["vendor"] for case in run.having("not-run")} == {"rocm"}
    assert {case["cell"]["platform"] for case in run.having("passed")} == {
        "linux",
        "windows",
        "wsl",
    }


@pytest.mark.slow
@pytest.mark.parametrize("target", ["reference-model", "torch-activations"])
def test_sound_targets_pass(run_suite, target):
    run = run_suite(*ONE_CELL, "--strict", "--target", target)
    assert run.status == 0, run.output
    assert not run.having("not-run"), run.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "test"),
    [("wrong_in_backward", "*gradients_equal*[plain]"), ("offloads_nothing", "*backward_pass*")],
)
def test_a_failure_gets_a_pack_that_reproduces(run_suite, folder, function, test):
    run = run_suite(*ONE_CELL, "--target", f"mine:{function}", "--test", test, cwd=folder)
    assert run.status == 1, run.output
    command = [sys.executable, "-m", "vramlab", "repro", run.out, "--out", "packs"]
    subprocess.run(command, cwd=folder, check=True)
    (manifest,) = (json.loads(path.read_text()) for path in folder.glob("packs/*/manifest.json"))
    assert (manifest["status"], manifest["adapter_suffices"]) == ("reproduces", True)
