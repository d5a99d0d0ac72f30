"""Calling a vendor's library by the table's function names, and raising on failure."""

import ctypes
from collections import defaultdict
from typing import Any

from vramlab.gpu.errors import ERROR_CLASSES, NOT_READY, NOT_SUPPORTED, DriverError
from vramlab.gpu.functions import FUNCTIONS, TYPES, symbol_of

_RESULT_TYPES = {
    name: TYPES[row.parameters[0].removeprefix("&")].ctype
    for name, row in FUNCTIONS.items()
    if row.parameters
}
_SIZED = {name for name, row in FUNCTIONS.items() if row.parameters[1:2] == ["size"]}
_MOST_BYTES = 2**64 - 1


class Calls:
    def __init__(self, vendor: str, library: ctypes.CDLL) -> None:
        self._vendor = vendor
        # An older driver lacks the newer calls. That matters only to those who make them.
        self._functions: dict[str, Any] = defaultdict(lambda: lambda *_: NOT_SUPPORTED)
        for name, row in FUNCTIONS.items():
            if (symbol := symbol_of(name, vendor)) and hasattr(library, symbol):
                self._functions[name] = library[symbol]
                self._functions[name].argtypes = [
                    ctypes.c_void_p if word.startswith("&") else TYPES[word].ctype
                    for word in row.parameters
                ]

    def status(self, name: str, *args: Any) -> int:
        """Make the call and return its status code, leaving any last error in place."""
        code: int = self._functions[name](*args)
        return code

    def check(self, name: str, *args: Any) -> None:
        if code := self._functions[name](*args):
            raise self.error(name, code)

    def get(self, name: str, *args: Any) -> int:
        """Make a call whose first argument receives the result."""
        if name in _SIZED and not 0 <= args[0] <= _MOST_BYTES:
            args = (_fitting(args[0]), *args[1:])
        result = _RESULT_TYPES[name]()
        if code := self._functions[name](ctypes.byref(result), *args):
            raise self.error(name, code)
        return result.value or 0

    def is_done(self, name: str, handle: int) -> bool:
        code = self.status(name, handle)
        if code not in (0, NOT_READY):
            raise self.error(name, code)
        return code == 0

    def error(self, name: str, code: int) -> DriverError:
        text = ctypes.c_char_p()
        self.status("error_name", code, ctypes.byref(text))
        # HIP keeps a failure until it is read, and would blame the caller's next kernel for it.
        self.status("take_last_error")
        error_name = text.value.decode() if text.value else "an unknown error"
        symbol = str(symbol_of(name, self._vendor))
        return ERROR_CLASSES.get(code, DriverError)(symbol, code, error_name)


def _fitting(size_bytes: int) -> int:
    """ctypes would wrap a size outside size_t around, and allocate something else."""
    if size_bytes < 0:
        raise ValueError(f"a size cannot be negative, and {size_bytes} is")
    return min(size_bytes, _MOST_BYTES)
