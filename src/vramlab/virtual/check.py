"""`vramlab exec --check`: collecting and wording what the driver saw in each process.

native/check/check.cpp writes the files that are read here. They last for one command.
"""

import json
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vramlab.sizes import format_size
from vramlab.virtual import launch, pytorch
from vramlab.virtual.control import Finding

_LIBRARY = "libvramlab_check.so"
_LARGEST_HOLDERS = 3
_COMMAND_WIDTH = 70


@dataclass(frozen=True)
class ProcessReport:
    pid: int
    command: str
    findings: list[Finding]
    ledger: dict[str, Any] | None
    """None if the process did not reach its exit."""
    allocations: list[dict[str, Any]]


def environment(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Have every process under `env`, a virtual machine's, report into `folder`."""
    library = launch.core_library().with_name(_LIBRARY)
    child = pytorch.with_injection(env)
    child["LD_PRELOAD"] += f":{launch.preload_entry(library)}"
    child["LD_LIBRARY_PATH"] += f":{library.parent}"
    return child | {"VRAMLAB_CHECK": str(folder.absolute())}


def read_reports(folder: Path) -> list[ProcessReport]:
    """One report for each process that used a GPU."""
    return sorted(map(_read_report, folder.iterdir()), key=lambda report: report.pid)


def render(reports: list[ProcessReport]) -> str:
    if not reports:
        return "--check: no process used a GPU, so nothing was checked"
    lines = ["--check, on virtual GPUs"]
    for report in reports:
        lines.append(f"process {report.pid}: {report.command}")
        for finding in report.findings:
            repeats = f" [{finding.count} times]" if finding.count > 1 else ""
            lines.append(f"  {finding.kind}: {finding.message}{repeats}")
        lines += [f"  {line}" for line in _memory_lines(report)]
    if any(report.allocations for report in reports):
        lines.append("what is held at exit was leaked, or is cached or referenced: not a finding")
    findings = sum(len(report.findings) for report in reports)
    verdict = f"{findings or 'no'} finding{'' if findings == 1 else 's'}"
    lines.append(f"{verdict} in {len(reports)} process{'' if len(reports) == 1 else 'es'}")
    return "\n".join(lines)


def _read_report(folder: Path) -> ProcessReport:
    words = _read_text(folder / "command").removesuffix("\0").split("\0")
    command = " ".join(shlex.join([Path(words[0]).name, *words[1:]]).split())
    if len(command) > _COMMAND_WIDTH:
        command = command[: _COMMAND_WIDTH - 3] + "..."
    return ProcessReport(
        pid=int(folder.name.partition("-")[0]),
        command=command,
        findings=_read_findings(folder),
        ledger=_read_json(folder / "ledger"),
        allocations=_read_json(folder / "allocations") or [],
    )


def _read_findings(folder: Path) -> list[Finding]:
    if (at_exit := _read_json(folder / "findings")) is not None:
        return [Finding(**finding) for finding in at_exit]
    fields = _read_text(folder / "findings-so-far").split("\0")
    return [Finding(kind, text) for kind, text in zip(fields[::2], fields[1::2], strict=False)]


def _read_text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.exists() else ""


def _read_json(path: Path) -> Any:
    try:
        return json.loads(_read_text(path))
    except ValueError:  # the process was killed before or while writing it
        return None


def _memory_lines(report: ProcessReport) -> list[str]:
    ledger = report.ledger
    if ledger is None:
        return ["no memory figures: it was killed, replaced itself or is still running"]
    places = {
        device: (f"device {device}", peak_bytes, ledger["device_bytes"][device])
        for device, peak_bytes in enumerate(ledger["peak_device_bytes"])
    }
    if ledger["peak_pinned_bytes"]:
        places[-1] = ("pinned", ledger["peak_pinned_bytes"], ledger["pinned_bytes"])
    lines = []
    for device, (place, peak_bytes, held_bytes) in places.items():
        held = format_size(held_bytes) if held_bytes else "nothing"
        lines.append(f"{place}: peak {format_size(peak_bytes)}, {held} held at exit")
        lines += _holder_lines([block for block in report.allocations if block["device"] == device])
    return lines


def _holder_lines(blocks: list[dict[str, Any]]) -> list[str]:
    bytes_by_site: Counter[str] = Counter()
    for block in blocks:
        bytes_by_site[block["site"] or "an unknown place"] += block["size_bytes"]
    return [
        f"  {format_size(size_bytes)} allocated at {site}"
        for site, size_bytes in bytes_by_site.most_common(_LARGEST_HOLDERS)
    ]
