"""Keeping sight of every process that a command starts, even one that detaches itself."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from vramlab.errors import CannotRunError

PATIENCE_S = 10.0
"""How long background work gets to end. An orphaned DataLoader worker takes up to 5 s."""

_PR_SET_CHILD_SUBREAPER = 36
# Scripts leave these behind. They can neither use a GPU nor start a process that does.
_INERT_PROGRAMS = ("sleep", "cat", "tee", "tail", "grep", "torch_shm_manager")
# Only children announce their end, and a shell may turn into an inert program unannounced.
_LOOK_AGAIN_S = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def adopt_orphans() -> list[psutil.Process]:
    """Become the parent of each descendant whose own parent ends.

    Gives the children that we were started with, as by a shell's `> >(logger)`.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, none would be sent
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        reason = os.strerror(ctypes.get_errno())
        raise CannotRunError(f"--check cannot follow background processes here: {reason}")
    return psutil.Process().children()


def wait_for_command(command: subprocess.Popen[bytes]) -> int:
    """As `command.wait()`, but reaping orphans, which a script may be waiting to see gone."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    try:
        while command.poll() is None:
            if not _reap_one(spared_pid=command.pid):
                signal.sigwaitinfo({signal.SIGCHLD})
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return command.returncode


def wait_for_background(
    limit_s: float, strangers: list[psutil.Process]
) -> tuple[dict[int, list[str]], int | None]:
    """The command line of each process that is still there after the limit, and may use a GPU.

    A signal to stop cuts the wait short, and then its number is given too.
    """
    stops = {number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    deadline_s, stopped_by = time.monotonic() + limit_s, None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        while True:
            while _reap_one():
                pass
            running = _running_descendants(strangers)
            # A process that forks and ends during the search hides its child from it.
            if not running and not _reap_one():
                return {}, stopped_by
            if running and (stopped_by or time.monotonic() >= deadline_s):
                return running, stopped_by
            received = signal.sigtimedwait({signal.SIGCHLD, *stops}, _LOOK_AGAIN_S)
            if received and received.si_signo in stops:
                stopped_by = received.si_signo
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reap_one(spared_pid: int | None = None) -> bool:
    try:
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return spared_pid is not None  # a signal handler's poll has reaped the command
    if ended and ended.si_pid != spared_pid:
        os.waitpid(ended.si_pid, 0)
    return ended is not None


def _running_descendants(strangers: list[psutil.Process]) -> dict[int, list[str]]:
    running = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if any(each in strangers for each in (process, *process.parents())):
                continue
            facts = process.as_dict(["name", "exe", "cmdline", "status", "num_threads"])
            has_ended = facts["status"] == psutil.STATUS_ZOMBIE and facts["num_threads"] == 1
            if not has_ended and Path(facts["exe"] or "").name not in _INERT_PROGRAMS:
                running[process.pid] = facts["cmdline"] or [facts["name"]]
    return running
