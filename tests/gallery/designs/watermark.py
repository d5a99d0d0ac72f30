"""After a pool with a release threshold: whole blocks by size, most of which go above a mark."""

import collections

from .allocator import (
    Allocator,
    Budgets,
    Closes,
    CountsLive,
    CountsReserved,
    GiB,
    RecordsStreams,
    Trims,
    one_for_the_process,
)
from .delayed import DelayingHeap
from .driver import WITHOUT_TIMING, DriverError

HIGH_MARK_BYTES = 3 * GiB


class WatermarkHeap(DelayingHeap):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.idle = collections.defaultdict(collections.deque)  # addresses by size
        self.idle_bytes = 0

    def take(self, size_bytes, stream):
        self.poll()
        if addresses := self.idle.get(size_bytes):
            self.idle_bytes -= size_bytes
            return addresses.popleft()
        return self.from_driver(size_bytes)

    def give(self, block):
        """Raises, with nothing changed, if a stream cannot be marked."""
        events = {}
        for stream in block.streams:
            events[stream] = event = self.gpu.make("cuEventCreate", WITHOUT_TIMING)
            if not event or self.gpu.call("cuEventRecord", event, stream):
                for event in events.values():
                    self.gpu.discard(event)
                raise DriverError("the block's streams cannot be marked")
        self.awaited[block.address] = len(events)
        for stream, event in events.items():
            self.queues.setdefault(stream, collections.deque()).append((event, block))

    def reclaim(self, block):
        self.idle[block.size_bytes].append(block.address)
        self.idle_bytes += block.size_bytes
        if self.idle_bytes > HIGH_MARK_BYTES:
            self.shed(HIGH_MARK_BYTES // 4)

    def shed(self, kept_bytes):
        for size_bytes, addresses in list(self.idle.items()):
            while addresses and self.idle_bytes > kept_bytes:
                self.idle_bytes -= size_bytes
                self.to_driver(addresses.popleft())
            if not addresses:
                del self.idle[size_bytes]

    def release(self):
        super().release()
        self.shed(0)


class Watermark(RecordsStreams, Trims, CountsLive, CountsReserved, Budgets, Closes, Allocator):
    heap_class = WatermarkHeap


watermark = one_for_the_process(Watermark)
