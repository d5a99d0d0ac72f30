"""The rows that replay traces: how much memory, and how many driver calls."""

import csv
import math
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from benchmarks.measuring import BenchmarkError, Line, require
from vramlab.diagnose.replay.files import read_trace
from vramlab.diagnose.replay.job import Footprint, Job, bare_card, run_job
from vramlab.diagnose.replay.trace import DeviceTrace
from vramlab.errors import reading, refusing
from vramlab.paths import shipped
from vramlab.reference.backing import PAGE_BYTES
from vramlab.runner.execute.processes import usable_cores
from vramlab.sizes import KiB, MiB, round_up
from vramlab.targets.registry import resolve
from vramlab.virtual.machines import load_machine

PEERS = {"native": "torch", "expandable": "torch-expandable"}
# Each of the reference's modes, and the peers that it is held to.
MODES = {
    "mapped": ("reference", ("native", "expandable")),
    "segments": ("reference-segments", ("native",)),
}
TARGETS = (*(target for target, _ in MODES.values()), *PEERS.values())
STEPS = 3
MOST_OVER_LIVE = 1.02
NO_PUBLIC_TRACES = Line(
    "public traces",
    "not measured",
    "for --traces, get results/*.pickle from github.com/Wedsonlin/assignment2-systems and "
    "benchmarks/somas_tensors/*.csv from github.com/cappadokes/idealloc",
)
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
        """The smallest card that completes a trace, over its peak live bytes. Goal: with mapped
        pages, at most 1.02 and no worse than either of PyTorch's allocators; with segments, no
        worse than its native one."""
        groups = {"public": self._public, "shipped": self._shipped}
        return _lines(groups, _card_over_live, ".3f", _limit_over_live)

    def peak_reserved(self):
        """Peak reserved over peak live bytes, with room to spare. Goal: with mapped pages, no worse
        than either of PyTorch's allocators; with segments, no worse than its native one."""
        return _lines(self._groups(), _reserved_over_live, ".3f")

    def repeated_step(self):
        """Driver allocation and mapping calls in the second and third passes of a trace, with room
        to spare. Goal: with mapped pages, none; with segments, no more than PyTorch's native
        allocator."""
        return _lines(self._groups(), _repeated_calls, "d", lambda _: (0, "none"))

    def _groups(self):
        return {"public": self._public, "shipped": self._shipped, "random": self._random}

    @cached_property
    def _public(self):
        if not self._folder:
            return {}
        return _replay(_read(trace_files(self._folder)), find_smallest_card=True)

    @cached_property
    def _shipped(self):
        # The snapshot beside them is the manual's example of an OOM.
        paths = sorted((shipped("fixtures") / "traces").glob("*.csv"))
        return _replay(_read(paths), find_smallest_card=True)

    @cached_property
    def _random(self):
        traces = {
            f"{name}, seed {seed}": random_mix(*mix, seed)
            for name, mix in MIXES.items()
            for seed in (0, 1)
        }
        return _replay(traces, find_smallest_card=False)


def trace_files(folder):
    return sorted(path for path in folder.glob("*") if path.suffix in (".csv", ".pickle"))


def _read(paths):
    traces = {}
    for path in paths:
        devices = _read_lifetimes(path) or read_trace(path).devices
        for trace in devices:
            traces[path.stem + (f", device {trace.device}" if devices[1:] else "")] = trace
    return traces


def _read_lifetimes(path):
    """A table of buffers, each live from one tick through another. None for any other file."""
    with reading(path), refusing(path), path.open(encoding="utf-8", errors="replace") as text:
        if text.readline(100).strip() != "id,lower,upper,size":
            return None
        buffers = [tuple(map(int, row)) for row in csv.reader(text) if row]
        events = [(lower, False, name, size_bytes) for name, lower, _, size_bytes in buffers]
        events += [(upper, True, name, 0) for name, _, upper, _ in buffers]
        trace = DeviceTrace()
        for _, is_free, name, size_bytes in sorted(events):
            if is_free:
                trace.free(name)
            else:
                trace.allocate(name, size_bytes)
        if not trace.peak_live_bytes:
            raise ValueError("it allocates nothing")
    return [trace]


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


def _card_over_live(outcome):
    return outcome.smallest_card_bytes / outcome.peak_live_bytes


def _reserved_over_live(outcome):
    return outcome.peak_reserved_bytes / outcome.peak_live_bytes


def _repeated_calls(outcome):
    return sum(sum(step.values()) for step in outcome.calls_by_step[1:])


def _limit_over_live(outcome):
    floor = round_up(outcome.peak_live_bytes, PAGE_BYTES) / outcome.peak_live_bytes
    remark = f" (whole pages alone make {floor:.3f})" if floor > MOST_OVER_LIVE else ""
    return MOST_OVER_LIVE, f"at most {MOST_OVER_LIVE}{remark}"


def _lines(groups, figure_of, form, limit_of=None):
    """A line for each trace and mode, and each group's worst. `limit_of` binds mapped pages."""

    def line(case, figures, mode):
        target, peers = MODES[mode]
        shown = ", ".join(f"{peer} {figures[PEERS[peer]]:{form}}" for peer in peers)
        return Line(f"{case}, {mode}", format(figures[target], form), shown)

    for group, traces in groups.items():
        if not traces:
            yield NO_PUBLIC_TRACES
            continue
        for mode, (target, peers) in MODES.items():
            for name, outcomes in traces.items():
                figures = {each: figure_of(outcome) for each, outcome in outcomes.items()}
                most = min(figures[PEERS[peer]] for peer in peers)
                goal = f"no worse than {' and '.join(peers)}"
                if limit_of and mode == "mapped":
                    limit, words = limit_of(outcomes[target])
                    most, goal = min(most, limit), f"{words}; {goal}"
                judged = line(f"{group} {name}", figures, mode)
                yield judged._replace(met=figures[target] <= most, goal=goal)
            worst = {each: max(figure_of(of[each]) for of in traces.values()) for each in TARGETS}
            yield line(f"worst of {len(traces)} {group}", worst, mode)
