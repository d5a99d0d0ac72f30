"""Ties a worker's life to the runner's, so that a killed runner leaves nothing on a GPU."""

import ctypes
import os
import signal
import sys
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x0101


def die_with_parent(parent_pid: int | None) -> None:
    """Linux, in the child. The kernel does the killing, so a hang that holds the GIL ends too."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if parent_pid is not None and not Path("/proc", str(parent_pid)).exists():
            os._exit(1)


class JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags matter here."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("limit_flags", ctypes.c_uint32),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("active_process_limit", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("classes", ctypes.c_uint32 * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits", ctypes.c_size_t * 4),
    )


class WindowsJob:
    """Windows, in the parent: the job's processes end when its handle closes, for any reason."""

    def __init__(self, kernel32: Any, pid: int) -> None:
        self._kernel32 = kernel32
        kernel32.CreateJobObjectW.restype = kernel32.OpenProcess.restype = ctypes.c_void_p
        self._job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
        limits = JobLimits(limit_flags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        kernel32.SetInformationJobObject(
            self._job,
            _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION,
            ctypes.byref(limits),
            ctypes.sizeof(limits),
        )
        process = ctypes.c_void_p(kernel32.OpenProcess(_PROCESS_SET_QUOTA_AND_TERMINATE, 0, pid))
        kernel32.AssignProcessToJobObject(self._job, process)
        kernel32.CloseHandle(process)

    def close(self) -> None:
        self._kernel32.CloseHandle(self._job)
