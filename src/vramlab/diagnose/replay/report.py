"""What `vramlab replay` found, as JSON and for a terminal.

A target's sizes are the largest over its `devices`, and its `driver_calls` their sum by kind: those
that allocate, free, reserve, create, map, grant access, unmap or release. After an error, only the
peak live bytes are known. `failed_with_bytes` is what the job had if it ran out: PyTorch's segments
and the driver's free memory.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from vramlab.diagnose.explain.logtext import one_line
from vramlab.diagnose.replay.job import Footprint
from vramlab.diagnose.replay.trace import DeviceTrace, Trace
from vramlab.errors import CommandError
from vramlab.results.text import counted
from vramlab.sizes import format_size
from vramlab.virtual.machines import Machine

_SIZES = ("peak_live_bytes", "peak_reserved_bytes", "smallest_card_bytes")


@dataclass(frozen=True)
class ReplayReport:
    trace: Trace
    machine: Machine
    outcomes: dict[str, list[Footprint | CommandError]]
    """By target, with one for each of the trace's devices."""

    def errors(self) -> list[CommandError]:
        every = (outcome for outcomes in self.outcomes.values() for outcome in outcomes)
        return [outcome for outcome in every if isinstance(outcome, CommandError)]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "virtual": True,
            "machine": self.machine.name,
            "notes": self.trace.notes,
            "results": [self._result(target) for target in self.outcomes],
        }

    def _result(self, target: str) -> dict[str, Any]:
        devices = list(map(_device_result, self.trace.devices, self.outcomes[target]))
        error = next((device["error"] for device in devices if device["error"]), None)
        calls: Counter[str] = Counter()
        result: dict[str, Any] = {"target": target}
        for key in _SIZES:
            sizes = [device[key] for device in devices]
            result[key] = None if None in sizes else max(sizes)
        for device in devices:
            calls.update(device["driver_calls"])
        return result | {
            "driver_calls": None if error else calls,
            "error": error,
            "devices": devices,
        }


def _device_result(trace: DeviceTrace, outcome: Footprint | CommandError) -> dict[str, Any]:
    finished = outcome if isinstance(outcome, Footprint) else None
    return {
        "device": trace.device,
        "pid": trace.pid,
        "peak_live_bytes": trace.peak_live_bytes,
        "peak_reserved_bytes": finished and finished.peak_reserved_bytes,
        "smallest_card_bytes": finished and finished.smallest_card_bytes,
        "failed_with_bytes": trace.failed_with_bytes,
        "driver_calls": finished and finished.calls_by_step[0],
        "error": None if finished else str(outcome),
    }


def show(report: ReplayReport, console: Console) -> None:
    def say(text: str) -> None:
        console.print(Text(one_line(text)), soft_wrap=True)

    say(f"Replayed on a virtual {report.machine.device_name}. Sizes leave out the context.")
    for note in report.trace.notes:
        say(note)
    for index, trace in enumerate(report.trace.devices):
        outcomes = {target: each[index] for target, each in report.outcomes.items()}
        console.print()
        say(_heading(trace))
        finished = {name: each for name, each in outcomes.items() if isinstance(each, Footprint)}
        if finished:
            console.print(_table(finished, trace.failed_with_bytes))
        for target, outcome in outcomes.items():
            if target not in finished:
                say(f"{target}: {outcome}")


def _heading(trace: DeviceTrace) -> str:
    streams = counted(trace.stream_count, "stream")
    had_bytes = trace.failed_with_bytes
    return (
        f"{trace.name}: {len(trace.requests):,} requests on {streams}, "
        f"peak live {format_size(trace.peak_live_bytes)}"
        + (f"; the job had {format_size(had_bytes)}" if had_bytes else "")
    )


def _table(outcomes: dict[str, Footprint], had_bytes: int | None) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Target", overflow="fold")
    for title in ("Peak reserved", "Smallest card", "Driver calls"):
        table.add_column(title, justify="right", no_wrap=True)
    if had_bytes:
        table.add_column("Fits")
    for target, outcome in outcomes.items():
        sizes = outcome.peak_reserved_bytes, outcome.smallest_card_bytes or 0
        cells = [f"{format_size(size)} ({size / outcome.peak_live_bytes:.3f}x)" for size in sizes]
        cells.append(f"{sum(outcome.calls_by_step[0].values()):,}")
        if had_bytes:
            cells.append("yes" if sizes[1] <= had_bytes else "no")
        table.add_row(Text(one_line(target)), *cells)
    return table
