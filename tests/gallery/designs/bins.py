"""Bins of fixed sizes, with something else behind them for larger blocks."""

import bisect
import collections

from .allocator import (
    Allocator,
    Closes,
    CountsLive,
    CountsReserved,
    Heap,
    MiB,
    Trims,
    one_for_the_process,
    power_of_two,
)
from .stream_lists import StreamListsHeap


class BinningHeap(StreamListsHeap):
    LARGEST_BIN_BYTES = MiB
    BLOCKS_IN_A_SLAB = 128

    def __init__(self, gpu):
        super().__init__(gpu)
        self.bins = collections.defaultdict(list)  # by size and stream
        self.slabs = {}  # sizes by address

    def round(self, size_bytes):
        size_bytes = super().round(size_bytes)
        return power_of_two(size_bytes) if size_bytes <= self.LARGEST_BIN_BYTES else size_bytes

    def take(self, size_bytes, stream):
        if size_bytes > self.LARGEST_BIN_BYTES:
            return super().take(size_bytes, stream)
        idle = self.bins[size_bytes, stream]
        for slab_bytes in (self.BLOCKS_IN_A_SLAB * size_bytes, size_bytes):
            if not idle and (start := super().take(slab_bytes, stream)):
                self.slabs[start] = slab_bytes
                idle += range(start, start + slab_bytes, size_bytes)
        return idle.pop() if idle else None

    def give(self, block):
        if block.size_bytes > self.LARGEST_BIN_BYTES:
            super().give(block)
        else:
            self.bins[block.size_bytes, block.stream].append(block.address)

    def take_in_shortage(self, size_bytes, stream):
        self.release(heir=stream)
        return self.take(size_bytes, stream)

    def release(self, heir=0):
        """Idle slabs go upstream. The idle blocks of the others go to the heir's bins."""
        self.gpu.wait()
        starts, idle = sorted(self.slabs), collections.defaultdict(list)
        while self.bins:
            (size_bytes, _), addresses = self.bins.popitem()
            for address in addresses:
                idle[starts[bisect.bisect(starts, address) - 1], size_bytes].append(address)
        for (start, size_bytes), addresses in idle.items():
            if len(addresses) * size_bytes == self.slabs[start]:
                self.lists[heir].give(start, self.slabs.pop(start))
            else:
                self.bins[size_bytes, heir] += addresses
        super().release()


class CappedHeap(Heap):
    BIN_BYTES = tuple(8**power for power in range(3, 8))
    CAP_BYTES = 6 * MiB - 1

    def __init__(self, gpu):
        super().__init__(gpu)
        self.bins = {size_bytes: {} for size_bytes in self.BIN_BYTES}  # a queue for each stream
        self.cached_bytes = 0

    def round(self, size_bytes):
        return next((each for each in self.BIN_BYTES if each >= size_bytes), size_bytes)

    def take(self, size_bytes, stream):
        queues = self.bins.get(size_bytes, {})
        for donor in [stream] if stream in queues else queues:
            event, address = queues[donor][0]
            if donor == stream or self.gpu.is_past(event):
                queues[donor].popleft()
                if not queues[donor]:
                    del queues[donor]
                self.gpu.discard(event)
                self.cached_bytes -= size_bytes
                return address
        return self.from_driver(size_bytes)

    def give(self, block):
        queues = self.bins.get(block.size_bytes)
        if queues is None or self.cached_bytes + block.size_bytes > self.CAP_BYTES:
            self.gpu.wait_for(block.stream)
            self.to_driver(block.address)
            return
        entry = (self.gpu.mark(block.stream), block.address)
        queues.setdefault(block.stream, collections.deque()).append(entry)
        self.cached_bytes += block.size_bytes

    def release(self):
        self.gpu.wait()
        for queues in self.bins.values():
            while queues:
                for event, address in queues.popitem()[1]:
                    self.gpu.discard(event)
                    self.to_driver(address)
        self.cached_bytes = 0


class Binning(Trims, CountsLive, CountsReserved, Allocator):
    """After RMM's binning resource: slabs of one size each, cut from a pool that has the rest."""

    heap_class = BinningHeap


class CappedBins(Trims, Closes, Allocator):
    """After CUB's caching allocator: bins in powers of 8, and a cap on what they hold together."""

    heap_class = CappedHeap


binning = one_for_the_process(Binning)
