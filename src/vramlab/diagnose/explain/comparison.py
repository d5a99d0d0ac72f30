"""What differs between two recordings: how they ended, their peaks, and their settings."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vramlab.diagnose.explain.logtext import one_line
from vramlab.diagnose.explain.recorded import recorded_failures
from vramlab.diagnose.explain.timeline import ending, provenance
from vramlab.diagnose.explain.verdicts import diagnose
from vramlab.diagnose.watch.recording import HOST, Recording, load_recording
from vramlab.results.compare import Difference, differences
from vramlab.sizes import MiB, format_size

# Less than both of these is noise. Host figures are recorded in steps of 16 MiB.
_MOVED_SHARE = 0.02
_MOVED_DEVICE_BYTES = 2 * MiB
_MOVED_HOST_BYTES = 64 * MiB


@dataclass(frozen=True)
class RecordedRun:
    name: str
    virtual: bool
    ran_on: str
    ending: str
    status: int | None
    verdicts: list[str]


@dataclass(frozen=True)
class MovedPeak:
    name: str
    old_bytes: int | None
    new_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    old: RecordedRun
    new: RecordedRun
    figures: list[MovedPeak]
    packages: list[Difference]
    environment: list[Difference]

    @property
    def regressed(self) -> bool:
        """The new run failed, or ran out of memory, and the old one did not."""
        newly_failed = self.old.status == 0 and self.new.status != 0
        return newly_failed or (bool(self.new.verdicts) and not self.old.verdicts)

    def as_json(self) -> dict[str, Any]:
        return {"format": 1, "regressed": self.regressed, **dataclasses.asdict(self)}

    def render(self) -> str:
        """Plain text, safe to print."""
        lines = [_summary("Old", self.old), _summary("New", self.new)]
        lines += _section("Peaks that moved", [_figure_row(figure) for figure in self.figures])
        for title, changed in (("Packages", self.packages), ("Settings", self.environment)):
            rows = [(d.name, _shown(d.old), _shown(d.new), "") for d in changed]
            lines += _section(f"{title} that differ", rows)
        return "\n".join(lines)


def compare_recordings(old_path: Path, new_path: Path) -> Comparison:
    """Raises UsageError if either file is not a recording."""
    old, new = load_recording(old_path), load_recording(new_path)
    return Comparison(
        _recorded_run(old),
        _recorded_run(new),
        list(_moved(_peaks(old), _peaks(new))),
        _sorted_differences(old.setting.packages, new.setting.packages),
        _sorted_differences(_environment(old), _environment(new)),
    )


def _recorded_run(recording: Recording) -> RecordedRun:
    return RecordedRun(
        recording.name,
        bool(recording.virtual),
        provenance(recording),
        ending(recording),
        recording.end.status if recording.end else None,
        [diagnose(failure).verdict for failure in recorded_failures(recording)],
    )


def _peaks(recording: Recording) -> dict[str, int]:
    owners = [*recording.cards, HOST]
    return {
        f"{recording.label(owner)}: {name}": series.peak_bytes
        for owner in owners
        for name, series in recording.series[owner].items()
    }


def _moved(old: dict[str, int], new: dict[str, int]) -> Iterator[MovedPeak]:
    for name in old | new:
        before, after = old.get(name), new.get(name)
        is_rounded = name.startswith("Host") and not name.endswith("pinned")
        least_bytes = _MOVED_HOST_BYTES if is_rounded else _MOVED_DEVICE_BYTES
        if abs((after or 0) - (before or 0)) >= max(least_bytes, _MOVED_SHARE * (before or 0)):
            yield MovedPeak(name, before, after)


def _environment(recording: Recording) -> dict[str, str | None]:
    header, setting = recording.header, recording.setting
    cards = {
        recording.label(card.id): f"{card.name or 'unnamed'}, {format_size(card.total_bytes or 0)}"
        for card in recording.cards.values()
    }
    return {
        "command": " ".join(header.command),
        "virtual machine": recording.virtual,
        "platform": recording.platform,
        "system": header.system,
        "driver": setting.driver or header.driver,
        "Python": setting.python,
        "PyTorch allocator": setting.allocator,
        **cards,
        **setting.environment,
    }


def _sorted_differences(
    old: Mapping[str, str | None], new: Mapping[str, str | None]
) -> list[Difference]:
    return sorted(differences(old, new), key=lambda difference: difference.name.casefold())


def _summary(title: str, run: RecordedRun) -> str:
    verdicts = ", ".join(dict.fromkeys(run.verdicts))
    failures = f"out of memory: {verdicts}" if verdicts else "no out-of-memory failure"
    return one_line(f"{title}: {run.name}, on {run.ran_on}; {run.ending}; {failures}")


def _shown(value: str | None) -> str:
    return "(none)" if value is None else value or "(empty)"


def _figure_row(figure: MovedPeak) -> tuple[str, str, str, str]:
    old, new = figure.old_bytes, figure.new_bytes
    shown = ["(none)" if size is None else format_size(size) for size in (old, new)]
    change = ""
    if old is not None and new is not None:
        change = f"({'+' if new > old else ''}{format_size(new - old)})"
    return figure.name, shown[0], shown[1], change


def _section(title: str, rows: list[tuple[str, str, str, str]]) -> list[str]:
    if not rows:
        return ["", f"{title}: none"]
    cells = [[one_line(cell) for cell in row] for row in rows]
    width = max(len(name) for name, *_ in cells)
    body = (f"  {name:{width}}  {old} -> {new} {more}".rstrip() for name, old, new, more in cells)
    return ["", title, *body]
