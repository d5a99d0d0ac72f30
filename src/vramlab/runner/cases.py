"""A case is one test of one target in one cell. Here they are grouped, named and matched."""

import functools
import re
from dataclasses import dataclass

from vramlab.axes import AXES, AxisValue, Cell, spell
from vramlab.virtual import DEFAULT_MACHINES

# Released ids name these whatever their value. An axis that is added must stay out of this list.
_ALWAYS_NAMED = ("vendor", "devices", "platform", "current_device", "pinned", "async")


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


def case_id(test: str, target: str, cell: Cell) -> str:
    return f"{test}@{group_id(target, cell)}"


def group_id(target: str, cell: Cell) -> str:
    return ",".join([target, *(f"{axis}={spell(v)}" for axis, v in _named(cell).items())])


def pytest_id(target: str, cell: Cell) -> str:
    """In words that -k can select."""
    words = [target, *(AXES[axis].label(value) for axis, value in _named(cell).items())]
    return re.sub(r"[^A-Za-z0-9_.-]", "_", "-".join(words))


def _named(cell: Cell) -> dict[str, AxisValue]:
    """Usual values are left out, so neither hardware nor a new axis gives a case another id."""
    usual = {name: axis.usual for name, axis in AXES.items() if name not in _ALWAYS_NAMED}
    usual["machine"] = DEFAULT_MACHINES[cell.vendor]
    return {axis: value for axis, value in cell.axes().items() if value != usual.get(axis)}


def matches(name: str, glob: str) -> bool:
    """Only `*` is special, because test ids have brackets."""
    return _pattern_of(glob).fullmatch(name) is not None


@functools.cache
def _pattern_of(glob: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", glob))))


def names_test(glob: str, test: str) -> bool:
    """A glob may leave out the test's file or its parameters, or be only the file."""
    plain = test.partition("[")[0]
    file = test.partition("::")[0]
    spellings = (test, plain, test.partition("::")[2], plain.rpartition("::")[2], file)
    return any(matches(spelling, glob) for spelling in spellings)
