"""Runs the cases in forks of the process that collected them, which never starts the driver.

A fork serves until a case retires it. The next is as fresh as a new process, and needs neither
pytest's start nor a collection. If a fork dies, its parent dies in the same way, so that from
outside they are one process. With cores to spare, several lanes of such forks run side by side.
"""

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import pytest

from vramlab import gpu
from vramlab.runner.worker.assignment import Assignment, Worker
from vramlab.runner.worker.lifetime import die_with_parent
from vramlab.runner.worker.reporting import Reporter, end_after_this_case

_T = TypeVar("_T")


def can_fork() -> bool:
    """No driver works in a fork of the process that started it, as a caller of pytest may have."""
    return sys.platform == "linux" and not gpu.is_started()


def ask_a_fork(question: Callable[[], _T]) -> _T:
    """The answer of a call that may start the driver. What it raises, it raises in the fork."""
    fork = _Fork()
    if fork.is_child:
        fork.tell(question())
        os._exit(0)
    answers: list[_T] = list(fork.messages())
    if not answers:
        fork.end_alike()
    return answers[0]


class Forks:
    """A pytest plugin. With no `reporter`, the parent speaks for all of its forks."""

    def __init__(self, assignment: Assignment, reporter: Reporter | None) -> None:
        self._worker, self._lanes = assignment.worker, assignment.lanes
        self._reporter = reporter

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        option = session.config.option
        is_broken = session.testsfailed and not option.continue_on_collection_errors
        if option.collectonly or option.usepdb or is_broken or not (session.items and can_fork()):
            return None
        pending = list(session.items)
        gc.freeze()  # or each fork would copy every page, and collect all that it inherits
        # Each lane would count towards --maxfail by itself.
        lanes = 1 if (option.maxfail or 0) > 1 else min(self._lanes, len(pending))
        if self._reporter and lanes > 1:
            pending = pending[_enter_a_lane(lanes, self._reporter) :: lanes]
        while pending:
            fork = _Fork()
            if fork.is_child:
                session.items = pending
                _Child(fork, session, self._worker, relays_reports=not self._reporter)
                return None  # pytest's own loop runs the cases, and ends the fork
            messages = dict(self._follow(fork, pending))
            if messages.get("status") != fork.status:
                fork.end_alike()
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if not (pending and messages["retired"]):
                break
        if self._reporter:
            fork.end_alike()  # it has said all that there is to say
        if pending:
            raise session.Interrupted("the cases' process was stopped")
        return True

    def _follow(self, fork: "_Fork", pending: list[pytest.Item]) -> Iterator[tuple[str, Any]]:
        for kind, content in fork.messages():
            if kind == "report":
                _relay(pending[0], content)
            elif kind == "finished":
                del pending[0]
            else:
                yield kind, content


def _enter_a_lane(count: int, reporter: Reporter) -> int:
    """Returns in each of `count` forks, with its number. The caller ends as the worst did."""
    lanes = []
    for number in range(count):
        lanes.append(lane := _Fork())
        if lane.is_child:
            if number:
                reporter.begin_lane(number)
            return number
    for lane in lanes:
        list(lane.messages())
    worst: _Fork = max(lanes, key=lambda lane: abs(lane.status))
    return worst.end_alike()


def _relay(item: pytest.Item, data: dict[str, Any]) -> None:
    hook, place = item.ihook, {"nodeid": item.nodeid, "location": item.location}
    report = hook.pytest_report_from_serializable(config=item.config, data=data)
    if report.when == "setup":
        hook.pytest_runtest_logstart(**place)
    hook.pytest_runtest_logreport(report=report)
    if report.when == "teardown":
        hook.pytest_runtest_logfinish(**place)


class _Child:
    """The plugin by which a fork tells its parent how far it has come."""

    def __init__(
        self, fork: "_Fork", session: pytest.Session, worker: Worker, relays_reports: bool
    ) -> None:
        self._fork, self._session, self._worker = fork, session, worker
        self._relays_reports = relays_reports
        plugins = session.config.pluginmanager
        plugins.register(self)
        if relays_reports:
            atexit._clear()  # those of a program that called pytest.main are the parent's to run
        if relays_reports and (terminal := plugins.unregister(name="terminalreporter")):
            mute = type(terminal)(session.config, tempfile.TemporaryFile("w"))  # noqa: SIM115
            plugins.register(mute, "terminalreporter")
            mute.pytest_sessionstart(session)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._relays_reports:
            config = self._session.config
            data = config.hook.pytest_report_to_serializable(config=config, report=report)
            self._fork.tell(("report", data))

    def pytest_runtest_logfinish(self) -> None:
        self._fork.tell(("finished", None))
        if self._worker.retired:
            end_after_this_case(self._session)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._fork.tell(("retired", self._worker.retired and not self._session.shouldfail))
        self._fork.tell(("status", status := int(self._session.exitstatus)))
        if self._relays_reports:
            ctypes.pythonapi.Py_Exit(status)  # as Python would, but without returning to a caller


class _Fork:
    def __init__(self) -> None:
        faulthandler.cancel_dump_traceback_later()  # its thread would be missing in the child
        sys.stdout.flush()
        sys.stderr.flush()
        parent_pid, (reading, writing) = os.getpid(), os.pipe()
        self._pid = os.fork()
        self.is_child, self.status = self._pid == 0, 0
        os.close(reading if self.is_child else writing)
        self._pipe = os.fdopen(writing, "wb") if self.is_child else os.fdopen(reading, "rb")
        if self.is_child:
            die_with_parent(parent_pid)
            os.register_at_fork(after_in_child=self._pipe.close)  # a daemon would hold it open

    def tell(self, message: object) -> None:
        pickle.dump(message, self._pipe)
        self._pipe.flush()

    def messages(self) -> Iterator[Any]:
        """All that the child tells, until it has ended."""
        with self._pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(self._pipe)
        self.status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def end_alike(self) -> NoReturn:
        if self.status < 0:
            faulthandler.disable()  # the stack that matters was the child's
            with contextlib.suppress(OSError):  # SIGKILL has no handler
                signal.signal(-self.status, signal.SIG_DFL)
            os.kill(os.getpid(), -self.status)
        os._exit(self.status)
