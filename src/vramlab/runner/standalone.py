"""The runner's part, for plain `pytest suite/`: one environment, chosen by pytest's options."""

import itertools
import os
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from vramlab.axes import AXES, PROCESS_AXES, TEST_AXES, Cell
from vramlab.errors import CannotRunError, UsageError
from vramlab.outcomes import NotRun
from vramlab.results.model import Gpus
from vramlab.results.text import counted
from vramlab.runner.execute.leases import CardLeases
from vramlab.runner.execute.worker_process import placed_worker
from vramlab.runner.plan import discovery, limits
from vramlab.runner.plan.durations import option_seconds
from vramlab.runner.plan.inherited import distorting, ignored_note
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.runner.plan.matrix import Matrix, machine_source
from vramlab.runner.plan.planning import Placement
from vramlab.runner.plan.settings import parse_value
from vramlab.runner.worker.assignment import Assignment, Worker
from vramlab.runner.worker.collection import CASE
from vramlab.runner.worker.reporting import failure_message, own_traceback
from vramlab.targets import registry
from vramlab.targets.dependencies import missing_dependency
from vramlab.targets.spec import factory_error
from vramlab.virtual import DEFAULT_MACHINES, launch, pytorch
from vramlab.virtual.machines import Machine, load_machine

_DID_NOT_PASS = pytest.StashKey[bool]()
_LACK = "not run: a dependency is missing: "
_UNCONFIRMED = (
    "SMI cannot rule out another process on the card, so this may be its doing. "
    "`vramlab run` counts such a failure only if fresh processes repeat it."
)


class Standalone:
    def __init__(self, config: pytest.Config) -> None:
        self._option = option = config.option
        self._specs = [registry.resolve(name) for name in option.target or Matrix().targets]
        for spec in self._specs:
            if reason := spec.missing():
                raise CannotRunError(reason)
        vendor = option.vendor and str(parse_value("vendor", option.vendor))
        self._found = found = self._find_gpus(config, vendor)
        self._machine = None if found else self._choose_machine(vendor)
        self._cell = self._choose_cell()
        cells = _variants(self._cell)
        self._placements = [Placement(s, cells, self._machine, found=found) for s in self._specs]
        for placement in self._placements:
            if placement.refusal:
                raise CannotRunError(f"{placement.spec.name}: {placement.refusal[1]}")
        self._virtual = self._placements[0].virtual
        active = launch.active()
        self._real_hip = discovery.stored(active.hip_runtime) if active else None
        cards = discovery.candidates(found, self._cell.devices) if found else {}
        self._cards = dict(list(cards.items())[: self._cell.devices])
        self._leases = CardLeases(threading.Event(), on_wait=lambda: None)
        files = map(Path, option.known_failures)
        versions = {spec.name: spec.version() for spec in self._specs}
        self._known_failures = KnownFailures.load(files, versions, strict=option.no_known_failures)
        self._ignored = ignored_note(os.environ)
        self._unmade: set[str] = set()
        self._lacks: set[str] = set()

    def _find_gpus(self, config: pytest.Config, vendor: str | None) -> Gpus | None:
        if hasattr(config, "workerinput"):
            told = config.workerinput["vramlab_gpus"]
            return Gpus.model_validate_json(told) if told else None
        option = self._option
        if option.virtual or option.machine or (option.platform and not option.hardware):
            if option.hardware:
                raise UsageError("--hardware cannot be combined with --virtual or --machine")
            return None
        answers = discovery.discover_each([vendor] if vendor else DEFAULT_MACHINES).values()
        found = next((gpus for gpus in answers if gpus.cards), None)
        if option.hardware and not found:
            raise CannotRunError(f"no GPU: {'; '.join(str(gpus.unavailable) for gpus in answers)}")
        return found

    def _choose_machine(self, vendor: str | None) -> Machine:
        if reason := launch.why_unavailable():
            raise CannotRunError(reason)
        name = self._option.machine or DEFAULT_MACHINES[vendor or "cuda"]
        machine = load_machine(machine_source(name))
        if vendor and vendor != machine.vendor:
            raise UsageError(f"{machine.name} is a {machine.vendor} machine, not {vendor}")
        return machine

    def _choose_cell(self) -> Cell:
        found, machine = self._found, self._machine
        words = {axis: getattr(self._option, axis) for axis in PROCESS_AXES}
        axes: dict[str, Any] = {"platform": found.platform if found else "linux"}
        axes |= {
            a: parse_value(a, str(word)) for a, word in words.items() if word not in (None, "")
        }
        axes["vendor"] = next(source.vendor for source in (found, machine) if source)
        axes["machine"] = machine.name if machine else None
        most = len(found.testable_cards) if found else 2
        is_rocm_under_wsl = (axes["vendor"], axes["platform"]) == ("rocm", "wsl")
        axes.setdefault("devices", 1 if is_rocm_under_wsl else min(most, 2))
        return Cell.from_axes(axes)

    def enter_environment(self) -> None:
        cell = self._cell
        for name in distorting(os.environ):
            del os.environ[name]
        for spec in self._specs:
            os.environ.update(spec.environment)
        with_torch = self._virtual and any(spec.uses_torch for spec in self._specs)
        if self._machine:
            for mask in os.environ.keys() - launch.without_masks(os.environ):
                del os.environ[mask]
            pytorch.start_gpus(self._machine, cell.devices, cell.platform, with_torch=with_torch)
        else:
            os.environ.update(discovery.visibility(cell.vendor, list(self._cards)))
            sharers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
            share_bytes = limits.pin_budget_bytes() // sharers
            os.environ.update(limits.on_hardware(self._option.risk_windows_crash, share_bytes))
            if with_torch:
                pytorch.activate()

    def assignment(self) -> Assignment:
        option, defaults = self._option, Matrix()
        duration_s = option_seconds("--duration", option.duration)
        worker = Worker(option.seed, option.depth, duration_s, allow_shared=option.allow_shared)
        worker = placed_worker(worker, self._placements[0], list(self._cards.values()))
        groups = tuple(placement.group for placement in self._placements)
        return Assignment(groups, worker, defaults.time_limit, defaults.start_up_limit)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist's workers must agree on the GPUs, and must not count each other as neighbours."""
        node.workerinput["vramlab_gpus"] = self._found and self._found.model_dump_json()

    def pytest_report_header(self) -> str:
        cell = self._cell
        cards = ", ".join(card.name for card in self._cards.values()) or cell.machine
        gpus = counted(cell.devices, f"{'virtual' if self._virtual else 'real'} {cell.vendor} GPU")
        targets = ", ".join(spec.name for spec in self._specs)
        gpus += f" ({cards}; {cell.platform})"
        gpus += f", under {self._real_hip}" if self._real_hip else ""
        return f"vramlab: {targets} on {gpus}, seed {self._option.seed}"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if terminalreporter.verbosity < 0:
            terminalreporter.write_line(self.pytest_report_header())
        for note in (*self._ignored, *sorted(self._lacks)):
            terminalreporter.write_line(f"vramlab: {note}")

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if CASE in item.stash and item.stash[CASE].group.target in self._unmade:
            raise NotRun("the target could not be made")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Read from the reports, because those are all that xdist's controller gets."""
        if isinstance(report.longrepr, tuple) and report.longrepr[2].startswith(_LACK):
            self._lacks.add(report.longrepr[2])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._lacks and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = CannotRunError.exit_status

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if CASE not in item.stash or not self._cards:
            return (yield)
        with self._leases.lease(self._cards, len(self._cards)):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Known failures become pytest's expected failures, and an unexpected pass fails."""
        report = yield
        case = item.stash.get(CASE, None)
        if not report.passed:
            item.stash[_DID_NOT_PASS] = True
        if case is None or report.skipped:
            return report
        if call.excinfo and self._is_no_verdict(report, item, call.excinfo.value):
            return report
        if report.failed and case.details.pop("unconfirmed", False):
            report.sections.append(("unconfirmed", _UNCONFIRMED))
        passed = call.when == "teardown" and _DID_NOT_PASS not in item.stash
        if not (call.excinfo or passed):
            return report
        failure = failure_message(call.excinfo.value) if call.excinfo else None
        used = self._found and self._found.model_copy(update={"cards": [*self._cards.values()]})
        entry = self._known_failures.judge(
            case.group.target,
            case.test,
            case.cell,
            virtual=self._virtual,
            failure=failure,
            found=used,
            real_hip=self._real_hip,
        )
        if entry and call.excinfo:
            report.outcome, report.wasxfail = "skipped", entry.reason
        elif entry:
            report.outcome = "failed"
            report.longrepr = f"passed although it is a known failure: {entry.reason}"
        return report

    def _is_no_verdict(
        self, report: pytest.TestReport, item: pytest.Item, error: BaseException
    ) -> bool:
        """Rewrites the report of a case that lacked a package, or never had a target."""
        target, cause = item.stash[CASE].group.target, factory_error(error)
        if cause:
            self._unmade.add(target)
            report.longrepr = f"{target} could not be made:\n{own_traceback(cause)}"
        if lack := missing_dependency(error):
            report.outcome = "skipped"
            report.longrepr = (
                str(item.path),
                (item.location[1] or 0) + 1,
                f"{_LACK}{target} {lack}",
            )
        return bool(cause or lack)


def _variants(environment: Cell) -> tuple[Cell, ...]:
    cells = (
        Cell.from_axes(environment.axes() | dict(zip(TEST_AXES, values, strict=True)))
        for values in itertools.product(*(AXES[axis].values for axis in TEST_AXES))
    )
    return tuple(cell for cell in cells if cell.exists)
