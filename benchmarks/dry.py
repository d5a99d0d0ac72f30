"""What a dry run of a full-size model costs."""

import time

from benchmarks.measuring import Line, require, run_program
from vramlab.sizes import GiB

LAYERS = 40  # 20 billion parameters
MOST_SECONDS, MOST_HOST_BYTES = 30, 2 * GiB
MOST_GROWTH = 10


def dry_run(layers):
    started_s = time.monotonic()
    figures = run_program("lora", "--dry", "--memory=1TiB", arguments=[str(layers)])
    return figures["parameters"], time.monotonic() - started_s, figures["host_peak_bytes"]


def dry_step():
    """Wall time and the program's peak resident memory for two dry LoRA steps, from the start of
    `exec` to its summary. Its only peer is itself, at another size."""
    require("torch")
    previous = None
    for layers in (LAYERS // 10, LAYERS, LAYERS * 10):
        parameters, elapsed_s, host_bytes = dry_run(layers)
        case = f"{layers} layers, {parameters / 1e9:.1f}B parameters"
        fits = elapsed_s <= MOST_SECONDS and host_bytes <= MOST_HOST_BYTES
        cost = f"{elapsed_s:.0f} s, {host_bytes / GiB:.2f} GiB"
        goal = f"at most {MOST_SECONDS} s and {MOST_HOST_BYTES // GiB} GiB"
        yield Line(case, cost, "", fits, goal) if layers == LAYERS else Line(case, cost, "")
        if previous:
            growth = elapsed_s / previous[0], host_bytes / previous[1]
            ours = f"time {growth[0]:.1f}x, memory {growth[1]:.1f}x"
            case, goal = f"{layers} layers over {layers // 10}", f"at most {MOST_GROWTH}x"
            yield Line(case, ours, "", max(growth) <= MOST_GROWTH, goal)
        previous = elapsed_s, host_bytes
