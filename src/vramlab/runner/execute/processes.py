"""Starting a worker so that it can be ended along with everything that it started."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from vramlab.runner.worker.lifetime import WindowsJob

_CREATE_NEW_PROCESS_GROUP = 0x200
_WINDOWS_STATUSES = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "a fail-fast abort",
}


@contextlib.contextmanager
def process_tree(
    command: Sequence[str],
    environment: Mapping[str, str],
    output: IO[bytes],
    folder: str | None = None,
    source: int = subprocess.DEVNULL,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` out of Ctrl-C's reach. Nothing of it is alive once the block ends."""
    on_windows = sys.platform == "win32"
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=source,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=not on_windows,
        creationflags=_CREATE_NEW_PROCESS_GROUP if on_windows else 0,
    )
    with contextlib.ExitStack() as ending:
        ending.callback(process.wait)
        ending.callback(process.kill)
        if sys.platform == "win32":
            ending.callback(WindowsJob(ctypes.WinDLL("kernel32"), process.pid).close)
        else:
            ending.callback(kill_group, process.pid)
        yield process


def kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def describe_status(status: int) -> str:
    if status in _WINDOWS_STATUSES:
        return _WINDOWS_STATUSES[status]
    with contextlib.suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
