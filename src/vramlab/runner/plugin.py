"""The pytest plugin that gives the suite its targets, cells, markers and fixtures.

The conftest.py at the suite's root loads it with exactly this line:

    pytest_plugins = ["vramlab.runner.plugin"]

That also marks the root, from which test ids are counted. The suite's folders need no __init__.py,
and test files need distinct names to be importable in pytest's default mode from site-packages.

Under `vramlab run` the runner passes an assignment. Under plain pytest the options below choose
one environment, and `vramlab.runner.standalone` does the runner's part.
"""

import atexit
import contextlib
import functools
import importlib
import os
import pickle
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from vramlab.axes import AXES, PROCESS_AXES, Cell
from vramlab.errors import CannotRunError, CommandError
from vramlab.outcomes import NotRun, Unsupported
from vramlab.runner.worker.assignment import Assignment, Worker
from vramlab.runner.worker.collection import CASE, MARKERS, Collector
from vramlab.runner.worker.forks import Forks, ask_a_fork, can_fork
from vramlab.runner.worker.lifetime import die_with_parent
from vramlab.runner.worker.reporting import Reporter
from vramlab.targets.dependencies import missing_dependency

if TYPE_CHECKING:
    from vramlab.targets.spec import TargetSpec

_WORKER = pytest.StashKey[Worker]()
_HAS_FAILED = pytest.StashKey[bool]()
_IS_WRECKED = pytest.StashKey[bool]()
_AXIS_HELP = {
    "vendor": "cuda or rocm; default: whichever has a GPU, or else cuda",
    "machine": "a virtual machine's name or file",
    "devices": "default: 2, or 1 where there is only one",
    "platform": "linux, wsl or windows, for virtual GPUs",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("vramlab").addoption
    add("--target", action="append", default=[], help="default: the two reference targets")
    add("--virtual", action="store_true", help="use virtual GPUs even if there are real ones")
    add("--hardware", action="store_true", help="use the GPUs found, and stop if there are none")
    for axis in PROCESS_AXES:
        meaning = _AXIS_HELP.get(axis, AXES[axis].description)
        add(f"--{axis.replace('_', '-')}", type=int if axis == "devices" else str, help=meaning)
    add("--depth", choices=("quick", "full", "soak"), default="quick")
    add("--duration", default="60s", help="how long each soak test lasts")
    add("--seed", type=int, default=0)
    add("--allow-shared", action="store_true", help="fill cards that others may be using")
    add("--risk-windows-crash", action="store_true", help="overfill cards under WSL")
    add("--known-failures", action="append", default=[], metavar="FILE")
    add("--no-known-failures", action="store_true", help="as vramlab run --strict")
    add("--vramlab-assignment", type=Path, help="set by vramlab run")


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    assignment_file = config.getoption("vramlab_assignment")
    is_xdist_worker = hasattr(config, "workerinput")
    runs_cases = is_xdist_worker or not config.getoption("numprocesses", None)
    reporter = None
    try:
        if assignment_file:
            assignment: Assignment = pickle.loads(assignment_file.read_bytes())
            die_with_parent(assignment.parent_pid)
        else:
            from vramlab.runner.standalone import Standalone

            standalone = Standalone(config)
            if runs_cases:
                standalone.enter_environment()
            assignment = standalone.assignment()
            config.pluginmanager.register(standalone)
        collector = Collector(assignment, _suite_root(config))
        config.pluginmanager.register(collector)
        if runs_cases and assignment_file:
            reporter = Reporter(collector, assignment_file.parent)
            config.pluginmanager.register(reporter)
        forks = can_fork() and runs_cases and not is_xdist_worker
        if forks:
            config.pluginmanager.register(Forks(assignment, reporter), "vramlab-forks")
        if runs_cases and None in collector.kinds.values():
            find = functools.partial(_find_kinds, collector, reporter)
            collector.kinds = ask_a_fork(find) if forks else find()
        if forks and assignment_file and not assignment.list_only:
            _prepare_for_all_forks(collector)
    except Exception as error:
        if reporter:
            reporter.cannot_start(error)
        if isinstance(error, CommandError):
            raise pytest.UsageError(str(error)) from None
        raise
    config.stash[_WORKER] = assignment.worker


def _suite_root(config: pytest.Config) -> Path:
    for plugin in config.pluginmanager.get_plugins():
        if __name__ in getattr(plugin, "pytest_plugins", ()):
            return Path(vars(plugin)["__file__"]).resolve().parent
    return config.rootpath.resolve()


@functools.cache
def _spec(target: str) -> "TargetSpec":
    """Only on demand: a process that merely lists cases needs none, and some are slow to find."""
    from vramlab.targets.registry import resolve

    return resolve(target)


def _prepare_for_all_forks(collector: Collector) -> None:
    with contextlib.suppress(Exception):  # each case will meet the same, and report it
        for target in collector.kinds:
            _spec(target)
        if "model" in collector.kinds.values():
            importlib.import_module("torch._dynamo")  # as optimizers do


def _find_kinds(collector: Collector, reporter: Reporter | None) -> dict[str, Any]:
    """A user's factory shows its kind only once it has been called, which takes GPUs."""
    if reporter:
        reporter.watch_start_up()
    for group in collector.assignment.groups:
        if collector.kinds[group.target] is not None:
            continue
        try:
            collector.kinds[group.target] = _spec(group.target).find_kind(group.cells[0].vendor)
        except (Unsupported, NotRun, NotImplementedError):
            # Each case will get the same answer from the factory, and report it.
            collector.kinds[group.target] = "allocator"
        except Exception as error:
            if lack := missing_dependency(error):
                raise CannotRunError(f"{group.target} {lack}") from error
            raise
    return collector.kinds


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if CASE not in item.stash:
        return
    worker = item.config.stash[_WORKER]
    if worker.retired:
        raise NotRun("an earlier case spoiled this process; vramlab run would start a fresh one")
    if item.get_closest_marker("exact") and not worker.exact:
        raise Unsupported("needs the virtual driver's ledger, race detection or injected failures")
    if worker.exclusive or worker.allow_shared:
        return
    reason = (
        "SMI cannot tell whether a display or another process uses the card"
        if worker.exclusive is None
        else "a display or another process uses the card"
    )
    for marker, risk in (("fills", "fills the card"), ("crash_prone", "may crash the driver")):
        if item.get_closest_marker(marker):
            raise NotRun(f"{reason}, and this test {risk}; pass --allow-shared to run it")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    raised = call.excinfo
    if raised and isinstance(raised.value, Unsupported | NotRun):
        # As a skip, for which pytest spends no time on a traceback.
        outcome = "unsupported" if isinstance(raised.value, Unsupported) else "not run"
        skip = pytest.skip.Exception(f"{outcome}: {raised.value}", _use_item_location=True)
        call.excinfo = pytest.ExceptionInfo.from_exception(skip.with_traceback(raised.tb))
    report = yield
    call.excinfo = raised
    if report.failed and CASE in item.stash and item.get_closest_marker("exact"):
        # A target that mishandled an injected failure may stay broken, and fail later cases too.
        item.config.stash[_WORKER].retire()
    if report.failed:
        item.stash[_HAS_FAILED] = True
    if call.when == "teardown" and _HAS_FAILED in item.stash:
        item.session.stash[_IS_WRECKED] = item.config.stash[_WORKER].damaged_card
    return report


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """A driver that broke a case and the card may abort as it exits too, which is no second bug."""
    if session.stash.get(_IS_WRECKED, False) and session.config.getoption("vramlab_assignment"):
        atexit.register(os._exit, int(session.exitstatus))


@pytest.fixture
def cell(request: pytest.FixtureRequest) -> Cell:
    """This case's value on each axis."""
    found: Cell = request.node.stash[CASE].cell
    return found


@pytest.fixture
def target_spec(request: pytest.FixtureRequest) -> "TargetSpec":
    """The target under test, not yet started."""
    return _spec(request.node.stash[CASE].group.target)


@pytest.fixture
def case_details(request: pytest.FixtureRequest) -> dict[str, Any]:
    """JSON data to store with this case's result."""
    details: dict[str, Any] = request.node.stash[CASE].details
    return details


@pytest.fixture(scope="session")
def worker(pytestconfig: pytest.Config) -> Worker:
    """The seed, the depth, and what this process may do with its GPUs."""
    return pytestconfig.stash[_WORKER]
