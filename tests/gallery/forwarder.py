"""A library as a `module:factory` target, which offers and declares just what the library does."""

import contextlib
import ctypes
from ctypes import c_int, c_size_t, c_void_p


class Forwarder:
    may_leave_error = True

    def __init__(self, path, name, setup):
        library = ctypes.CDLL(path)
        self._allocate = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(
            (f"{name}_allocate", library)
        )
        self._free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(
            (f"{name}_free", library)
        )
        self._requests = {}
        with contextlib.suppress(ValueError):
            self.capacity_bytes = c_size_t.in_dll(library, "vramlab_capacity_bytes").value
        with contextlib.suppress(ValueError):
            self.keeps_memory = bool(c_int.in_dll(library, "vramlab_keeps_memory").value)

    def allocate(self, size_bytes, device, stream):
        if not size_bytes:
            return 0
        if not (address := self._allocate(size_bytes, device, stream)):
            raise MemoryError(f"the library returned NULL for {size_bytes} bytes")
        self._requests[address] = (size_bytes, device, stream)
        return address

    def free(self, address):
        if address:
            self._free(address, *self._requests.pop(address))
