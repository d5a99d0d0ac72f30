"""What a virtual GPU adds to a training step."""

from benchmarks.measuring import Line, require, run_program


def virtual_step():
    """CPU time of a training step of about 300 ms, on a virtual GPU under `exec --check`. Target:
    at most 1.25x the same step on the CPU."""
    require("torch")
    for name, times_s in run_program("training", "--check").items():
        ratio = times_s["cuda"] / times_s["cpu"]
        ours = f"{times_s['cuda'] * 1000:.0f} ms, {ratio:.2f}x"
        yield Line(name, ours, f"{times_s['cpu'] * 1000:.0f} ms", ratio <= 1.25)
