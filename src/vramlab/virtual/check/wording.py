"""A verdict in words."""

from collections import Counter
from typing import Any

from vramlab.sizes import format_size
from vramlab.virtual.check.reports import ProcessReport, Verdict
from vramlab.virtual.control import Finding

_LARGEST_HOLDERS = 3


def render(verdict: Verdict) -> str:
    lines = ["--check, on virtual GPUs"]
    for report in verdict.processes:
        details = [_entry(finding) for finding in report.findings]
        details += [f"note: {_entry(note)}" for note in report.notes]
        details += _memory_lines(report) if report.has_worked else []
        if details:
            lines += [f"process {report.pid}: {report.command}", *(f"  {d}" for d in details)]
    if any(report.allocations for report in verdict.processes if report.has_worked):
        lines.append("what is held at exit was leaked, or is cached or referenced: not a finding")
    lines += [f"not checked: {gap}" for gap in verdict.gaps]
    return "\n".join([*lines, _summary(verdict)])


def _summary(verdict: Verdict) -> str:
    findings = sum(len(report.findings) for report in verdict.processes)
    if verdict.gaps and not findings:
        return "no verdict: the check is incomplete"
    processes = sum(report.has_worked for report in verdict.processes)
    found = f"{findings or 'no'} finding{'' if findings == 1 else 's'}"
    return f"{found} in {processes} process{'' if processes == 1 else 'es'}"


def _entry(finding: Finding) -> str:
    repeats = f" [{finding.count} times]" if finding.count > 1 else ""
    return f"{finding.kind}: {finding.message}{repeats}"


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
