"""What `vramlab.offload` costs in time and in pinned memory."""

from benchmarks.measuring import Line, require, run_program
from vramlab.sizes import MiB

MOST_OVER_BOUND = 1.05
MOST_PINNED = 1.02
NEAR_BOUND = f"at most {MOST_OVER_BOUND} x bound"


def offloaded_step():
    """Modelled time of a settled step, with compute at 0.5, 1 and 2 times the transfer of all
    weights. The bound holds for any offloader with that budget; the plain bound is max(compute,
    transfer of what the budget cannot hold), which allows for no waits. Goal: ahead of the peer at
    no more than its peak memory, and within 1.05x of the bound wherever the budget holds two of
    the largest weight."""
    require("accelerate", "diffusers")
    for case in run_program("offloading"):
        yield from _against_peer(**case)
    # A dry run keeps the modelled clock, and moves no bytes.
    for case in run_program("offloading", "--dry", arguments=["sweep"]):
        yield _worst_of_sweep(**case)


def _against_peer(name, ours, peer):
    """Two lines, so that meeting one goal does not hang on the other."""
    is_ahead = max(_over(ours, peer["step_ms"])) < 1 and ours["peak_bytes"] <= peer["peak_bytes"]
    mine, theirs = (
        f"{_ms(side['step_ms'])}, {side['peak_bytes'] // MiB} MiB" for side in (ours, peer)
    )
    yield Line(name, mine, theirs, is_ahead, "faster, in no more memory")
    ratios = _over(ours, ours["bound_ms"])
    mine = " / ".join(f"{ratio:.3f}" for ratio in ratios) + " x bound"
    met, goal = max(ratios) <= MOST_OVER_BOUND, NEAR_BOUND
    if not ours["holds_two"]:
        met, goal = None, "none: the budget does not hold two weights"
    case = f"{name}: budget of {ours['budget_bytes'] // MiB} MiB"
    yield Line(case, mine, f"bound {_ms(ours['bound_ms'])}", met, goal)


def _worst_of_sweep(name, loads, points):
    results = [
        (step_ms / bound_ms, point["budget_bytes"], load, bound_ms)
        for point in points
        for load, step_ms, bound_ms in zip(loads, point["step_ms"], point["bound_ms"], strict=True)
    ]
    worst, budget_bytes, load, bound_ms = max(results)
    over = sum(ratio > MOST_OVER_BOUND for ratio, *_ in results)
    plain = max(max(_over(point, point["plain_bound_ms"])) for point in points)
    least, most = (points[end]["budget_bytes"] // MiB for end in (0, -1))
    return Line(
        f"{name}, {len(points)} budgets of {least} to {most} MiB",
        f"worst {worst:.3f} x bound ({plain:.3f} x plain); {over} of {len(results)} over",
        f"bound {_ms([bound_ms])} at {budget_bytes // MiB} MiB, load {load}",
        not over,
        NEAR_BOUND,
    )


def _over(side, others_ms):
    return [ms / other_ms for ms, other_ms in zip(side["step_ms"], others_ms, strict=True)]


def _ms(times_ms):
    return " / ".join(f"{ms:.1f}" for ms in times_ms) + " modelled ms"


def pinned_bytes():
    """Pinned bytes over the bytes of the streamed weights. Goal: at most 1.02."""
    require("torch")
    for name, ratios in run_program("pinning").items():
        ours, theirs = f"{ratios['ours']:.4f}", f"pin_memory() {ratios['torch']:.4f}"
        yield Line(name, ours, theirs, ratios["ours"] <= MOST_PINNED, f"at most {MOST_PINNED}")
