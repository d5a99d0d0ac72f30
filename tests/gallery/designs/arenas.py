"""Arenas, which never give memory back. A freed block waits behind an event."""

from .allocator import (
    PAGE_BYTES,
    Allocator,
    Closes,
    CountsLive,
    CountsReserved,
    GiB,
    RecordsStreams,
    one_for_the_process,
    round_up,
)
from .holes import Holes
from .waiting import DeferringHeap

CAPACITY_BYTES = 2 * GiB


class ArenaHeap(DeferringHeap):
    """A design adds `grow(size_bytes)`."""

    def __init__(self, gpu):
        super().__init__(gpu)
        self.holes = Holes(self.chunks)

    def take(self, size_bytes, stream):
        self.poll()
        if not self.holes.fits(size_bytes):
            self.grow(size_bytes)
        return self.holes.take(size_bytes)

    def reclaim(self, block):
        self.holes.give(block.address, block.size_bytes)

    def add_region(self, size_bytes):
        if start := self.from_driver(size_bytes):
            self.holes.give(start, size_bytes)
        return start


class FixedHeap(ArenaHeap):
    def capacity_bytes(self):
        return CAPACITY_BYTES

    def grow(self, size_bytes):
        if not self.chunks and size_bytes <= self.capacity_bytes():
            self.add_region(self.capacity_bytes())


class FractionHeap(FixedHeap):
    def capacity_bytes(self):
        return round_up(self.gpu.total_bytes() * 3 // 4, PAGE_BYTES)


class GrowingHeap(ArenaHeap):
    next_region_bytes = PAGE_BYTES

    def grow(self, size_bytes):
        needed_bytes = round_up(size_bytes, PAGE_BYTES)
        wanted_bytes = max(needed_bytes, self.next_region_bytes)
        while not self.add_region(wanted_bytes):
            if wanted_bytes == needed_bytes:
                return
            wanted_bytes = max(needed_bytes, wanted_bytes * 9 // 10 // PAGE_BYTES * PAGE_BYTES)
        self.next_region_bytes = min(2 * self.next_region_bytes, GiB)


class FixedArena(RecordsStreams, CountsLive, CountsReserved, Closes, Allocator):
    """After TensorFlow's BFC allocator with a memory limit, which it takes at the first request."""

    heap_class = FixedHeap
    capacity_bytes = CAPACITY_BYTES
    keeps_memory = True
    rejects_bad_frees = True


class Preallocating(CountsLive, Allocator):
    """After XLA: three quarters of the card at the first request. It declares nothing."""

    heap_class = FractionHeap


class GrowingArena(Allocator):
    """After ONNX Runtime's arena: regions that double. It declares nothing, and has no close()."""

    heap_class = GrowingHeap


preallocating = one_for_the_process(Preallocating)
