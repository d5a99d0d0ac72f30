"""Any shared library with the signatures of PyTorch's CUDAPluggableAllocator.

void* allocate(size_t size, int device, stream_t stream);
void free(void* address, size_t size, int device, stream_t stream);

It may also export what a Python target would declare:

const size_t vramlab_capacity_bytes;
const int vramlab_keeps_memory;
const int vramlab_calls_cost_much;
"""

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from vramlab.errors import CannotRunError, UsageError
from vramlab.targets.protocols import Setup


def _exported(library: ctypes.CDLL, name: str, ctype: Any) -> int:
    return int(ctype.in_dll(library, name).value) if hasattr(library, name) else 0


class Pluggable:
    """Calls the library under whatever device is current, since it is told which one is meant."""

    may_leave_error = True  # the interface says only that NULL means OOM

    def __init__(self, path: str, allocate_name: str, free_name: str, setup: Setup) -> None:
        vendor = setup.vendor
        try:
            library = ctypes.CDLL(path)
            self._library_allocate = library[allocate_name]
            self._library_free = library[free_name]
        except AttributeError as error:
            raise UsageError(f"no such function: {error}") from None
        except OSError as error:
            absent = str(error).partition(": cannot open")[0]  # it, or one that it depends on
            if absent == path:
                raise UsageError(str(error)) from None
            raise CannotRunError(f"on {vendor}: {error}") from None
        self._library_allocate.argtypes = (c_size_t, c_int, c_void_p)
        self._library_allocate.restype = c_void_p
        self._library_free.argtypes = (c_void_p, c_size_t, c_int, c_void_p)
        self._library_free.restype = None
        self.capacity_bytes = _exported(library, "vramlab_capacity_bytes", c_size_t)
        self.keeps_memory = bool(_exported(library, "vramlab_keeps_memory", c_int))
        self.call_cost = "high" if _exported(library, "vramlab_calls_cost_much", c_int) else None
        self._requests: dict[int, tuple[int, int, int]] = {}

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        address: int | None = self._library_allocate(size_bytes, device, stream)
        if address is None:
            if size_bytes == 0:
                return 0
            raise MemoryError(f"the library returned NULL for {size_bytes} bytes")
        self._requests[address] = (size_bytes, device, stream)
        return address

    def free(self, address: int) -> None:
        # PyTorch does not free NULL. Empty blocks may share an address; it is freed once.
        if (request := self._requests.pop(address, None)) is not None:
            self._library_free(address, *request)
