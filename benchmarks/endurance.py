"""Whether the virtual driver slows down or grows as a process ages."""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.measuring import BenchmarkError, Line, output_of
from vramlab.sizes import KiB, MiB
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

SOURCE = Path(__file__).with_name("programs") / "calls.cpp"
TURN_CALLS = 50_000
TURNS_A_MILLION = 20
# Two runs of the same million differ by about this much.
TIME_NOISE = 1.05
MEMORY_NOISE_BYTES = MiB


class Caller:
    def __init__(self, stack, program, mode):
        self._process = stack.enter_context(
            subprocess.Popen(
                [program, mode],
                env=launch.environment(load_machine("rtx5090")),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        os.sched_setaffinity(self._process.pid, [min(os.sched_getaffinity(0))])

    def turn_us(self):
        """CPU time per call."""
        print(TURN_CALLS, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise BenchmarkError(f"{SOURCE.name} ended with status {self._process.wait()}")
        return float(answer)

    def memory_after_bytes(self, turns):
        for _ in range(turns):
            self.turn_us()
        return psutil.Process(self._process.pid).memory_info().rss


def _lines(program, mode):
    with ExitStack() as stack:
        old, young = Caller(stack, program, mode), Caller(stack, program, mode)
        first_bytes = old.memory_after_bytes(TURNS_A_MILLION)
        old.memory_after_bytes(8 * TURNS_A_MILLION)
        # The first million is run again in turns with the tenth, so that both meet the same noise.
        turns = [(young.turn_us(), old.turn_us()) for _ in range(TURNS_A_MILLION)]
        growth_bytes = old.memory_after_bytes(0) - first_bytes
    first_us, last_us = (sum(each) / len(each) for each in zip(*turns, strict=True))
    ours = f"{last_us:.2f} µs, {last_us / first_us:.2f}x"
    is_steady, goal = last_us <= TIME_NOISE * first_us, f"at most {TIME_NOISE}x"
    yield Line(f"{mode}, a call", ours, f"{first_us:.2f} µs", is_steady, goal)
    ours, first = f"{growth_bytes / KiB:+.0f} KiB", f"{first_bytes / MiB:.1f} MiB"
    yield Line(f"{mode}, memory", ours, first, growth_bytes <= MEMORY_NOISE_BYTES, "at most +1 MiB")


def ten_million_calls():
    """The virtual driver's tenth million of calls, beside its first."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "calls")
        libraries = launch.library_dir("cuda")
        link = [f"-L{libraries}", "-lcuda", f"-Wl,-rpath-link,{libraries.parent}"]
        output_of([os.environ.get("CXX", "c++"), "-O2", "-o", program, SOURCE, *link])
        for mode in ("synchronised", "unsynchronised"):
            yield from _lines(program, mode)
