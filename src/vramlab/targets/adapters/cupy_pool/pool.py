"""CuPy's MemoryPool, which is behind its arrays by default.

It serves the current device and stream, so those are set for an allocation. Any may be current for
a free, which happens wherever an array's last reference goes.
"""

from types import SimpleNamespace
from typing import Any

import cupy

from vramlab.targets.protocols import Setup


def cupy_stream(stream: int) -> Any:
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))


class Pool:
    def __init__(self, setup: Setup) -> None:
        if cupy.cuda.runtime.is_hip != (setup.vendor == "rocm"):
            raise NotImplementedError("this build of CuPy is for the other vendor")
        self._pool = cupy.cuda.MemoryPool()
        self._pointers: dict[int, Any] = {}
        self._devices: set[int] = set()

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        self._devices.add(device)
        with cupy.cuda.Device(device), cupy_stream(stream):
            pointer = self._pool.malloc(size_bytes)  # its OutOfMemoryError is a MemoryError
        self._pointers[pointer.ptr] = pointer
        return int(pointer.ptr)

    def free(self, address: int) -> None:
        self._pointers.pop(address, None)  # the last reference; empty blocks share address 0

    def trim(self) -> None:
        for device in sorted(self._devices):
            with cupy.cuda.Device(device):
                self._pool.free_all_blocks()

    def counted_bytes(self, device: int) -> int:
        with cupy.cuda.Device(device):
            return int(self._pool.used_bytes())

    def reserved_bytes(self, device: int) -> int:
        with cupy.cuda.Device(device):
            return int(self._pool.total_bytes())

    def set_budget(self, device: int, budget_bytes: int) -> None:
        with cupy.cuda.Device(device):
            self._pool.set_limit(size=budget_bytes)
