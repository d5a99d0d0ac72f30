"""The runner's part, for plain `pytest suite/`: one environment, chosen by pytest's options."""

import dataclasses
import os
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from vramlab.errors import CannotRunError, UsageError
from vramlab.results.model import Gpus
from vramlab.results.text import counted
from vramlab.runner.cell import Cell, Group
from vramlab.runner.execute.leases import CardLeases
from vramlab.runner.plan import discovery
from vramlab.runner.plan.axes import parse_duration, parse_value
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.runner.plan.matrix import Matrix, machine_source, target_name
from vramlab.runner.plan.planning import has_company, refusal
from vramlab.runner.worker.assignment import Assignment, Worker
from vramlab.runner.worker.collection import CASE, Collector
from vramlab.runner.worker.reporting import failure_message
from vramlab.targets import registry
from vramlab.virtual import DEFAULT_MACHINES, launch, pytorch
from vramlab.virtual.machines import Machine, load_machine

_DID_NOT_PASS = pytest.StashKey[bool]()


def configure(config: pytest.Config, suite: Path, *, runs_cases: bool) -> Collector:
    session = Standalone(config)
    if runs_cases:
        session.enter_environment()
    collector = Collector(session.assignment(), suite)
    config.pluginmanager.register(collector)
    config.pluginmanager.register(session)
    return collector


class Standalone:
    def __init__(self, config: pytest.Config) -> None:
        self._option = option = config.option
        self._specs = [
            registry.resolve(target_name(name)) for name in option.target or Matrix().targets
        ]
        for spec in self._specs:
            if reason := spec.missing():
                raise CannotRunError(reason)
        vendor = option.vendor and str(parse_value("vendor", option.vendor))
        self._found = self._find_gpus(config, vendor)
        self._machine = None if self._found else self._choose_machine(vendor)
        self._cell = self._choose_cell()
        self._cards = {}
        if self._found:
            cards = discovery.candidates(self._found, self._cell.devices)
            self._cards = dict(list(cards.items())[: self._cell.devices])
        self._virtual = self._found is None or self._found.virtual
        self._leases = CardLeases(threading.Event(), on_wait=lambda: None)
        self._known_failures = KnownFailures([], {})
        if not option.no_known_failures:
            versions = {spec.name: spec.version() for spec in self._specs}
            self._known_failures = KnownFailures.load(map(Path, option.known_failures), versions)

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
        option, found, machine = self._option, self._found, self._machine
        vendor = next(source.vendor for source in (found, machine) if source)
        platform = option.platform or (found.platform if found else "linux")
        platform = str(parse_value("platform", platform))
        most = len(discovery.testable_cards(found)) if found else 2
        devices = 1 if (vendor, platform) == ("rocm", "wsl") else min(most, 2)
        if option.devices is not None:
            devices = int(parse_value("devices", str(option.devices)))
        cell = Cell(vendor, machine.name if machine else None, devices, platform)
        for spec in self._specs:
            lack = spec.cannot_run(vendor, virtual=found is None or found.virtual)
            if refused := refusal(cell, found, lack):
                raise CannotRunError(f"{spec.name}: {refused[1]}")
        return cell

    def enter_environment(self) -> None:
        cell = self._cell
        for spec in self._specs:
            os.environ.update(spec.environment)
        if self._machine:
            for mask in os.environ.keys() - discovery.without_masks(os.environ):
                del os.environ[mask]
            launch.activate(self._machine, devices=cell.devices, platform=cell.platform)
        else:
            os.environ.update(discovery.visibility(cell.vendor, list(self._cards)))
        if self._virtual and any(spec.uses_torch for spec in self._specs):
            pytorch.activate()

    def assignment(self) -> Assignment:
        option, defaults = self._option, Matrix()
        try:
            duration_s = parse_duration(option.duration)
        except ValueError as error:
            raise UsageError(f"--duration: {error}") from None
        exclusive = discovery.exclusive(list(self._cards.values()))
        if self._machine:
            exclusive = not has_company(self._machine, self._cell.devices)
        worker = Worker(
            seed=option.seed,
            depth=option.depth,
            duration_s=duration_s,
            virtual=self._virtual,
            exact=self._found is None,
            allow_shared=option.allow_shared,
            exclusive=exclusive,
        )
        variants = (
            dataclasses.replace(self._cell, current_device=current, pinned=pinned, async_copies=on)
            for current in ("owner", "other")
            for pinned in (True, False)
            for on in (True, False)
        )
        cells = tuple(cell for cell in variants if cell.exists)
        groups = tuple(Group(spec.name, cells, spec.kind, spec.offers) for spec in self._specs)
        return Assignment(groups, worker, defaults.time_limit, defaults.start_up_limit)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist's workers must agree on the GPUs, and must not count each other as neighbours."""
        node.workerinput["vramlab_gpus"] = self._found and self._found.model_dump_json()

    def _description(self) -> str:
        cell = self._cell
        cards = ", ".join(card.name for card in self._cards.values()) or cell.machine
        gpus = counted(cell.devices, f"{'virtual' if self._virtual else 'real'} {cell.vendor} GPU")
        targets = ", ".join(spec.name for spec in self._specs)
        return f"vramlab: {targets} on {gpus} ({cards}; {cell.platform}), seed {self._option.seed}"

    def pytest_report_header(self) -> str:
        return self._description()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if terminalreporter.verbosity < 0:
            terminalreporter.write_line(self._description())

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
        expected = self._known_failures.expected(
            case.group.target, case.test, case.cell.axes(), virtual=self._virtual
        )
        certain = [entry for entry in expected if not entry.seed_dependent]
        if call.excinfo:
            message = failure_message(call.excinfo.value)
            if entry := next((entry for entry in expected if entry.explains(message)), None):
                report.outcome, report.wasxfail = "skipped", entry.reason
        elif certain and call.when == "teardown" and _DID_NOT_PASS not in item.stash:
            report.outcome = "failed"
            report.longrepr = f"passed although it is a known failure: {certain[0].reason}"
        return report
