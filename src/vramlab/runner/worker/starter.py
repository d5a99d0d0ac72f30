"""`python -m vramlab.runner.worker.starter RUNNER_PID`: imports pytest once, for many groups.

Its standard input is a connection to the runner. For each launch that arrives there, a fork becomes
the worker, and the answers are that fork's process id and then its exit status.
"""

import atexit
import ctypes
import gc
import importlib
import itertools
import os
import sys
from multiprocessing.connection import Connection

from vramlab.runner.worker.assignment import Launch
from vramlab.runner.worker.lifetime import die_with_parent
from vramlab.virtual.control import Control


def import_for_many_groups() -> None:
    """What only some cases need, and so a run of one group does without."""
    from vramlab.targets.registry import builtins

    builtins()
    importlib.import_module("vramlab.harness.generated")


def serve(runner: Connection) -> Launch:
    """Returns only in a fork."""
    for number in itertools.count():
        launch: Launch = runner.recv()
        if number == 1:
            import_for_many_groups()
        gc.freeze()  # or each fork would copy every page
        if not (pid := os.fork()):
            break
        os.setpgid(pid, pid)  # before the runner hears of it, and may want to end it
        runner.send(pid)
        runner.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    return launch


def become_worker(launch: Launch, starter_pid: int) -> None:
    die_with_parent(None)
    if os.getppid() != starter_pid:  # a killed starter stays in /proc until the run ends
        os._exit(1)
    os.setpgid(0, 0)
    os.environ.update(launch.machine_variables)
    Control().forget_machine()  # a sitecustomize may have had the driver read the starter's
    log = os.open(launch.log, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    sys.argv[1:] = launch.arguments


def abandon(modules: set[str]) -> None:
    """Taking these apart at exit would copy their pages, which outlasts most cases.

    Whatever a target imports for itself ends as usual, so a crash in that is still seen.
    """
    for name in modules & sys.modules.keys():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules.pop(name)))


def main() -> None:
    die_with_parent(int(sys.argv[1]))
    starter_pid = os.getpid()
    at_start, imported_here = set(sys.modules), set[str]()
    atexit.register(abandon, imported_here)  # before any other, so that it runs after them
    gc.disable()  # imports leave next to no garbage
    importlib.import_module("vramlab.runner.plugin")
    with Connection(os.dup(0)) as runner, open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
        launch = serve(runner)
    imported_here |= sys.modules.keys() - at_start
    become_worker(launch, starter_pid)
    gc.enable()
    import pytest

    sys.exit(pytest.main())


if __name__ == "__main__":
    main()
