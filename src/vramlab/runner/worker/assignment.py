"""What the runner tells a worker process, and how the worker answers.

The answer is a file of JSON lines per lane. A file outlives a crash, needs no reader to keep
up with it, and works the same on Windows.
"""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vramlab.runner.cases import Group

EXIT_CANNOT_RECORD = 74  # EX_IOERR
# pytest's statuses that say only how the cases went, which the events have said already.
ORDINARY_ENDINGS = (0, 1, 2, 5)
Event = dict[str, Any]


@dataclass
class Worker:
    """The `worker` fixture: what a test may know about the process that runs it."""

    seed: int = 0
    depth: str = "quick"
    duration_s: float = 60.0
    virtual: bool = True
    exact: bool = True
    """The ledger, race detection and injected failures may be used."""
    allow_shared: bool = False
    exclusive: bool | None = True
    """No display and no other process is on a leased card. None if SMI cannot tell."""
    retired: bool = False
    damaged_card: bool = False
    """A case has left much of a card in use, which only the end of this process gives back."""

    def retire(self) -> None:
        """Run no further case in this process, because its driver is spoiled."""
        self.retired = True


@dataclass(frozen=True)
class Assignment:
    groups: tuple[Group, ...]
    worker: Worker
    time_limit_s: float
    start_up_limit_s: float
    test_globs: list[str] = field(default_factory=list)
    list_only: bool = False
    names_every_test: bool = True
    """Even those for other kinds of target, which one group of a run has to do."""
    # This process takes a group's sorted cases from `shard_starts[id]` on, in steps of the count.
    shard_count: int = 1
    shard_starts: dict[str, int] = field(default_factory=dict)
    # None until the runner knows the cases: then the worker runs all that can share a process.
    case_ids: list[str] | None = None
    parent_pid: int | None = None
    lanes: int = 1
    """How many forks run cases side by side."""


@dataclass(frozen=True)
class Launch:
    """What a starter needs to make a worker."""

    arguments: list[str]
    machine_variables: dict[str, str]
    log: Path


class EventWriter:
    def __init__(self, folder: Path, lane: int) -> None:
        self._file = (folder / f"{lane}.events").open("ab")
        self.crash_dump_file = (folder / f"{lane}.dump").open("ab", buffering=0)

    def write(self, event: str, **fields: Any) -> None:
        line = json.dumps(
            {"event": event, **fields}, ensure_ascii=False, skipkeys=True, default=repr
        )
        try:
            self._file.write(line.encode(errors="replace") + b"\n")
            self._file.flush()
        except OSError:
            # A full disk is not the target's doing, so it must not look like a failed case.
            os._exit(EXIT_CANNOT_RECORD)


class EventReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[Path, int] = {}

    def new_events(self) -> list[tuple[str, Event]]:
        """The whole lines written since the last call, each with the name of its lane.

        Lane 0 comes first, since it has listed the cases before any other lane's file exists.
        """
        events = []
        for path in sorted(self._folder.glob("*.events")):
            with path.open("rb") as file:
                start = file.seek(self._offsets.get(path, 0))
                whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._offsets[path] = start + len(whole_lines) + len(newline)
            events += [(path.stem, json.loads(line)) for line in whole_lines.splitlines()]
        return events

    def crash_dump(self, lane: str) -> str:
        """What faulthandler wrote as that lane died."""
        return (self._folder / f"{lane}.dump").read_text(encoding="utf-8", errors="replace")
