"""The reference allocator and offloader as targets."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

from vramlab.reference import Allocator
from vramlab.reference.backing import PAGE_BYTES
from vramlab.reference.offload import Group, HostRange, Model, Offloader
from vramlab.targets.protocols import Setup


class ReferenceAllocator:
    rejects_bad_frees = True

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        return self.allocator.allocate(size_bytes, device=device, stream=stream)

    def counted_bytes(self, device: int) -> int:
        return self.allocator.stats(device).allocated_bytes

    def reserved_bytes(self, device: int) -> int:
        return self.allocator.stats(device).reserved_bytes

    def __getattr__(self, name: str) -> Any:
        """`free`, `record_stream`, `trim`, `set_budget` and `close` already fit the protocol."""
        return getattr(self.allocator, name)


class ReferenceModel:
    def __init__(self, model: Model, weights: Sequence[bytearray]) -> None:
        self.model = model
        self._weights = list(weights)

    def run(self, stream: int, visit: Callable[[int, int], None]) -> None:
        self.model.begin_step()
        for layer in range(len(self._weights)):
            with self.model.use(layer, stream) as (address,):
                visit(layer, address)

    def unload(self) -> None:
        self.model.unload()
        self._weights.clear()


class ReferenceOffloader:
    granularity_bytes = PAGE_BYTES

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self._offloaders: dict[int, Offloader] = {}
        self._lock = threading.Lock()

    def load(self, weights: Sequence[bytearray], *, device: int, **options: Any) -> ReferenceModel:
        groups = [Group([host_range(weight)]) for weight in weights]
        return ReferenceModel(self._offloader(device).load(groups, **options), weights)

    def trim(self) -> None:
        self.allocator.trim()

    def close(self) -> None:
        for offloader in self._offloaders.values():
            offloader.close()
        self.allocator.close()

    def _offloader(self, device: int) -> Offloader:
        with self._lock:
            if device not in self._offloaders:
                self._offloaders[device] = Offloader(self.allocator, device)
            return self._offloaders[device]


def host_range(weight: bytearray) -> HostRange:
    return HostRange(ctypes.addressof((ctypes.c_char * 0).from_buffer(weight)), len(weight))


def allocator(setup: Setup) -> ReferenceAllocator:
    """In the vendor's default mode."""
    return ReferenceAllocator(Allocator(vendor=setup.vendor))


def mapped(setup: Setup) -> ReferenceAllocator:
    return ReferenceAllocator(Allocator(vendor=setup.vendor, mapping=True))


def segments(setup: Setup) -> ReferenceAllocator:
    return ReferenceAllocator(Allocator(vendor=setup.vendor, mapping=False))


def offloader(setup: Setup) -> ReferenceOffloader:
    return ReferenceOffloader(Allocator(vendor=setup.vendor))
