"""One pytest process, seen from the runner: how it is started, followed and judged dead."""

import os
import pickle
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from vramlab.errors import UsageError
from vramlab.results.model import Card
from vramlab.runner.execute.leases import StoppedError
from vramlab.runner.execute.processes import describe_status, process_tree
from vramlab.runner.execute.starters import ForkedWorker
from vramlab.runner.plan.discovery import exclusive, target_environment
from vramlab.runner.plan.inherited import distorting
from vramlab.runner.plan.planning import Placement, has_company
from vramlab.runner.worker.assignment import (
    EXIT_CANNOT_RECORD,
    Assignment,
    Event,
    EventReader,
    Worker,
)

# -P: a file in the user's folder must not stand in for one of Python's modules.
_PYTEST = (sys.executable, "-P", "-m", "pytest")
_POLL_S = 0.05
# A worker ends itself at its time limit. The runner steps in if even that does not happen.
_GRACE_S = 10.0
_LOG_TAIL_BYTES = 4_000
_PYTEST_USAGE_ERROR = 4
_PYTEST_NO_TESTS = 5

Process = subprocess.Popen[bytes] | ForkedWorker
Start = Callable[[Sequence[str], IO[bytes]], AbstractContextManager[Process]]
"""Runs pytest with these arguments, and its output in this log."""


@dataclass(frozen=True)
class Death:
    """`stage` is the last thing that the process said that it was doing."""

    stage: Event
    message: str
    traceback: str
    duration_s: float


def pytest_environment(base: Mapping[str, str]) -> dict[str, str]:
    """`base` without what distorts, the settings of any pytest around us, or plugin autoloading."""
    ignored = {*distorting(base), *(name for name in base if name.startswith("PYTEST_"))}
    environment = {name: value for name, value in base.items() if name not in ignored}
    return environment | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "PYTHONUNBUFFERED": "1",
    }


def placement_environment(placement: Placement) -> dict[str, str]:
    cell, base = placement.group.environment, pytest_environment(os.environ)
    where = {
        "devices": cell.devices,
        "platform": cell.platform,
        "hip_runtime": placement.hip_runtime,
    }
    return target_environment(placement.spec, base, placement.machine, **where)


def placed_worker(worker: Worker, placement: Placement, cards: Sequence[Card]) -> Worker:
    """`worker`, told what it may do on the placement's machine, or on the `cards` that it got."""
    machine, devices = placement.machine, placement.group.environment.devices
    is_alone = not has_company(machine, devices) if machine else exclusive(cards)
    return replace(worker, virtual=placement.virtual, exact=bool(machine), exclusive=is_alone)


def pytest_arguments(suite: Path) -> list[str]:
    settings = Path(__file__).with_name("worker.ini")
    # From the parent, test modules are named suite.*, and cannot shadow a user's own.
    roots = (f"--rootdir={suite.parent}", f"--confcutdir={suite}")
    return ["-c", str(settings), *roots]


def pytest_command(suite: Path) -> list[str]:
    return [*_PYTEST, *pytest_arguments(suite)]


def fresh_pytest(
    environment: Mapping[str, str], arguments: Sequence[str], log: IO[bytes]
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    return process_tree([*_PYTEST, *arguments], environment, log)


def check_pytest_arguments(arguments: Sequence[str]) -> None:
    """Refuse a bad -k, a bad option, or one that runs no test, before it costs earlier results."""
    with tempfile.TemporaryDirectory(prefix="vramlab-") as empty:
        child = subprocess.run(
            [*pytest_command(Path(empty)), "-pvramlab.runner.worker.rehearsal", empty, *arguments],
            env=pytest_environment(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if child.returncode == _PYTEST_USAGE_ERROR:
        problems = re.findall(r"error: (?!usage)(.*)", child.stderr, re.IGNORECASE)
        raise UsageError(f"pytest: {problems[-1] if problems else child.stderr.strip()}")
    if child.returncode in (0, _PYTEST_NO_TESTS):
        raise UsageError(f"pytest runs no test with {shlex.join(arguments)}")


class WorkerProcess:
    """Runs one assignment, passing its events on as they arrive."""

    def __init__(self, log: Path, stop: threading.Event, on_event: Callable[[Event], None]) -> None:
        self._log = log
        self._stop = stop
        self._on_event = on_event
        # By lane: its last stage and when that began.
        self._stages: dict[str, tuple[Event, float]] = {}
        self._is_dismissed = False

    def dismiss(self) -> None:
        """Nothing more is wanted of the process, and how it ends is held against nobody."""
        self._is_dismissed = True

    def run(self, assignment: Assignment, arguments: Sequence[str], start: Start) -> list[Death]:
        with (
            tempfile.TemporaryDirectory(prefix="vramlab-", ignore_cleanup_errors=True) as folder,
            self._log.open("ab", buffering=0) as log,
        ):
            assignment_file, events = Path(folder, "assignment"), EventReader(Path(folder))
            assignment_file.write_bytes(pickle.dumps(assignment))
            # A worker announces its own start-up before it touches the target.
            launch = {"stage": "launch", "limit_s": assignment.start_up_limit_s}
            started_s, log_start = time.monotonic(), log.tell()
            with start([*arguments, f"--vramlab-assignment={assignment_file}"], log) as process:
                status = self._follow(process, events, assignment.start_up_limit_s)
            self._read(events)
            if self._stop.is_set():
                raise StoppedError
            if self._is_dismissed:
                return []
            if status == EXIT_CANNOT_RECORD:
                raise OSError(f"a worker could not write to {folder}; is that disk full?")
            last_words = self._log_since(log_start)
            # If the disk is what killed the worker, this raises before a case takes the blame.
            log.write(b"\n# the process has ended\n")
            stages = self._stages or {"": (launch, started_s)}
            return [
                _death(stage, since_s, status, events.crash_dump(name) if name else "", last_words)
                for name, (stage, since_s) in stages.items()
                if stage["stage"] != "shut-down" or status not in (0, stage.get("status", 0))
            ]

    def _follow(self, process: Process, events: EventReader, start_up_limit_s: float) -> int | None:
        """The exit status, or None if the process has to be killed."""
        heard_s = time.monotonic()
        while not (self._stop.is_set() or self._is_dismissed):
            try:
                return process.wait(_POLL_S)
            except subprocess.TimeoutExpired:
                if self._read(events):
                    heard_s = time.monotonic()
            limits_s = [stage["limit_s"] for stage, _ in self._stages.values()]
            if time.monotonic() - heard_s > max(limits_s, default=start_up_limit_s) + _GRACE_S:
                break
        return None

    def _read(self, events: EventReader) -> bool:
        new_events = events.new_events()
        for lane, event in new_events:
            if self._is_dismissed:
                break
            stage, _ = self._stages.get(lane, ({}, 0))
            if event["event"] == "stage":
                # pytest.exit() and KeyboardInterrupt end a process tidily, in the middle of a case.
                if stage.get("stage") != "case":
                    self._stages[lane] = event, time.monotonic()
            elif event["event"] == "set-up":
                stage["set_up"] = True
            else:
                if event["event"] == "result":
                    stage["stage"] = "idle"
                self._on_event(event)
        return bool(new_events)

    def _log_since(self, start: int) -> str:
        with self._log.open("rb") as log:
            log.seek(max(start, self._log.stat().st_size - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace").strip()


def _death(stage: Event, since_s: float, status: int | None, dump: str, log: str) -> Death:
    if status is None or dump.startswith("Timeout"):
        awaited = "exit" if stage["stage"] == "shut-down" else "result"
        message = f"hung: no {awaited} within the limit of {stage['limit_s']:g} s"
    elif fatal := re.match(r"(?:Fatal Python error|Windows fatal exception): (.*)", dump):
        message = f"crashed: {fatal[1]}"
    else:
        message = f"crashed: the process ended with {describe_status(status)}"
        if stage["stage"] in ("launch", "start-up") and log:
            last_line = log.splitlines()[-1].removeprefix("INTERNALERROR>").strip()
            message = f"could not start: {last_line}"
    if stage["stage"] == "shut-down" and message.startswith("crashed"):
        message += ", as it exited"
    traceback = "\n".join(filter(None, (dump.strip(), f"--- end of the log\n{log}")))
    return Death(stage, message, traceback, round(time.monotonic() - since_s, 3))
