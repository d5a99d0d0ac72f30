"""What a virtual GPU adds to a training step."""

from benchmarks.measuring import Line, require, run_program

MOST_RATIO = 1.15
# The cost is per operator, so a longer step would flatter the ratio.
LONGEST_STEP_S = 0.33


def virtual_step():
    """CPU time of a training step of about 300 ms, on a virtual GPU under `exec --check`. Goal: at
    most 1.15x the same step on the CPU. It is not met by a step that took over 330 ms there."""
    require("torch")
    for name, figures in run_program("training", "--check").items():
        yield line_for(name, **figures)


def line_for(name, batch_size, cpu_s, cuda_s, ratio):
    is_too_long = cpu_s > LONGEST_STEP_S
    return Line(
        f"{name}, batch of {batch_size}",
        f"{cuda_s * 1000:.0f} ms, {ratio:.3f}x",
        f"{cpu_s * 1000:.0f} ms" + (", too long to count" if is_too_long else ""),
        ratio <= MOST_RATIO and not is_too_long,
        f"at most {MOST_RATIO}x",
    )
