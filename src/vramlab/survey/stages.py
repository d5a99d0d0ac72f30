"""What a survey runs, most wanted first."""

from dataclasses import dataclass
from typing import Any

from vramlab.axes import Cell
from vramlab.results.model import Gpus
from vramlab.runner.plan.matrix import load_matrix
from vramlab.targets import registry

DRIVER_TESTS = "driver/"
# These take a fraction of a second each, and one that hangs must leave time for the rest.
_DRIVER_TIME_LIMIT_S = 30


@dataclass(frozen=True)
class Stage:
    """One `vramlab run --hardware`, in the cells that the machine has."""

    title: str
    gpus: Gpus
    targets: tuple[str, ...]
    only_driver_tests: bool = False
    optional: bool = False

    @property
    def environments(self) -> list[Cell]:
        gpus = self.gpus
        counts = [count for count in (1, 2) if count <= usable_devices(gpus)]
        own = {"vendor": gpus.vendor, "platform": gpus.platform, "machine": None}
        return [Cell.from_axes(own | {"devices": count}).using() for count in counts]

    def matrix(self) -> dict[str, Any]:
        axes = load_matrix("quick").axes.named() | {
            "vendor": [self.gpus.vendor],
            "platform": [self.gpus.platform],
            "devices": [cell.devices for cell in self.environments],
        }
        matrix = {"targets": self.targets, "axes": axes}
        if self.only_driver_tests:
            return matrix | {"depth": "full", "time_limit": _DRIVER_TIME_LIMIT_S}
        return matrix

    def arguments(self) -> list[str]:
        return ["--test", f"{DRIVER_TESTS}*"] if self.only_driver_tests else []


def usable_devices(gpus: Gpus) -> int:
    return 1 if (gpus.vendor, gpus.platform) == ("rocm", "wsl") else len(gpus.testable_cards)


def driver_tests(gpus: Gpus) -> Stage:
    return Stage("driver tests", gpus, ("driver",), only_driver_tests=True)


def stages_for(found: list[Gpus]) -> list[Stage]:
    quick, others = [], []
    for gpus in found:
        targets = _runnable("quick", gpus)
        rest = tuple(target for target in _runnable("everything", gpus) if target not in targets)
        quick.append(Stage("quick matrix", gpus, targets))
        others += [Stage("other targets", gpus, rest, optional=True)] if rest else []
    return [*map(driver_tests, found), *quick, *others]


def _runnable(matrix: str, gpus: Gpus) -> tuple[str, ...]:
    points = load_matrix(matrix).points()
    names = dict.fromkeys(str(p["target"]) for p in points if p["vendor"] == gpus.vendor)
    # A driver's own allocators say the most about it.
    specs = sorted(map(registry.resolve, names), key=lambda spec: not spec.is_driver)
    return tuple(
        spec.name
        for spec in specs
        if not (spec.missing() or spec.cannot_run(gpus.vendor, virtual=gpus.virtual))
    )
