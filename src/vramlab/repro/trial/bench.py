"""The GPUs of one cell, on which steps are replayed and programs are run."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic

from vramlab.axes import Cell
from vramlab.errors import CannotRunError, UsageError
from vramlab.gpu.loaded import LINUX_NAMES
from vramlab.harness import Conditions
from vramlab.repro import record
from vramlab.repro.record import Step
from vramlab.results.model import Case, Gpus, Run
from vramlab.runner.execute import leases
from vramlab.runner.execute.processes import process_tree
from vramlab.runner.plan import discovery, limits
from vramlab.runner.plan.planning import has_company
from vramlab.targets.spec import TargetSpec
from vramlab.virtual import DEFAULT_MACHINES, launch
from vramlab.virtual.machines import Machine, load_machine

FILLING = "fill the card"
_MOST_OUTPUT_BYTES = 20_000


@dataclass(frozen=True)
class Trial:
    outcome: Literal["passed", "failed", "not-run"]
    place: int = 0
    """Which of the outermost steps failed."""
    rule: str = ""
    expected: str = ""
    observed: str = ""


@dataclass(frozen=True)
class Exit:
    status: int | None
    """None if the program had to be ended."""
    output: str


class Bench:
    """Once it is closed, no process of it is left."""

    def __init__(
        self,
        environment: Mapping[str, str],
        conditions: Conditions,
        library_path: str | None = None,
    ) -> None:
        self.library_path = library_path
        self.environment = dict(environment)
        self.conditions = conditions
        self._server: subprocess.Popen[str] | None = None

    def close(self) -> None:
        if self._server is not None:
            with contextlib.suppress(OSError), self._server:
                self._server.kill()
            self._server = None

    def replay(self, target: str, kind: str, steps: list[Step], step_limit_s: float) -> Trial:
        if self._server is None:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "vramlab.repro.trial.trials", str(os.getpid())],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="ascii",
                errors="replace",
            )
        assert self._server.stdin is not None
        assert self._server.stdout is not None
        request = {"target": target, "kind": kind, "steps": steps, "step_limit_s": step_limit_s}
        request["conditions"] = dataclasses.asdict(self.conditions)
        try:
            print(json.dumps(request), file=self._server.stdin, flush=True)
            return Trial(**json.loads(self._server.stdout.readline()))
        except (OSError, ValueError):
            return Trial("not-run", observed="the process that replays steps has ended")


def run_program(
    command: Sequence[str],
    environment: Mapping[str, str],
    limit_s: float,
    most_bytes: int = _MOST_OUTPUT_BYTES,
    folder: str | None = None,
) -> Exit:
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
    with tempfile.TemporaryFile() as output:
        with process_tree(command, {**environment, **variables}, output, folder) as process:
            try:
                status = process.wait(limit_s)
            except subprocess.TimeoutExpired:
                status = None
        output.seek(max(0, output.seek(0, os.SEEK_END) - most_bytes))
        return Exit(status, output.read().decode(errors="replace"))


def gpus_of(run: Run, case: Case) -> Gpus | None:
    """What the run recorded about the cards that the case had."""
    cell = Cell.from_axes(case.cell)
    for gpus in run.environment.gpus:
        same_place = (gpus.vendor, gpus.gpu_kind) == (cell.vendor, case.gpu_kind)
        if same_place and cell.machine in (None, gpus.machine) and gpus.platform == cell.platform:
            return gpus
    return None


def machine_of(run: Run, case: Case) -> Machine | None:
    """The virtual machine as it was in the run, whatever has become of its file since."""
    gpus = gpus_of(run, case)
    name = case.cell.get("machine") or (gpus and gpus.machine)
    if not case.virtual or name not in run.environment.machines:
        return None
    try:
        machine = Machine.model_validate(run.environment.machines[str(name)])
    except pydantic.ValidationError as error:
        raise UsageError(f"the run's machine {name!r}: {error.errors()[0]['msg']}") from None
    if "machine" not in case.cell and gpus and gpus.cards:  # `vramlab exec --memory`
        return machine.model_copy(update={"memory": gpus.cards[0].total_bytes})
    return machine


def sound_twin(cell: Cell, machine: Machine | None) -> Machine:
    """A virtual machine like the case's, whose driver has no defect switched on."""
    if machine is None:
        return load_machine(DEFAULT_MACHINES[cell.vendor])
    return machine.model_copy(update={"defects": ()})


def virtual_bench(
    machine: Machine,
    cell: Cell,
    spec: TargetSpec,
    *,
    exact: bool = True,
    hip_runtime: launch.HipRuntime | None = None,
) -> Bench:
    if reason := launch.why_unavailable():
        raise CannotRunError(reason)
    where = {"devices": cell.devices, "platform": cell.platform, "hip_runtime": hip_runtime}
    environment = discovery.target_environment(spec, os.environ, machine, **where)
    exclusive = not has_company(machine, cell.devices)
    conditions = Conditions(vendor=cell.vendor, exact=exact, exclusive=exclusive)
    folder = Path(hip_runtime.prefix, "lib") if hip_runtime else launch.library_dir(cell.vendor)
    return Bench(environment, conditions, str(folder / LINUX_NAMES[cell.vendor][0]))


@contextlib.contextmanager
def leased_bench(
    case: Case, spec: TargetSpec, on_wait: Callable[[], None], *, may_overfill: bool
) -> Iterator[Bench]:
    """On the cards that this process sees, which no other vramlab uses meanwhile."""
    cell = Cell.from_axes(case.cell)
    found = discovery.discover(cell.vendor)
    if found.virtual and not case.virtual:
        raise CannotRunError("the failure was seen on hardware, and these GPUs are virtual")
    cards = discovery.candidates(found, cell.devices)
    if len(cards) < cell.devices:
        lack = found.unavailable or f"there are {len(cards)}"
        raise CannotRunError(f"it needs {cell.devices} of the {cell.vendor} GPUs: {lack}")
    with leases.CardLeases(threading.Event(), on_wait).lease(cards, cell.devices) as devices:
        mask = discovery.visibility(cell.vendor, devices)
        exclusive = discovery.exclusive(discovery.discover(cell.vendor, os.environ | mask).cards)
        environment = discovery.target_environment(spec, os.environ | mask, None)
        environment |= limits.on_hardware(may_overfill, limits.pin_budget_bytes())
        conditions = Conditions(vendor=cell.vendor, exact=False, exclusive=exclusive)
        with contextlib.closing(Bench(environment, conditions, found.driver_path)) as bench:
            yield bench


def risk_to_others(kind: str, steps: list[Step]) -> str | None:
    """Why these steps, or fewer of them, need --allow-shared on a card that others may use."""
    if record.may_fill_a_card(steps):
        return FILLING
    if kind == "driver" or "gate" in record.actions(steps):
        return "may crash the driver"
    return None
