"""What `vramlab.offload` costs in time and in pinned memory."""

from benchmarks.measuring import Line, require, run_program
from vramlab.sizes import MiB


def offloaded_step():
    """Modelled time of a step, with compute at 0.5, 1 and 2 times the transfer of all weights.
    Target: ahead of the peer at no more than its peak memory, and within 1.05x of max(compute,
    transfer)."""
    require("accelerate", "diffusers")
    for case in run_program("offloading"):
        ours, peer = case["ours"], case["peer"]
        over_bound = [a / b for a, b in zip(ours["step_ms"], ours["bound_ms"], strict=True)]
        met, theirs = max(over_bound) <= 1.05, ""
        if peer:
            behind = [a / b for a, b in zip(peer["step_ms"], ours["step_ms"], strict=True)]
            met = met and min(behind) > 1 and ours["peak_bytes"] <= peer["peak_bytes"]
            theirs = f"{_ratios(behind)} ours, {peer['peak_bytes'] // MiB} MiB"
        mine = f"{_ratios(over_bound)} bound, {ours['peak_bytes'] // MiB} MiB"
        yield Line(case["name"], mine, theirs, met)


def _ratios(ratios):
    return " / ".join(f"{ratio:.3f}" for ratio in ratios) + " x"


def pinned_bytes():
    """Pinned bytes over the bytes of the streamed weights. Target: at most 1.02."""
    require("torch")
    for name, ratios in run_program("pinning").items():
        theirs = f"pin_memory() {ratios['torch']:.4f}"
        yield Line(name, f"{ratios['ours']:.4f}", theirs, ratios["ours"] <= 1.02)
