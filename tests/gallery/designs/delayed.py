"""No cache, but frees reach the driver late. A shortage, a trim or close() drains them."""

import threading
from contextlib import suppress

from .allocator import (
    PAGE_BYTES,
    Allocator,
    Budgets,
    Closes,
    CountsReserved,
    GiB,
    RecordsStreams,
    Trims,
    round_up,
)
from .driver import DriverError
from .waiting import DeferringHeap


class DelayingHeap(DeferringHeap):
    def round(self, size_bytes):
        is_large = size_bytes > PAGE_BYTES // 2
        return round_up(size_bytes, PAGE_BYTES) if is_large else super().round(size_bytes)

    def take(self, size_bytes, stream):
        return self.from_driver(size_bytes)

    def reclaim(self, block):
        self.to_driver(block.address)


class BatchingHeap(DelayingHeap):
    MOST_BLOCKS, MOST_BYTES = 1000, 6 * GiB
    batch_bytes = 0

    def give(self, block):
        super().give(block)
        self.batch_bytes += block.size_bytes
        if len(self.awaited) >= self.MOST_BLOCKS or self.batch_bytes >= self.MOST_BYTES:
            self.release()

    def release(self):
        with suppress(DriverError):  # the next batch takes these too
            super().release()
            self.batch_bytes = 0


class Batched(RecordsStreams, Trims, CountsReserved, Budgets, Closes, Allocator):
    """After Numba's pending deallocations: frees are made together, by count or by size."""

    heap_class = BatchingHeap


class Reaped(RecordsStreams, Trims, CountsReserved, Closes, Allocator):
    """After jemalloc's background thread, which makes the frees every so often."""

    heap_class = DelayingHeap
    PERIOD_S = 0.025

    def __init__(self, setup):
        super().__init__(setup)
        self.is_closing = threading.Event()
        self.reaper = threading.Thread(target=self.reap, daemon=True)
        self.reaper.start()

    def reap(self):
        while not self.is_closing.wait(self.PERIOD_S):
            with self.lock, suppress(DriverError):
                for heap in self.used_heaps:
                    heap.poll()

    def close(self):
        self.is_closing.set()
        self.reaper.join()
        super().close()
