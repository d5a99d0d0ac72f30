"""What the writers of Python and of C share: values as expressions, and names for variables."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from vramlab.sizes import GiB, KiB, MiB

_BINDING = {"==": 1, "!=": 1, "<=": 1, ">=": 1, "+": 2, "-": 2, "*": 3, "%": 3}
_LOOSEST, _TIGHTEST = 0, 9
_T = TypeVar("_T")


class InexpressibleError(Exception):
    """These steps cannot be written as a program. The message says why."""


def quoted(text: str) -> str:
    """A Python literal on one line, in ASCII, which any editor and console can hold."""
    return json.dumps(text) if text.isascii() else ascii(text)


def _number(value: int) -> tuple[str, int]:
    for name, unit in (("GiB", GiB), ("MiB", MiB), ("KiB", KiB)):
        times = (value + 1) // unit
        if times and abs(rest := value - times * unit) <= 1 and abs(times) < 4096:
            whole = (name, _TIGHTEST) if times == 1 else (f"{times} * {name}", _BINDING["*"])
            return (f"{whole[0]} {'+' if rest > 0 else '-'} 1", _BINDING["+"]) if rest else whole
    return str(value), _TIGHTEST


class Variables(dict[str, _T]):
    """What stands for each handle. Names are counted afresh, because reduction leaves gaps."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def fresh_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def __missing__(self, handle: str) -> _T:
        raise InexpressibleError(f"a step uses {handle!r}, which no earlier step made")


class Expressions:
    """Writes Python. `name_of` gives the expression that stands for a handle."""

    def __init__(self, name_of: Callable[[str], str]) -> None:
        self._name_of = name_of

    def write(self, value: Any, binding: int = _LOOSEST) -> str:
        text, own_binding = self._written(value)
        return f"({text})" if own_binding < binding else text

    def _written(self, value: Any) -> tuple[str, int]:
        match value:
            case bool() | None | str():
                return self.literal(value), _TIGHTEST
            case int():
                return _number(value)
            case list():
                return self.sequence([self.write(item) for item in value])
            case {"ref": str(handle)}:
                return self._name_of(handle), _TIGHTEST
            case {"failing": failing, "control": control}:
                return self.choice(self.write(failing, 1), self.write(control, 1)), _LOOSEST
            case {"op": "+", "left": left, "right": 0}:
                return self._written(left)
            case {"op": str(symbol), "left": left, "right": right} if symbol in _BINDING:
                binding = _BINDING[symbol]
                operands = self.write(left, binding), self.write(right, binding + 1)
                return f" {symbol} ".join(operands), binding
        raise InexpressibleError(f"a step has an argument of an unknown form: {value!r}")

    def literal(self, value: bool | str | None) -> str:
        return quoted(value) if isinstance(value, str) else str(value)

    def sequence(self, items: list[str]) -> tuple[str, int]:
        if len(items) > 2 and len(set(items)) == 1:
            return f"[{items[0]}] * {len(items)}", _BINDING["*"]
        return f"[{', '.join(items)}]", _TIGHTEST

    def choice(self, failing: str, control: str) -> str:
        flags = {("False", "True"): "CONTROL", ("True", "False"): "not CONTROL"}
        return flags.get((failing, control), f"{control} if CONTROL else {failing}")
