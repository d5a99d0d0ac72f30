"""The rows that replay traces: how much memory, and how many driver calls."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from benchmarks.measuring import BenchmarkError, Line, require
from vramlab.diagnose.replay.files import read_trace
from vramlab.diagnose.replay.job import Footprint, Job, bare_card, run_job
from vramlab.diagnose.replay.trace import DeviceTrace
from vramlab.paths import shipped
from vramlab.runner.execute.processes import usable_cores
from vramlab.sizes import KiB, MiB
from vramlab.targets.registry import resolve
from vramlab.virtual.machines import load_machine

PEERS = ("torch", "torch-expandable")
TARGETS = ("reference", "reference-segments", *PEERS)
STEPS = 3
# The least and the greatest size, and how many blocks are live on average.
MIXES = {
    "small": (512, MiB, 2000),
    "medium": (256 * KiB, 16 * MiB, 400),
    "large": (8 * MiB, 256 * MiB, 60),
    "wide": (512, 256 * MiB, 400),
}


def random_mix(least_bytes, most_bytes, live_count, seed):
    """Log-uniform sizes, freed in random order."""
    chance, trace, live = random.Random(seed), DeviceTrace(), []
    for block in range(6000):
        size_bytes = math.exp(chance.uniform(math.log(least_bytes), math.log(most_bytes)))
        trace.allocate(block, round(size_bytes))
        live.append(block)
        while live and chance.random() < len(live) / (len(live) + live_count):
            trace.free(live.pop(chance.randrange(len(live))))
    return trace


class Replays:
    def __init__(self, folder):
        self._folder = folder

    def smallest_card(self):
        """The smallest card that completes a trace, over its peak live bytes. Target: no worse than
        either of PyTorch's allocators, and on the traces from --traces at most 1.02."""
        yield from _compare(self._given, "smallest_card_bytes", most=1.02)
        yield from _compare(self._own, "smallest_card_bytes")

    def peak_reserved(self):
        """Peak reserved over peak live bytes, with room to spare. Target: no worse than either of
        PyTorch's allocators."""
        return _compare(self._given | self._own | self._random, "peak_reserved_bytes")

    def repeated_step(self):
        """Driver allocation and mapping calls in the second and third passes of a trace, with room
        to spare. Target: 0."""
        for name, outcomes in (self._given | self._own | self._random).items():
            calls = {
                target: sum(sum(step.values()) for step in outcome.calls_by_step[1:])
                for target, outcome in outcomes.items()
            }
            yield _line(name, calls, "d", met=calls["reference"] == 0)

    @cached_property
    def _given(self):
        return _replay(_read(self._folder), find_smallest_card=True) if self._folder else {}

    @cached_property
    def _own(self):
        return _replay(_read(shipped("fixtures") / "traces"), find_smallest_card=True)

    @cached_property
    def _random(self):
        traces = {
            f"random {name}, seed {seed}": random_mix(*mix, seed)
            for name, mix in MIXES.items()
            for seed in (0, 1)
        }
        return _replay(traces, find_smallest_card=False)


def _read(folder):
    traces = {}
    for path in sorted(folder.glob("*.csv")):
        devices = read_trace(path).devices
        for trace in devices:
            traces[path.stem + (f", device {trace.device}" if devices[1:] else "")] = trace
    return traces


def _replay(traces, **options):
    """Outcomes by trace, then by target."""
    require(*TARGETS)
    card = bare_card(load_machine("rtx5090"))
    jobs = [Job(resolve(name), card, list(traces.values()), STEPS, **options) for name in TARGETS]
    with ThreadPoolExecutor(usable_cores()) as pool:
        by_trace = zip(*pool.map(run_job, jobs), strict=True)
    outcomes = {
        name: dict(zip(TARGETS, each, strict=True))
        for name, each in zip(traces, by_trace, strict=True)
    }
    for name, each in outcomes.items():
        for target, outcome in each.items():
            if not isinstance(outcome, Footprint):
                raise BenchmarkError(f"{name} on {target}: {outcome}")
    return outcomes


def _compare(traces, figure, most=math.inf):
    for name, outcomes in traces.items():
        ratios = {
            target: getattr(outcome, figure) / outcome.peak_live_bytes
            for target, outcome in outcomes.items()
        }
        met = ratios["reference"] <= min(most, *(ratios[peer] for peer in PEERS))
        yield _line(name, ratios, ".3f", met=met)


def _line(name, figures, form, *, met):
    ours, segments, native, expandable = (format(figures[target], form) for target in TARGETS)
    return Line(
        name, f"{ours} (segments {segments})", f"native {native}, expandable {expandable}", met
    )
