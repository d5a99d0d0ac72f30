"""Readings, and claims about them. Both know their value and how it was derived.

`after <= before + 4 * MiB` is therefore a verdict now, and data that can be judged again when the
steps are replayed or written out as a script.
"""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from vramlab.sizes import format_size

Unit = Literal["bytes", "count", "address"]

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
}
_WORDS = {"==": "", "!=": "anything but ", "<=": "at most ", ">=": "at least "}


class StepResult:
    """Something that a step made. Later steps refer to it by name."""

    name = ""

    def as_data(self) -> Any:
        return {"ref": self.name}


def _deriving(symbol: str) -> Callable[["Reading", "Reading | int"], "Reading"]:
    def derive(left: "Reading", right: "Reading | int") -> "Reading":
        derived = Reading(OPERATORS[symbol](left.value, int(right)), left.unit, left.note)
        derived._derivation = _expression(symbol, left, right)
        return derived

    return derive


def _claiming(symbol: str) -> Callable[["Reading", "Reading | int"], "Claim"]:
    return lambda reading, bound: Claim(symbol, reading, bound)


class Reading(StepResult):
    def __init__(self, value: int, unit: Unit = "count", note: str = "") -> None:
        self.value = value
        self.unit: Unit = unit
        self.note = note  # what a reader needs beside the number
        self._derivation: Any = None

    def as_data(self) -> Any:
        return self._derivation or super().as_data()

    def __int__(self) -> int:
        return self.value

    def show(self, value: int) -> str:
        if self.unit == "bytes":
            return format_size(value)
        return hex(value) if self.unit == "address" else str(value)

    __add__, __sub__, __mul__, __mod__ = map(_deriving, ("+", "-", "*", "%"))
    __eq__, __ne__ = map(_claiming, ("==", "!="))  # type: ignore[assignment]
    __le__, __ge__ = map(_claiming, ("<=", ">="))


@dataclass(eq=False)
class Claim:
    symbol: str
    reading: Reading
    bound: Reading | int

    @property
    def holds(self) -> bool:
        return bool(OPERATORS[self.symbol](self.reading.value, int(self.bound)))

    @property
    def expected(self) -> str:
        return _WORDS[self.symbol] + self.reading.show(int(self.bound))

    @property
    def observed(self) -> str:
        shown = self.reading.show(self.reading.value)
        bound = int(self.bound)
        if self.reading.value != bound and self.reading.show(bound) == shown:
            shown += f" ({self.reading.value - bound:+} B)"  # lost in the rounding
        return f"{shown} ({self.reading.note})" if self.reading.note else shown

    def as_data(self) -> Any:
        return _expression(self.symbol, self.reading, self.bound)

    def __bool__(self) -> bool:
        raise TypeError("pass a claim to lab.expect, so that it is recorded")


def count(problems: list[str]) -> Reading:
    for problem in problems[:3]:
        print(problem, file=sys.stderr)
    return Reading(len(problems), note=problems[0] if problems else "")


def _expression(symbol: str, left: Reading, right: Reading | int) -> Any:
    right_data = right.as_data() if isinstance(right, Reading) else right
    return {"op": symbol, "left": left.as_data(), "right": right_data}
