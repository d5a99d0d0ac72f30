"""Asks a virtual machine what a survey asked its cards."""

import os
import tempfile
import time
from pathlib import Path

from vramlab.errors import CannotRunError, UsageError
from vramlab.results.model import BROKEN, SKIPPED, Case, Gpus, Run
from vramlab.survey.bench import Bench
from vramlab.survey.differences import GpusComparison, SurveyComparison, compare_gpus
from vramlab.survey.stages import DRIVER_TESTS, Stage, driver_tests, usable_devices
from vramlab.targets import registry
from vramlab.virtual import launch
from vramlab.virtual.machines import Machine, load_machine, machine_names

_TIME_LIMIT_S = 600
# Virtual cards come to no harm, and no known failure may change what they are seen to do.
_FLAGS = ("--allow-shared", "--risk-windows-crash", "--strict")


def compare_with_virtual(survey: Run, machine: Machine | None = None) -> SurveyComparison:
    """Each vendor's cards against the nearest shipped machine, or its own against `machine`."""
    # The cells of a run on virtual machines name them, and those of GPUs that were found do not.
    cases = [case for case in survey.cases if "machine" not in case.cell]
    vendors = {case.cell.get("vendor") for case in cases if _is_driver_test(case)}
    found = {g.vendor: g for g in survey.environment.gpus if g.cards and g.vendor in vendors}
    if not found:
        raise UsageError("it holds no driver tests of a machine's own GPUs, as a survey does")
    if machine and machine.vendor not in found:
        raise UsageError(f"{machine.name} is a {machine.vendor} machine, and it has no such cards")
    if reason := launch.why_unavailable():
        raise CannotRunError(reason)
    return SurveyComparison(
        [
            _compare(gpus, [c for c in cases if c.cell.get("vendor") == vendor], machine)
            for vendor, gpus in found.items()
            if machine is None or machine.vendor == vendor
        ]
    )


def nearest_machine(gpus: Gpus) -> Machine:
    """The shipped profile of the same card, or else its vendor's that is nearest in memory."""
    card = next(iter(gpus.testable_cards.values()))
    machines = [m for m in map(load_machine, machine_names()) if m.vendor == gpus.vendor]
    if not machines:
        raise UsageError(f"there is no virtual machine of the vendor {gpus.vendor!r}")
    return min(
        machines, key=lambda m: (m.device_name != card.name, abs(m.memory - card.total_bytes))
    )


def _is_driver_test(case: Case) -> bool:
    return case.target == "driver" and case.test.startswith(DRIVER_TESTS)


def _compare(gpus: Gpus, cases: list[Case], machine: Machine | None) -> GpusComparison:
    machine = machine or nearest_machine(gpus)
    drivers = {name for name, spec in registry.builtins().items() if spec.is_driver}
    held: list[Case] = []
    others: list[Case] = []
    for case in cases:
        # A driver's allocator has no code of its own, so its failure too is the driver's answer.
        is_held = _is_driver_test(case) or (case.target in drivers and case.outcome in BROKEN)
        (held if is_held else others).append(case)
    allocators = sorted({case.target for case in held if not _is_driver_test(case)})
    rerun = _rerun(gpus, machine, tuple(allocators))
    return compare_gpus(gpus, held, others, machine.name, rerun)


def _rerun(gpus: Gpus, machine: Machine, allocators: tuple[str, ...]) -> Run:
    """As a rehearsal, so that the tests use the same means as they did in the survey."""
    devices = min(usable_devices(gpus), launch.MAX_DEVICES)
    variables = launch.environment(
        machine, devices=devices, platform=gpus.platform, base=launch.without_masks(os.environ)
    )
    with tempfile.TemporaryDirectory(prefix="vramlab-") as folder:
        variables["VRAMLAB_LEASE_DIR"] = folder  # nothing else can be using these cards
        bench = Bench(Path(folder), time.monotonic() + _TIME_LIMIT_S, variables=variables)
        run = bench.run(driver_tests(gpus), _FLAGS)
        if not run.complete or all(case.outcome in SKIPPED for case in run.cases):
            why = run.cases[-1].message if run.cases else "it has no driver tests"
            raise CannotRunError(f"the virtual {machine.name} did not finish: {why}")
        if allocators:
            more = bench.run(Stage("allocators", gpus, allocators), _FLAGS)
            run.cases += [case for case in more.cases if not _is_driver_test(case)]
    return run
