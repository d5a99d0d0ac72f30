"""Inside a worker: tells the runner what is collected, what is running, and how it ended."""

import faulthandler
import re
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from vramlab.errors import UsageError
from vramlab.outcomes import Unsupported, Violation
from vramlab.runner.worker.assignment import ORDINARY_ENDINGS, EventWriter
from vramlab.runner.worker.collection import CASE, Collector, needs_own_process, rule_of
from vramlab.targets.dependencies import missing_dependency
from vramlab.targets.spec import factory_error

MAX_MESSAGE_CHARS = 2_000
MAX_TRACEBACK_CHARS = 20_000
_SEVERITY = ("passed", "unsupported", "not-run", "known-failure", "failed")
_PLUMBING = re.compile(
    r"<frozen |[/\\](importlib|contextlib|_pytest|pluggy"
    r"|vramlab.(runner|harness|targets.spec))[/\\.]"
)


class Reporter:
    def __init__(self, collector: Collector, folder: Path) -> None:
        self._collector = collector
        self._assignment = collector.assignment
        self._folder = folder
        self._result: dict[str, Any] = {}
        self._has_run_body = False
        self._open_files(0)
        self.watch_start_up()

    def _open_files(self, lane: int) -> None:
        self._events = EventWriter(self._folder, lane)
        faulthandler.enable(self._events.crash_dump_file)

    def begin_lane(self, number: int) -> None:
        """In a fork that will run beside others, and so must not write where they do."""
        self._open_files(number)
        self._enter("idle", self._assignment.start_up_limit_s)

    def watch_start_up(self) -> None:
        self._enter("start-up", self._assignment.start_up_limit_s)

    def _enter(self, stage: str, limit_s: float, **fields: Any) -> None:
        """Whatever kills the process from here on is blamed on `stage`."""
        self._events.write("stage", stage=stage, limit_s=limit_s, **fields)
        # faulthandler's watchdog is a C thread, so it fires even while a hang holds the GIL.
        faulthandler.dump_traceback_later(limit_s, exit=True, file=self._events.crash_dump_file)

    def cannot_start(self, error: BaseException) -> None:
        if isinstance(error, UsageError):
            # Bad input that only a worker can discover, such as a mistyped factory.
            self._events.write("refused", message=str(error))
        elif lack := _lack(error):
            self._events.write("cannot-be-made", **lack)
        else:
            traceback = own_traceback(error)
            self._events.write("cannot-start", message=failure_message(error), traceback=traceback)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            path = self._collector.relative(collector.path)
            self._enter("collection", self._assignment.start_up_limit_s, path=path)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            text = report.longreprtext.strip()
            self._events.write(
                "uncollectable",
                path=self._collector.relative(collector.path),
                message=text.splitlines()[-1].removeprefix("E ").strip(),
                traceback=shortened(text, MAX_TRACEBACK_CHARS),
            )
        return report

    # Outermost, so that it sees the items after the collector has chosen this shard's.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        if self._assignment.case_ids is None:
            self._events.write(
                "collected",
                cases=[_description(item) for item in self._collector.shard_items],
                group_case_ids=self._collector.group_case_ids,
                tests=sorted(self._collector.tests),
                kinds=self._collector.kinds,
            )
            items[:] = [item for item in items if not needs_own_process(item)]
        items[:] = [] if self._assignment.list_only else [i for i in items if CASE in i.stash]
        self._enter("idle", self._assignment.start_up_limit_s)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        case = item.stash[CASE]
        self._result, self._has_run_body = {"outcome": "passed"}, False
        self._enter("case", self._collector.time_limit_s(item), id=case.id)
        started_s = time.perf_counter()
        handled = yield
        if self._result["outcome"] == "passed" and not self._has_run_body:
            self._result = {"outcome": "not-run", "message": "pytest did not call the test"}
        details = case.details | self._result.pop("details", {})
        duration_s = round(time.perf_counter() - started_s, 4)
        self._events.write(
            "result", id=case.id, duration_s=duration_s, details=details, **self._result
        )
        if self._assignment.worker.retired:
            end_after_this_case(item.session)
        return handled

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._events.write("set-up")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        result = _result_of(report, error)
        self._has_run_body |= call.when == "call"
        if report.failed and (cause := factory_error(error)):
            # No promise of this test was broken, and every other case would fare the same.
            self.cannot_start(cause)
        if _SEVERITY.index(result["outcome"]) > _SEVERITY.index(self._result["outcome"]):
            self._result = result
        elif report.failed:
            self._result["traceback"] += f"\n\nThen, in {call.when}:\n{result['traceback']}"
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.shouldfail:
            self._events.write("halt", reason=str(session.shouldfail))
        # Then any other status shows that something else ended the process.
        if session.exitstatus in ORDINARY_ENDINGS:
            session.exitstatus = 0
        self._enter("shut-down", self._assignment.start_up_limit_s, status=int(session.exitstatus))


def end_after_this_case(session: pytest.Session) -> None:
    """For `shouldstop`, pytest would write a traceback, which takes longer than most cases."""
    session.items.clear()


def _description(item: pytest.Item) -> dict[str, Any]:
    case = item.stash[CASE]
    return {
        "id": case.id,
        "test": case.test,
        "group": case.group.id,
        "cell": case.cell.axes(),
        "rule": rule_of(item),
        "alone": needs_own_process(item),
    }


def _result_of(report: pytest.TestReport, error: BaseException | None) -> dict[str, Any]:
    if report.passed:
        return {"outcome": "passed"}
    if report.skipped and hasattr(report, "wasxfail"):
        return {"outcome": "known-failure", "message": report.wasxfail}
    if report.skipped:
        outcome = "unsupported" if isinstance(error, Unsupported) else "not-run"
        return {"outcome": outcome, "message": shortened(str(error), MAX_MESSAGE_CHARS)}
    if lack := _lack(error):
        return lack
    sections = [f"--- {title}\n{text}" for title, text in report.sections]
    result: dict[str, Any] = {
        "outcome": "failed",
        "message": failure_message(error) if error else report.longreprtext,
        "traceback": shortened("\n".join([report.longreprtext, *sections]), MAX_TRACEBACK_CHARS),
    }
    if violation := _violation_in(error):
        parts = ("rule", "expected", "observed")
        result["details"] = {part: str(getattr(violation, part)) for part in parts}
    return result


def _lack(error: BaseException | None) -> dict[str, Any] | None:
    if (lack := missing_dependency(error)) is None:
        return None
    message = shortened(lack, MAX_MESSAGE_CHARS)
    return {"outcome": "not-run", "message": message, "details": {"missing_dependency": True}}


def own_traceback(error: BaseException) -> str:
    """Without the frames that led to the target's own code."""

    def own_frames(info: pytest.ExceptionInfo[BaseException]) -> Any:
        own = info.traceback.filter(lambda entry: not _PLUMBING.search(str(entry.path)))
        return own or info.traceback[-1:]

    frames = pytest.ExceptionInfo.from_exception(error).getrepr(style="short", tbfilter=own_frames)
    return shortened(str(frames), MAX_TRACEBACK_CHARS)


def failure_message(error: BaseException) -> str:
    violation = _violation_in(error)
    text = str(violation) if violation else f"{type(error).__name__}: {error}"
    return shortened(text, MAX_MESSAGE_CHARS)


def _violation_in(error: BaseException | None) -> Violation | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_violation_in, error.exceptions)), None)
    return error if isinstance(error, Violation) else None


def shortened(text: str, limit_chars: int) -> str:
    if len(text) <= limit_chars:
        return text
    half = limit_chars // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
