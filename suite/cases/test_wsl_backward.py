"""Case 2: OOM in backward under WSL, with memory apparently free (ComfyUI, on an RTX 5090).

The report's cause was never established. These are three mechanisms that fit it. Each gives the
same error with some 40% of the card unallocated, and differs in what else can be read then:

    pinned-limit     the card has room for the request, and much is pinned
    held-elsewhere   it has not, and its use is far above what PyTorch has reserved
    capacity         it has not, and PyTorch's own memory is nearly all that is in use
"""

import json
import os
import subprocess
import sys

import pytest

from vramlab.gpu import host
from vramlab.harness.lab import OVERFILL_REASON
from vramlab.outcomes import NotRun, Unsupported, Violation
from vramlab.paths import shipped
from vramlab.virtual import launch, pytorch
from vramlab.virtual.machines import load_machine

WORKLOADS = shipped("fixtures") / "workloads"
GRADIENT = 10 * 2 * 16 * 1.6  # blocks x rank x width x (x @ down)


def run_trainers(mechanism, *, virtual):
    """In a process of its own, which on virtual GPUs gets a Windows side with little to spare."""
    if not host.may_overfill():
        raise NotRun(OVERFILL_REASON)
    environment = os.environ
    if virtual:
        name = "wsl-short-of-memory" if mechanism == "pinned-limit" else "wsl-no-spill"
        machine = load_machine(WORKLOADS / f"{name}.yaml")
        environment = pytorch.environment(launch.environment(machine, platform="wsl"))
    command = [sys.executable, WORKLOADS / "block_swap.py", mechanism]
    command += ["--trainer", "swapper", "--trainer", "reference"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode == 3:
        raise NotRun(done.stderr.splitlines()[-1])
    if "Traceback" in done.stderr or done.returncode not in (0, 1):
        raise Violation("the only failure is the OOM in backward", "no other", done.stderr[-2000:])
    attempts = [json.loads(line) for line in done.stdout.splitlines()]
    return [[a for a in attempts if a["trainer"] == name] for name in ("swapper", "reference")]


def observed_mechanism(figures):
    much_bytes = figures["capacity_bytes"] // 5
    if figures["free_bytes"] > figures["requested_bytes"]:
        return "pinned-limit" if figures["pinned_bytes"] else "none of them"
    outside_bytes = figures["capacity_bytes"] - figures["free_bytes"] - figures["reserved_bytes"]
    return "held-elsewhere" if outside_bytes > much_bytes else "capacity"


def expect(holds, rule, attempt):
    __tracebackhide__ = True
    if not holds:
        raise Violation(rule, "it", json.dumps(attempt))


@pytest.mark.offering("torch-pools")
@pytest.mark.only(vendor="cuda", platform="wsl")
@pytest.mark.fills
@pytest.mark.time_limit(300)
@pytest.mark.parametrize("mechanism", ["pinned-limit", "held-elsewhere", "capacity"])
def test_block_swapping_fails_and_the_reference_completes(worker, mechanism):
    """A block swapper fails in backward even when retried, and the reference completes the step."""
    swapper, reference = run_trainers(mechanism, virtual=worker.virtual)
    first, last = swapper[0], swapper[-1]
    if not (first["error"] or worker.virtual):
        raise Unsupported("Windows had system memory to spare, so the request was granted")
    expect(
        "Allocation on device" in str(first["error"]), "backward gives the reported error", first
    )
    expect(first["allocated_bytes"] < 0.6 * first["capacity_bytes"], "memory looks free", first)
    expect(observed_mechanism(first) == mechanism, "the readings name the mechanism", first)
    expect(last["error"], "a retry does not help the swapper", last)

    last = reference[-1]
    expect(last["error"] is None, "the reference completes the step", last)
    expect(last["gradient"] == pytest.approx(GRADIENT), "its gradients are right", last)
