"""What the allocators share: a lock, the live blocks, and a heap for each device.

A design is a `Heap`, and an `Allocator` with its choice of the optional methods below.
"""

import collections
import math
import threading
from typing import NamedTuple

from .driver import Device

KiB, MiB, GiB = 2**10, 2**20, 2**30
ALIGNMENT_BYTES, PAGE_BYTES = 256, 2 * MiB


def round_up(size_bytes, unit_bytes):
    return -(-size_bytes // unit_bytes) * unit_bytes


def power_of_two(size_bytes):
    return 1 << (size_bytes - 1).bit_length()


class Block(NamedTuple):
    address: int
    size_bytes: int
    device: int
    stream: int
    recorded: set[int]

    @property
    def streams(self):
        return {self.stream, *self.recorded}


class Heap:
    """One device's memory. A design adds `take(size_bytes, stream)`, `give(block)` and `release()`.

    `take` gives an address or None. `release` waits for queued work, and returns what is idle.
    """

    def __init__(self, gpu):
        self.gpu = gpu
        self.chunks = {}  # what the driver gave: sizes by address
        self.chunk_bytes = 0
        self.budget_bytes = math.inf

    def round(self, size_bytes):
        return round_up(size_bytes, ALIGNMENT_BYTES)

    def take_in_shortage(self, size_bytes, stream):
        self.release()
        return self.take(size_bytes, stream)

    def reserved_bytes(self):
        return self.chunk_bytes + self.gpu.owed_bytes

    def from_driver(self, size_bytes):
        if self.reserved_bytes() + size_bytes > self.budget_bytes:
            return None
        if address := self.gpu.make("cuMemAlloc_v2", size_bytes):
            self.chunks[address] = size_bytes
            self.chunk_bytes += size_bytes
        return address

    def to_driver(self, address):
        size_bytes = self.chunks.pop(address)
        self.chunk_bytes -= size_bytes
        self.gpu.give_back("cuMemFree_v2", address, size_bytes=size_bytes)

    def close(self):
        self.release()
        for address in list(self.chunks):
            self.to_driver(address)


class Allocator:
    heap_class: type[Heap]

    def __init__(self, setup):
        self.lock = threading.Lock()
        self.heaps = [self.heap_class(Device(setup, index)) for index in range(setup.device_count)]
        self.used_heaps = set()  # a call on any other would give its device a context
        self.live = {}
        self.live_bytes = collections.Counter()

    def allocate(self, size_bytes, device, stream):
        if not size_bytes:
            return 0
        with self.lock:
            heap = self.heaps[device]
            self.used_heaps.add(heap)
            heap.gpu.settle()
            rounded = heap.round(size_bytes)
            address = heap.take(rounded, stream) or heap.take_in_shortage(rounded, stream)
            if not address:
                raise MemoryError(f"no room for {size_bytes} bytes on device {device}")
            self.live[address] = Block(address, rounded, device, stream, set())
            self.live_bytes[device] += rounded
            return address

    def free(self, address):
        if not address:
            return
        with self.lock:
            if (block := self.live.get(address)) is None:
                raise ValueError(f"{address:#x} is not a live block")
            self.heaps[block.device].give(block)  # if this raises, the block stays live
            del self.live[address]
            self.live_bytes[block.device] -= block.size_bytes


class RecordsStreams:
    def record_stream(self, address, stream):
        if address:
            with self.lock:
                self.live[address].recorded.add(stream)


class Trims:
    def trim(self):
        with self.lock:
            for heap in self.used_heaps:
                heap.release()
                heap.gpu.settle()


class CountsLive:
    def counted_bytes(self, device):
        with self.lock:
            return self.live_bytes[device]


class CountsReserved:
    def reserved_bytes(self, device):
        with self.lock:
            return self.heaps[device].reserved_bytes()


class Budgets:
    def set_budget(self, device, budget_bytes):
        with self.lock:
            heap = self.heaps[device]
            heap.budget_bytes = budget_bytes
            if heap.reserved_bytes() > budget_bytes:
                heap.release()


class Closes:
    def close(self):
        with self.lock:
            while self.used_heaps:
                heap = self.used_heaps.pop()
                heap.close()
                heap.gpu.settle()


def one_for_the_process(design):
    """A factory that gives every case the same instance, as a library's global would be."""
    made = []

    def factory(setup):
        if not made:
            made.append(design(setup))
        return made[0]

    factory.design = design
    return factory
