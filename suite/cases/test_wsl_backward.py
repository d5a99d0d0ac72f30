"""Case 2: OOM in backward under WSL, with memory apparently free (ComfyUI, on an RTX 5090).

The report's cause was never established. These are three mechanisms that fit it. Each gives the
same error with some 40% of the card unallocated, and differs in what else can be read then:

    pinned-limit     the card has room for the request, and much is pinned
    held-elsewhere   it has not, and its use is far above what PyTorch has reserved
    capacity         it has not, and PyTorch's own memory is nearly all that is in use

The report: ComfyUI 0.18.1 with cudaMallocAsync and a custom block-swapping trainer, 19.35 GB of
33.7 GB allocated, about 5 GB left to Windows, and no help from --disable-async-offload or
--disable-pinned-memory. Here the second flag cures ComfyUI's own pinning, so that does not fit the
report; the other two mechanisms pass both controls. The reference gives up resident weights, which
cures no shortfall larger than they are.

What this cannot show: musubi-tuner only stands in for the trainer, and the failing request is sized
to fall short. Pageable memory costs the modelled Windows side nothing, unlike a real one's. What
holds the card in held-elsewhere is the workload, not ComfyUI. ComfyUI 0.9, which trained, was not
run.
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
from vramlab.targets.adapters import comfyui, musubi_tuner
from vramlab.virtual import launch, pytorch

WORKLOADS = shipped("fixtures") / "workloads"
GRADIENT = 10 * 2 * 16 * 1.6  # blocks x rank x width x (x @ down)
MECHANISMS = ["pinned-limit", "held-elsewhere", "capacity"]
NO_ASYNC, NO_PINNING = "--disable-async-offload", "--disable-pinned-memory"

pytestmark = [
    pytest.mark.offering("torch-pools"),
    pytest.mark.only(vendor="cuda", platform="wsl"),
    pytest.mark.fills,
    pytest.mark.time_limit(300),
]


def run_trainers(mechanism, trainers, *options, virtual):
    """In a process of its own, which on virtual GPUs gets a Windows side with little to spare."""
    if not host.may_overfill():
        raise NotRun(OVERFILL_REASON)
    environment = os.environ
    if virtual:
        from vramlab.virtual.machines import load_machine  # slow to import

        name = "wsl-short-of-memory" if mechanism == "pinned-limit" else "wsl-no-spill"
        machine = load_machine(WORKLOADS / f"{name}.yaml")
        environment = pytorch.environment(launch.environment(machine, platform="wsl"))
    command = [sys.executable, WORKLOADS / "block_swap.py", mechanism, *options]
    command += [f"--trainer={name}" for name in trainers]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode == 3:
        raise NotRun(done.stderr.splitlines()[-1])
    if "Traceback" in done.stderr or done.returncode not in (0, 1):
        raise Violation("the only failure is the OOM in backward", "no other", done.stderr[-2000:])
    attempts = [json.loads(line) for line in done.stdout.splitlines()]
    return [[a for a in attempts if a["trainer"] == name] for name in trainers]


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


def expect_the_reported_failure(attempts, mechanism, *, virtual):
    first, last = attempts[0], attempts[-1]
    if not (first["error"] or virtual):
        raise Unsupported("Windows had system memory to spare, so the request was granted")
    expect(
        "Allocation on device" in str(first["error"]), "backward gives the reported error", first
    )
    expect(first["allocated_bytes"] < 0.6 * first["capacity_bytes"], "memory looks free", first)
    expect(observed_mechanism(first) == mechanism, "the readings name the mechanism", first)
    expect(last["error"], "a retry does not help the swapper", last)


def expect_a_whole_step(attempt, trainer):
    expect(attempt["error"] is None, f"{trainer} completes the step", attempt)
    expect(attempt["gradient"] == pytest.approx(GRADIENT), "its gradients are right", attempt)


def require(*checkouts):
    for checkout in checkouts:
        if lack := checkout.lack():
            raise NotRun(lack)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_block_swapping_fails_and_the_reference_completes(worker, mechanism):
    """A block swapper fails in backward even when retried, and the reference completes the step."""
    swapper, reference = run_trainers(mechanism, ["swapper", "reference"], virtual=worker.virtual)
    expect_the_reported_failure(swapper, mechanism, virtual=worker.virtual)
    expect_a_whole_step(reference[-1], "the reference")


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_real_block_swapping_fails_as_reported(worker, mechanism):
    """musubi-tuner's block swap fails in backward under each mechanism, even when retried."""
    require(musubi_tuner.CHECKOUT)
    [attempts] = run_trainers(mechanism, ["musubi-tuner"], virtual=worker.virtual)
    expect_the_reported_failure(attempts, mechanism, virtual=worker.virtual)


@pytest.mark.parametrize(
    ("mechanism", "flags"),
    [
        pytest.param("pinned-limit", [], id="pinned-limit"),
        pytest.param("pinned-limit", [NO_ASYNC], id="pinned-limit-no-async"),
        pytest.param("pinned-limit", [NO_PINNING], id="pinned-limit-no-pinning"),
        pytest.param("held-elsewhere", [NO_ASYNC, NO_PINNING], id="held-elsewhere-neither"),
        pytest.param("capacity", [NO_ASYNC, NO_PINNING], id="capacity-neither"),
    ],
)
def test_comfyuis_flags_cure_only_its_own_pinning(worker, mechanism, flags):
    """Of the report's two controls, one helps, and only where ComfyUI's pinning is the cause."""
    require(musubi_tuner.CHECKOUT, comfyui.CHECKOUT)
    options = ["--comfyui", *flags]
    [attempts] = run_trainers(mechanism, ["musubi-tuner"], *options, virtual=worker.virtual)
    if mechanism == "pinned-limit" and NO_PINNING in flags:
        expect_a_whole_step(attempts[0], "musubi-tuner")
    else:
        expect_the_reported_failure(attempts, mechanism, virtual=worker.virtual)
