"""Workers on virtual GPUs, forked from processes that have imported pytest already."""

import contextlib
import os
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, NamedTuple

from vramlab.runner.execute.processes import kill_group, process_tree
from vramlab.runner.worker.assignment import Launch
from vramlab.virtual import launch

# A fork can still change these. The loader or Python may have acted on any other.
_MACHINE_VARIABLES = (launch.CONFIG_VARIABLE, "VRAMLAB_PLATFORM")
_MOST_IDLE = 2  # for each thread: one a vendor


class _Starter(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection


class ForkedWorker:
    """Waited for as a `Popen` is. If its starter dies, so does it, and with the same status."""

    def __init__(self, starter: _Starter) -> None:
        self._starter = starter
        self.pid: int | None = None
        self.status: int | None = None

    def wait(self, timeout_s: float) -> int:
        connection = self._starter.connection
        while self.status is None:
            if not connection.poll(timeout_s):
                raise subprocess.TimeoutExpired("pytest", timeout_s)
            try:
                answer = connection.recv()
            except (EOFError, OSError):
                return self._starter.process.wait()
            if self.pid is None:
                self.pid = answer
            else:
                self.status = answer
        return self.status


class Starters(contextlib.ExitStack):
    """Each serves one thread, since Linux ends it when the thread that started it ends."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: dict[int, dict[object, _Starter]] = defaultdict(dict)

    @contextlib.contextmanager
    def worker(
        self, environment: Mapping[str, str], arguments: Sequence[str], log: IO[bytes]
    ) -> Iterator[ForkedWorker]:
        """Run pytest. Nothing of it is alive once the block ends."""
        machine = {name: environment[name] for name in _MACHINE_VARIABLES}
        idle = self._idle[threading.get_ident()]
        key = frozenset(environment.items() - machine.items())
        starter = idle.pop(key, None) or self._start(environment, log)
        worker = ForkedWorker(starter)
        try:
            with contextlib.suppress(BrokenPipeError):  # `wait` will say how it died
                starter.connection.send(Launch(list(arguments), machine, Path(log.name)))
            yield worker
        finally:
            if worker.pid:
                kill_group(worker.pid)
            if worker.status is None:
                kill_group(starter.process.pid)
            else:
                idle[key] = starter
            for oldest in list(idle)[:-_MOST_IDLE]:
                kill_group(idle.pop(oldest).process.pid)

    def _start(self, environment: Mapping[str, str], log: IO[bytes]) -> _Starter:
        command = [sys.executable, "-P", "-m", "vramlab.runner.worker.starter", str(os.getpid())]
        ours, theirs = Pipe()
        self.enter_context(ours)
        with theirs:
            tree = process_tree(command, environment, log, source=theirs.fileno())
            return _Starter(self.enter_context(tree), ours)
