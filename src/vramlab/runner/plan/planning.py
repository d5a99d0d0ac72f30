"""From what the user asked for and what the machine has, to groups of cells."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from vramlab.axes import Cell, spell
from vramlab.errors import CannotRunError, UsageError, refusing
from vramlab.gpu.libraries import NOT_FOUND
from vramlab.results.model import Gpus, Outcome, PlannedGroup, RealHip
from vramlab.results.text import counted
from vramlab.runner.cases import Group
from vramlab.runner.plan import matrix as matrices
from vramlab.runner.plan.discovery import discover_each, stored
from vramlab.runner.plan.inherited import ignored_note
from vramlab.runner.plan.matrix import Machines, Matrix, Point
from vramlab.runner.plan.settings import Selection, parse_settings, parse_value
from vramlab.targets import registry
from vramlab.targets.spec import TargetSpec
from vramlab.virtual.launch import HipRuntime, check_real_hip
from vramlab.virtual.machines import Machine
from vramlab.virtual.real_hip.opening import open_runtime

Mode = Literal["virtual", "hardware"]


@dataclass(frozen=True)
class Request:
    matrix: str = matrices.DEFAULT_MATRIX
    mode: Mode | None = None
    targets: list[str] = field(default_factory=list)
    only: Selection = field(default_factory=dict)
    hip_runtime: str | None = None

    @classmethod
    def from_options(
        cls,
        matrix: str,
        virtual: bool,
        hardware: bool,
        vendors: list[str] | None,
        targets: list[str] | None,
        only: list[str] | None,
        hip_runtime: str | None = None,
    ) -> "Request":
        selection = parse_settings("--only", only or [])
        for vendor in (word for words in vendors or [] for word in words.split(",")):
            selection.setdefault("vendor", []).append(parse_value("vendor", vendor))
        if "machine" in selection:
            selection["machine"] = [matrices.machine_source(str(m)) for m in selection["machine"]]
        if hardware and (virtual or "machine" in selection):
            other = "--virtual" if virtual else "--only machine, which names a virtual machine"
            raise UsageError(f"--hardware cannot be combined with {other}")
        if hip_runtime is not None:
            _narrow_to_real_hip(selection, hardware)
            virtual = True
        names = [*(targets or []), *map(str, selection.pop("target", []))]
        mode: Mode | None = "virtual" if virtual or "machine" in selection else None
        return cls(
            matrix,
            "hardware" if hardware else mode,
            list(dict.fromkeys(map(matrices.target_name, names))),
            selection,
            hip_runtime,
        )


def _narrow_to_real_hip(selection: Selection, hardware: bool) -> None:
    if hardware:
        raise UsageError("--hardware cannot be combined with --hip-runtime's virtual GPUs")
    if set(selection.setdefault("vendor", ["rocm"])) != {"rocm"}:
        raise UsageError("--hip-runtime is for the vendor rocm, not cuda")


@dataclass(frozen=True)
class Placement:
    """A target's cells for one process, on a virtual `machine` or on GPUs that were `found`."""

    spec: TargetSpec
    cells: tuple[Cell, ...]
    machine: Machine | None = None
    machine_source: str | None = None
    found: Gpus | None = None
    hip_runtime: HipRuntime | None = None
    """To put on `machine`."""

    @cached_property
    def group(self) -> Group:
        return Group(self.spec.name, self.cells, self.spec.kind, self.spec.offers)

    @cached_property
    def refusal(self) -> tuple[Outcome, str] | None:
        cell = self.group.environment
        return refusal(cell, self.found, self.spec.cannot_run(cell.vendor, virtual=self.virtual))

    @property
    def virtual(self) -> bool:
        return self.found is None or self.found.virtual

    @property
    def real_hip(self) -> RealHip | None:
        return self.found.hip_runtime if self.found else stored(self.hip_runtime)


@dataclass(frozen=True)
class RunPlan:
    request: Request
    matrix: Matrix
    placements: list[Placement]
    found: dict[str, Gpus]
    notes: list[str]
    hip_runtime: HipRuntime | None = None

    def where(self) -> Iterator[str]:
        """For each vendor, a sentence on which GPUs are used."""
        for vendor in dict.fromkeys(p.group.environment.vendor for p in self.placements):
            if gpus := self.found.get(vendor):
                kind = "virtual GPUs, rehearsing hardware" if gpus.virtual else "hardware"
                names = ", ".join(card.name for card in gpus.testable_cards.values())
                under = f", under {gpus.hip_runtime}" if gpus.hip_runtime else ""
                yield f"{vendor}: {kind} ({names}; {gpus.platform}){under}"
            elif self.hip_runtime:
                yield f"{vendor}: virtual GPUs, under {stored(self.hip_runtime)}"
            else:
                why = "" if self.request.mode else ", because no real one was found"
                yield f"{vendor}: virtual GPUs{why}"


def make_plan(request: Request) -> RunPlan:
    matrix, machines = matrices.load_matrix(request.matrix), Machines()
    _check_vendors(request, machines)
    points = matrices.narrowed(matrix.points(request.targets), request.only, machines)
    specs = {name: registry.resolve(name) for name in dict.fromkeys(map(_target, points))}
    points, notes = _without_missing_targets(points, specs.values(), request)
    if request.hip_runtime is not None:
        points = _on_linux(points, notes)
    found = _find_gpus(points, request, notes)
    if found and "vendor" not in request.only:
        points = [point for point in points if point["vendor"] in found]
    points += on_own_platform(points, found, matrix, request)
    placements = _place(points, specs, found, machines)
    if not placements:
        raise CannotRunError("no cell is left: check --only, and the matrix's exclusions")
    runtime = None
    if request.hip_runtime is not None:
        used = {p.machine.name: p.machine for p in placements if p.machine}
        with refusing("--hip-runtime"):
            runtime = open_runtime(request.hip_runtime, used.values())
        placements = [replace(placement, hip_runtime=runtime) for placement in placements]
    return RunPlan(request, matrix, placements, found, notes + ignored_note(os.environ), runtime)


def _on_linux(points: list[Point], notes: list[str]) -> list[Point]:
    others = " or ".join(sorted({str(point["platform"]) for point in points} - {"linux"}))
    kept = [point for point in points if point["platform"] == "linux"]
    if others:
        reason = f"--hip-runtime runs HIP for Linux, which does not model {others}"
        if not kept:
            raise UsageError(reason)
        notes.append(f"some cells are left out, because {reason}")
    return kept


def _target(point: Point) -> str:
    return str(point["target"])


def _check_vendors(request: Request, machines: Machines) -> None:
    only = request.only
    for machine in (machines[str(source)] for source in only.get("machine", [])):
        if request.hip_runtime is not None:
            check_real_hip(machine, "linux")
        if machine.vendor not in only.get("vendor", [machine.vendor]):
            raise UsageError(
                f"{machine.name} is a {machine.vendor} machine, not {only['vendor'][0]}"
            )


def _without_missing_targets(
    points: list[Point], specs: Iterable[TargetSpec], request: Request
) -> tuple[list[Point], list[str]]:
    notes = []
    for spec in specs:
        vendors = {str(point["vendor"]) for point in points if point["target"] == spec.name}
        if request.mode == "virtual" and all(map(spec.needs_hardware_for, vendors)):
            continue  # installing it would not help, and its cases will say why
        if reason := spec.missing():
            if request.targets or not spec.builtin:
                raise CannotRunError(reason)
            notes.append(f"left out, because {reason}")
            points = [point for point in points if point["target"] != spec.name]
    if notes and not points:
        raise CannotRunError("; ".join(notes))
    return points, notes


def _find_gpus(points: list[Point], request: Request, notes: list[str]) -> dict[str, Gpus]:
    if request.mode == "virtual" or not points:
        return {}
    answers = discover_each(dict.fromkeys(str(point["vendor"]) for point in points))
    found = {vendor: gpus for vendor, gpus in answers.items() if gpus.cards}
    absent = [f"{v}: {gpus.unavailable}" for v, gpus in answers.items() if v not in found]
    if request.mode == "hardware" and absent and (not found or "vendor" in request.only):
        raise CannotRunError(f"no GPU was found ({'; '.join(absent)}); --virtual needs none")
    # A driver that is there and does not start must not pass for a machine without one.
    notes += [f"no GPU from {why}" for why in absent if not why.endswith(NOT_FOUND)]
    return found


def on_own_platform(
    points: list[Point], found: dict[str, Gpus], matrix: Matrix, request: Request
) -> list[Point]:
    """A real machine cannot change its platform, so it tries each device count on its own."""
    if "platform" in request.only:
        return []
    exclusions = matrix.exclusions(explicit=bool(request.targets))
    platforms = {point["platform"] for point in points}
    moved = [
        point | {"platform": gpus.platform}
        for gpus in found.values()
        for point in points
        if point["vendor"] == gpus.vendor
        and gpus.platform in platforms
        and int(point["devices"]) <= len(gpus.testable_cards)
    ]
    return [p for p in moved if not any(matrices.covers(rule, p) for rule in exclusions)]


def group_cells(
    points: list[Point], found: dict[str, Gpus], machines: Machines
) -> dict[tuple[str, Cell], tuple[Cell, ...]]:
    """The cells that can share a process, by their target and environment."""
    cells: dict[tuple[str, Cell], dict[Cell, None]] = {}
    for point in points:
        name = None if point["vendor"] in found else machines[str(point["machine"])].name
        cell = Cell.from_axes({**point, "machine": name})
        if cell.exists:
            cells.setdefault((_target(point), cell.using()), {})[cell] = None
    return {key: tuple(members) for key, members in cells.items()}


def _place(
    points: list[Point], specs: dict[str, TargetSpec], found: dict[str, Gpus], machines: Machines
) -> list[Placement]:
    sources: dict[str | None, str] = {}
    for source in (str(point["machine"]) for point in points if point["vendor"] not in found):
        name = machines[source].name
        if machines[sources.setdefault(name, source)] != machines[source]:
            raise UsageError(f"{sources[name]} and {source} are both named {name!r}; rename one")
    placements = []
    for (target, environment), cells in group_cells(points, found, machines).items():
        chosen, gpus = sources.get(environment.machine), found.get(environment.vendor)
        machine = machines[chosen] if chosen else None
        placements.append(Placement(specs[target], cells, machine, chosen, gpus))
    return placements


def planned_group(group: Group, *, virtual: bool, real_hip: RealHip | None = None) -> PlannedGroup:
    cells = [cell.axes() for cell in group.cells]
    return PlannedGroup(
        id=group.id,
        target=group.target,
        virtual=virtual,
        cells=cells,
        hip_runtime=real_hip.name if real_hip else "",
    )


def refusal(cell: Cell, gpus: Gpus | None, cannot_run: str | None) -> tuple[Outcome, str] | None:
    if (cell.vendor, cell.platform) == ("rocm", "wsl") and cell.devices > 1:
        return "unsupported", "ROCm under WSL supports one GPU"
    if cannot_run:
        return "not-run", cannot_run
    if gpus and cell.platform != gpus.platform:
        return "not-run", f"needs {cell.platform}, and this machine runs {gpus.platform}"
    if gpus and cell.devices > (count := len(gpus.testable_cards)):
        return "not-run", f"needs {cell.devices} GPUs, and this machine has {count}"
    return None


def has_company(machine: Machine, devices: int) -> bool:
    """Whether the profile puts a display or a neighbour on a card that is in use."""
    cards = (*machine.display, *(machine.neighbour.cards if machine.neighbour else ()))
    return any(card < devices for card in cards)


def check_requirements(plan: RunPlan, required: Selection) -> None:
    """A real machine answers for its own cards and platform, and the plan for all else."""
    runnable = [placement for placement in plan.placements if not placement.refusal]
    offered = [
        {"target": placement.group.target, **cell.axes()}
        for placement in runnable
        for cell in placement.group.cells
    ]
    machine = []
    for gpus in plan.found.values():
        count = len(gpus.testable_cards)
        offered += [{"devices": number} for number in range(1, count + 1)]
        machine.append(f"{counted(count, gpus.vendor + ' GPU')} under {gpus.platform}")
    for axis, values in required.items():
        for value in values:
            if not any(cell.get(axis) == value for cell in offered):
                why = f"this machine has {' and '.join(machine)}" if machine else "no cell has it"
                raise CannotRunError(f"--require {axis}={spell(value)} is not met: {why}")
