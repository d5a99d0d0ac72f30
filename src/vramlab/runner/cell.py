"""A cell is one value on each axis, and a case is one test of one target in one cell."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from vramlab.virtual import DEFAULT_MACHINES

AxisValue = str | int | bool

# Each axis by the name that users write, with its attribute on Cell.
AXES = {
    "vendor": "vendor",
    "machine": "machine",
    "devices": "devices",
    "platform": "platform",
    "current_device": "current_device",
    "pinned": "pinned",
    "async": "async_copies",
}
# These vary inside a process. The others have to be chosen before it starts.
TEST_AXES = ("current_device", "pinned", "async")


@dataclass(frozen=True)
class Cell:
    """`machine` is None on hardware, and the last three are None unless the test uses them."""

    vendor: str
    machine: str | None
    devices: int
    platform: str
    current_device: str | None = None
    pinned: bool | None = None
    async_copies: bool | None = None

    @classmethod
    def from_axes(cls, axes: Mapping[str, Any]) -> "Cell":
        values: dict[str, Any] = {attribute: axes.get(axis) for axis, attribute in AXES.items()}
        return cls(**values)

    def axes(self) -> dict[str, AxisValue]:
        """The stored form: users' names for the axes, without the unused ones."""
        values = {axis: getattr(self, attribute) for axis, attribute in AXES.items()}
        return {axis: value for axis, value in values.items() if value is not None}

    def using(self, test_axes: Collection[str] = ()) -> "Cell":
        """This cell as a test sees it that uses only `test_axes`."""
        unused: dict[str, Any] = {AXES[axis]: None for axis in TEST_AXES if axis not in test_axes}
        return dataclasses.replace(self, **unused)

    @property
    def exists(self) -> bool:
        return self.devices > 1 or self.current_device != "other"

    def settings(self) -> list[str]:
        """`AXIS=VALUE` words. Omitting the default machine gives hardware the same words."""
        return [
            f"{axis}={spell(value)}"
            for axis, value in self.axes().items()
            if (axis, value) != ("machine", DEFAULT_MACHINES[self.vendor])
        ]


@dataclass(frozen=True)
class Group:
    """One target in cells that can share a process, and what chooses its tests."""

    target: str
    cells: tuple[Cell, ...]
    kind: str | None = None
    offers: tuple[str, ...] = ()

    @property
    def environment(self) -> Cell:
        return self.cells[0].using()

    @property
    def id(self) -> str:
        return group_id(self.target, self.environment)


def spell(value: AxisValue) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def case_id(test: str, target: str, cell: Cell) -> str:
    return f"{test}@{group_id(target, cell)}"


def group_id(target: str, cell: Cell) -> str:
    return ",".join([target, *cell.settings()])


def matches(name: str, glob: str) -> bool:
    """Only `*` is special, because test ids have brackets."""
    return re.fullmatch(".*".join(map(re.escape, re.split(r"\*+", glob))), name) is not None


def names_test(glob: str, test: str) -> bool:
    """A glob may leave out the test's file or its parameters, or be only the file."""
    plain = test.partition("[")[0]
    file = test.partition("::")[0]
    spellings = (test, plain, test.partition("::")[2], plain.rpartition("::")[2], file)
    return any(matches(spelling, glob) for spelling in spellings)
