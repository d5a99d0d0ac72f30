"""A run on disk: a journal while it lasts, then results.json and junit.xml.

The journal's first line is the run without cases, and each later line is one thing that happened.

    {"group": ID, "case_ids": [...]}    {"case": {...}}    {"group": ID, "finished": true}
    {"note": TEXT}

A last line without a newline is ignored, and a damaged one is skipped with a note. While a run
lasts, the one before it waits in EARLIER, and is put back if the new one never selects a test.
"""

import contextlib
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pydantic

from vramlab.errors import CannotRunError, UsageError, newer_format, reading
from vramlab.results.junit import junit_xml
from vramlab.results.model import FORMAT, Case, MergedRun, Run
from vramlab.results.survey import Survey
from vramlab.sizes import MiB, format_size

RESULTS = "results.json"
JOURNAL = "journal.jsonl"
JUNIT = "junit.xml"
PAGE = "index.html"
SUMMARY = "summary.md"
COMPATIBILITY = "compatibility.md"
RENDERINGS = (PAGE, SUMMARY, COMPATIBILITY)
RENDERING_MARK = "<!-- Written by `vramlab report`. -->"
LOGS = "logs"
EARLIER = ".vramlab-earlier"
LOG_HEADING = "# vramlab log"
# Results are held in memory, at several times their size. A case takes about a kilobyte.
MAX_RESULTS_BYTES = 256 * MiB
MAX_JOURNAL_LINES = 500_000

# How each kind of file that vramlab writes begins.
_SIGNATURE = re.compile(
    rb'\s*\{\s*"format":\s*\d+,\s*"tool":\s*"vramlab"'
    rb'|<\?xml[^>]*>\s*<testsuites name="vramlab"'
    + f"|{LOG_HEADING}|(<!doctype html>\\s*)?{RENDERING_MARK}".encode()
)


class NewerFormatError(UsageError):
    pass


class TooLargeError(UsageError):
    pass


def check_size(what: object, size_bytes: int, limit_bytes: int | None = None) -> None:
    limit_bytes = limit_bytes or MAX_RESULTS_BYTES
    if size_bytes > limit_bytes:
        limit = format_size(limit_bytes)
        raise TooLargeError(f"{what}: more than the {limit} that vramlab reads at once")


def stored_in(folder: Path) -> list[Path]:
    return [folder / name for name in (RESULTS, JOURNAL) if (folder / name).is_file()]


def run_file(path: Path) -> Path:
    """Of a results folder: its results.json, or the journal that a killed run left."""
    if path.is_dir():
        if not (stored := stored_in(path)):
            raise UsageError(f"{path}: has neither {RESULTS} nor {JOURNAL}")
        return stored[0]
    if path.name == RESULTS and not path.exists() and path.with_name(JOURNAL).exists():
        return path.with_name(JOURNAL)
    return path


def load_run(path: Path | str) -> Run:
    """Read a results folder, one of those files, or a survey."""
    path = run_file(Path(path))
    try:
        with reading(path), path.open("rb") as file:
            check_size(path, os.fstat(file.fileno()).st_size)
            content = file.read(MAX_RESULTS_BYTES + 1)  # a pipe has no size to ask for
            check_size(path, len(content))
        if path.suffix == ".jsonl":
            return _replay(path, content)
        return _validated(path, json.loads(content))
    except MemoryError:
        raise TooLargeError(f"{path}: there is not enough memory to read it") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = (
            f"{place}: {first['msg']}" if place else first["msg"].removeprefix("Value error, ")
        )
        raise UsageError(f"{path}: not vramlab results: {problem}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path}: not vramlab results: {error}") from None


def _validated(path: Path, stored: Any) -> Run:
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise ValueError('it has no "format" number')
    if version > FORMAT:
        raise NewerFormatError(f"{path}: {newer_format(version, FORMAT)}")
    if "answers" in stored and "cases" not in stored:
        return Survey.model_validate(stored).as_run()
    return (MergedRun if "sources" in stored else Run).model_validate(stored)


def _replay(path: Path, content: bytes) -> Run:
    if content.count(b"\n") > MAX_JOURNAL_LINES:
        raise TooLargeError(f"{path}: more than the {MAX_JOURNAL_LINES:,} lines that vramlab reads")
    # What follows the last newline was cut short by whatever ended the run.
    lines = content.split(b"\n")[:-1]
    if not lines:
        raise ValueError("the run ended before it had recorded anything")
    run = _validated(path, json.loads(lines[0]))
    for number, line in enumerate(lines[1:], 2):
        try:
            _apply(run, json.loads(line))
        except (ValueError, TypeError):  # a power cut can leave a hole before the end
            _apply(run, {"note": f"line {number} of {path.name} is damaged, and was skipped"})
    run.notes = list(dict.fromkeys(run.notes))
    return run


def _apply(run: Run, entry: dict[str, Any]) -> None:
    if "case" in entry:
        run.cases.append(Case.model_validate(entry["case"]))
    elif "note" in entry:
        run.notes.append(str(entry["note"]))
    elif "group" in entry:
        for group in run.plan.groups:
            if group.id == entry["group"]:
                group.case_ids = entry.get("case_ids", group.case_ids)
                group.finished = entry.get("finished", group.finished)


def write_results(run: Run, folder: Path) -> None:
    write_whole(folder / RESULTS, _as_json(run, indent=1).encode() + b"\n")
    write_whole(folder / JUNIT, junit_xml(run))


def _as_json(stored: Run | Case, indent: int | None = None) -> str:
    try:
        return stored.model_dump_json(indent=indent)
    except ValueError:  # UTF-8 cannot hold the surrogates of an undecodable path, but escapes can
        return json.dumps(stored.model_dump(), indent=indent)


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.vramlab-partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def log_path(folder: Path, group_id: str) -> Path:
    words = re.sub(r"\w+=", "", group_id)
    digest = hashlib.sha256(group_id.encode()).hexdigest()[:6]
    return folder / LOGS / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', words)[-60:]}-{digest}.log"


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(256)
    # A full disk leaves empty files, in which there is nothing to lose.
    return not start or _SIGNATURE.match(start) is not None


def check_replaceable(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists() and not _is_ours(path):
            raise UsageError(f"{path} was not written by vramlab; move it, or choose another --out")


@contextlib.contextmanager
def writing_to(folder: Path, names: Iterable[str]) -> Iterator[None]:
    """Make a folder ready for files of these names, and put what goes wrong in one line."""
    try:
        check_replaceable(folder / name for name in names)
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"--out {folder}: a file is in the way") from None
    except OSError as error:
        raise CannotRunError(f"cannot write to {folder}: {error.strerror}") from None


def _run_files(folder: Path) -> list[Path]:
    paths = [folder / name for name in (RESULTS, JOURNAL, JUNIT)]
    others = [*(folder / LOGS).glob("*.log"), *(folder / name for name in RENDERINGS)]
    own = [path for path in others if _is_ours(path) and path.stat().st_size]
    return [path for path in paths if path.exists()] + own


def _move_run(source: Path, destination: Path) -> None:
    (destination / LOGS).mkdir(parents=True, exist_ok=True)
    for path in _run_files(source):
        path.replace(destination / path.relative_to(source))


def _remove_run(folder: Path) -> None:
    for path in _run_files(folder):
        path.unlink()
    for emptied in (folder / LOGS, folder):
        with contextlib.suppress(OSError):
            emptied.rmdir()


class RunWriter:
    """Adds to a run from any thread. Each addition is on disk when its method returns.

    Only a worker can find some mistyped words, so the earlier run is set aside until this one ends.
    """

    def __init__(self, run: Run, folder: Path) -> None:
        self.run = run
        self.folder = folder
        self._lock = threading.RLock()
        run.complete = False
        logs = [log_path(folder, group.id) for group in run.plan.groups]
        check_replaceable([folder / RESULTS, folder / JOURNAL, folder / JUNIT, *logs])
        (folder / LOGS).mkdir(parents=True, exist_ok=True)
        _remove_run(folder / EARLIER)
        _move_run(folder, folder / EARLIER)
        self._journal = (folder / JOURNAL).open("wb")
        self._append(_as_json(run))

    def case(self, case: Case) -> None:
        with self._lock:
            self.run.cases.append(case)
            self._append(f'{{"case":{_as_json(case)}}}')

    def note(self, note: str) -> None:
        with self._lock:
            if note not in self.run.notes:
                self._record({"note": note})

    def collected(self, group_id: str, case_ids: list[str]) -> None:
        self._record({"group": group_id, "case_ids": sorted(case_ids)})

    def finished(self, group_id: str) -> None:
        self._record({"group": group_id, "finished": True})

    def _record(self, entry: dict[str, Any]) -> None:
        with self._lock:
            _apply(self.run, entry)
            self._append(json.dumps(entry))

    def _append(self, line: str) -> None:
        self._journal.write(line.encode() + b"\n")
        self._journal.flush()

    def close(self, duration_s: float, *, provisional: bool = False) -> bool:
        """Replace the journal with the results. If they cannot be written, it stays.

        A `provisional` run gives way to an earlier one, and then the answer is False.
        """
        order = {group.id: place for place, group in enumerate(self.run.plan.groups)}
        self.run.cases.sort(key=lambda case: (order[case.group], case.id))
        self.run.complete = all(group.finished for group in self.run.plan.groups)
        self.run.duration_s = round(duration_s, 3)
        with contextlib.suppress(OSError):
            self._journal.close()
        if provisional and stored_in(self.folder / EARLIER):
            _remove_run(self.folder)
            _move_run(self.folder / EARLIER, self.folder)
            _remove_run(self.folder / EARLIER)
            return False
        _remove_run(self.folder / EARLIER)
        write_results(self.run, self.folder)
        (self.folder / JOURNAL).unlink(missing_ok=True)
        return True
