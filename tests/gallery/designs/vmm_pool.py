"""After llama.cpp's VMM pool: one range of addresses, whose end is mapped as the pool grows."""

from ctypes import c_int

from .allocator import PAGE_BYTES, Allocator, Budgets, Closes, CountsReserved, round_up
from .arenas import ArenaHeap
from .holes import Holes

PINNED = ON_DEVICE = 1
READ_WRITE = 3


class MappedHeap(ArenaHeap):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.holes = Holes()  # a block may span mappings
        self.base = self.range_bytes = None

    def grow(self, size_bytes):
        if not self.base:
            self.range_bytes = round_up(self.gpu.total_bytes(), PAGE_BYTES)
            self.base = self.gpu.make("cuMemAddressReserve", self.range_bytes, 0, 0, 0)
        # A mapping that is still owed lies where the next would go.
        if not self.base or self.gpu.owed:
            return
        end = self.base + self.chunk_bytes
        idle_bytes = end - self.holes.start_before.get(end, end)
        more_bytes = round_up(size_bytes - idle_bytes, PAGE_BYTES)
        is_allowed = self.chunk_bytes + more_bytes <= min(self.range_bytes, self.budget_bytes)
        if is_allowed and self.map(end, more_bytes):
            self.chunks[end] = more_bytes
            self.chunk_bytes += more_bytes
            self.holes.give(end, more_bytes)

    def map(self, address, size_bytes):
        gpu = self.gpu
        properties = (c_int * 8)(PINNED, 0, ON_DEVICE, gpu.index)
        if not (handle := gpu.make("cuMemCreate", size_bytes, properties, 0)):
            return False
        is_mapped = not gpu.call("cuMemMap", address, size_bytes, 0, handle, 0)
        gpu.give_back("cuMemRelease", handle, size_bytes=0 if is_mapped else size_bytes)
        access = (c_int * 3)(ON_DEVICE, gpu.index, READ_WRITE)
        if is_mapped and gpu.call("cuMemSetAccess", address, size_bytes, access, 1):
            gpu.give_back("cuMemUnmap", address, size_bytes, size_bytes=size_bytes)
            return False
        return is_mapped

    def close(self):
        self.release()
        while self.chunks:
            self.gpu.give_back("cuMemUnmap", *self.chunks.popitem())
        self.chunk_bytes = 0
        if self.base:
            self.gpu.give_back("cuMemAddressFree", self.base, self.range_bytes)


class VmmPool(Budgets, CountsReserved, Closes, Allocator):
    heap_class = MappedHeap
    keeps_memory = True
