"""`vramlab report`: finding the runs, and writing what is made of them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.text import Text

from vramlab.errors import UsageError
from vramlab.results import store
from vramlab.results.compatibility import compatibility_markdown
from vramlab.results.findings import disagreement_lines, findings, gap_rows, ran_on, verdict
from vramlab.results.model import UNEXPECTED, MergedRun, Run
from vramlab.results.page import page_html
from vramlab.results.summary import summary_markdown
from vramlab.results.terminal import outcome_counts
from vramlab.results.text import counted, printable

_SEARCH_DEPTH = 3
_LINES_SHOWN = 40


@dataclass
class Found:
    runs: dict[Path, Run] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)

    def add(self, folder: Path) -> bool:
        """Whether it holds a run. One damaged artifact must not cost the others their report."""
        try:
            run = store.load_run(folder)
        except (store.NewerFormatError, store.TooLargeError):
            raise
        except UsageError as error:
            self.unreadable.append(str(error))
            return False
        # An earlier report would bring back failures that have since been fixed.
        if isinstance(run, MergedRun):
            return False
        self.runs[folder.resolve()] = run
        return True

    def by_name(self) -> dict[str, Run]:
        """A run's name is what its path does not share with the others'."""
        try:
            shared = Path(os.path.commonpath([path.parent for path in self.runs]))
        except ValueError:  # they are on different drives
            return {path.as_posix(): run for path, run in self.runs.items()}
        return {path.relative_to(shared).as_posix(): run for path, run in self.runs.items()}


def find_runs(paths: Sequence[Path], out: Path) -> Found:
    """Each path is a run, or a folder of runs such as a workflow's downloaded artifacts."""
    held = [(path, _runs_inside(path, out)) for path in paths]
    _check_sizes([run for path, folders in held for run in folders or [path]])
    found = Found()
    for path, folders in held:
        if not folders:
            is_usual = path.name in (store.RESULTS, store.JOURNAL) and not path.is_dir()
            found.runs[(path.parent if is_usual else path).resolve()] = store.load_run(path)
        for folder in folders:
            found.add(folder)
    if not found.runs:
        raise UsageError(next(iter(found.unreadable), "only earlier reports were found"))
    return found


def _runs_inside(path: Path, out: Path) -> list[Path]:
    """Empty if it is itself a run."""
    if not path.is_dir() or store.stored_in(path):
        return []
    folders = [f for f in _run_folders(path, _SEARCH_DEPTH) if f.resolve() != out.resolve()]
    if not folders:
        raise UsageError(f"{path}: has no {store.RESULTS} or {store.JOURNAL}, nor its folders")
    return folders


def _check_sizes(runs: list[Path]) -> None:
    files = [file for file in map(store.run_file, runs) if file.is_file()]
    sizes_bytes = {file: file.stat().st_size for file in files}
    for file, size_bytes in sizes_bytes.items():
        store.check_size(file, size_bytes)
    store.check_size(f"{len(sizes_bytes)} runs together", sum(sizes_bytes.values()))


def _run_folders(parent: Path, depth: int) -> Iterator[Path]:
    for folder in sorted(path for path in parent.glob("*") if os.access(path, os.X_OK)):
        if store.stored_in(folder):
            yield folder
        elif depth > 1 and folder.is_dir():
            yield from _run_folders(folder, depth - 1)


def write_report(merged: MergedRun, found: Found, out: Path) -> None:
    """In a run's own folder, the run stays as it is and gains the renderings."""
    own_run = found.runs.get(out.resolve())
    if own_run and len(found.runs) > 1:
        raise UsageError(f"--out {out} is one of the runs to merge; choose another folder")
    if not own_run and Found().add(out):
        raise UsageError(f"--out {out} holds a run that would be lost; choose another folder")
    renderings = {
        store.PAGE: page_html(merged),
        store.SUMMARY: summary_markdown(merged),
        store.COMPATIBILITY: compatibility_markdown(merged),
    }
    keep_results = own_run is not None and (out / store.RESULTS).exists()
    results = [] if keep_results else [store.RESULTS, store.JUNIT]
    with store.writing_to(out, [*results, *renderings]):
        if results:
            store.write_results(own_run or merged, out)
        for name, text in renderings.items():
            store.write_whole(out / name, text.encode(errors="backslashreplace"))


def print_report(console: Console, run: MergedRun) -> None:
    failures = [
        f"{first.target}: {first.test} ({counted(1 + len(others), 'case')})"
        for first, *others in findings(run.cases, *UNEXPECTED)
    ]
    sections = {
        "Failed unexpectedly": failures,
        "Missing": [f"{cell}: {targets}" for cell, targets, _ in gap_rows(run.missing)],
        "No runner could run": [
            f"{c}: {targets}: {why}" for c, targets, why in gap_rows(run.not_run)
        ],
        "Hardware and virtual GPUs disagree": disagreement_lines(run),
        "Notes": run.notes,
    }
    for heading, lines in sections.items():
        if lines:
            console.print(heading, style="bold")
            for line in lines[:_LINES_SHOWN]:
                console.print(printable(f"  {line}"))
            if len(lines) > _LINES_SHOWN:
                console.print(f"  and {len(lines) - _LINES_SHOWN} more in {store.PAGE}")
            console.print()
    context = f" on {ran_on(run.cases)}, from {counted(len(run.sources), 'run')}"
    console.print(Text.assemble((f"{verdict(run)}: ", "bold"), outcome_counts(run.cases), context))
