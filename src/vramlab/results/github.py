"""A merged run as GitHub Actions shows it: annotations, and the job's summary."""

import os
from collections.abc import Iterator
from pathlib import Path

from vramlab.errors import CannotRunError
from vramlab.results.findings import disagreement_lines, findings, gap_rows, place
from vramlab.results.model import UNEXPECTED, MergedRun
from vramlab.results.text import counted, spelled_out

# GitHub shows this many of each level for a step.
_PER_LEVEL = 10
_MESSAGE_CHARACTERS = 4_000
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(run: MergedRun) -> Iterator[str]:
    errors = []
    if not run.complete:
        cells = [f"{cell}: {targets}" for cell, targets, _ in gap_rows(run.missing)]
        errors.append(("Planned cells have no result", "\n".join(cells or run.notes)))
    elif not run.ran_anything:
        errors.append(("No case ran", "Every case was unsupported or could not be run."))
    for first, *others in findings(run.cases, *UNEXPECTED):
        where = place(first) + (f", and {counted(len(others), 'more case')}" if others else "")
        lines = (where, f"rerun: {first.rerun}", first.message)
        errors.append((f"{first.target}: {first.test}", "\n".join(lines)))
    warnings = [("Hardware and virtual GPUs disagree", line) for line in disagreement_lines(run)]
    for level, found in (("error", errors), ("warning", warnings)):
        if len(found) > _PER_LEVEL:
            rest = len(found) - _PER_LEVEL + 1
            found = [*found[: _PER_LEVEL - 1], (f"And {rest} more", "See the job's summary.")]
        for title, message in found:
            title = spelled_out(title).translate(_IN_PROPERTY)
            message = spelled_out(message)[:_MESSAGE_CHARACTERS].translate(_IN_MESSAGE)
            yield f"::{level} title={title}::{message}"


def add_to_job_summary(summary: Path) -> None:
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(name).open("ab") as file:
                file.write(summary.read_bytes())
        except OSError as error:
            raise CannotRunError(f"cannot write the job summary {name}: {error.strerror}") from None
