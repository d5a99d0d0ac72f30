"""After PyTorch's caching allocator: segments for each stream, and frees deferred behind events.

A block goes straight back to its own stream, unless others were recorded on it.
"""

from .allocator import (
    PAGE_BYTES,
    Allocator,
    Budgets,
    Closes,
    CountsLive,
    CountsReserved,
    MiB,
    RecordsStreams,
    Trims,
    round_up,
)
from .holes import HolesByStream
from .waiting import DeferringHeap

SEGMENT_BYTES = 20 * MiB


class SegmentHeap(DeferringHeap):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.lists = HolesByStream(self.chunks)

    def round(self, size_bytes):
        return round_up(size_bytes, 512)

    def take(self, size_bytes, stream):
        self.poll()
        is_medium = MiB < size_bytes < SEGMENT_BYTES // 2
        return self.cut(size_bytes, stream, SEGMENT_BYTES if is_medium else PAGE_BYTES)

    def take_in_shortage(self, size_bytes, stream):
        self.release(heir=stream)
        return self.cut(size_bytes, stream, PAGE_BYTES)

    def cut(self, size_bytes, stream, unit_bytes):
        own, segment_bytes = self.lists[stream], round_up(size_bytes, unit_bytes)
        if not own.fits(size_bytes) and (start := self.from_driver(segment_bytes)):
            own.give(start, segment_bytes)
        return own.take(size_bytes)

    def give(self, block):
        if others := block.recorded - {block.stream}:
            self.defer(block, others)
        else:
            self.reclaim(block)

    def reclaim(self, block):
        self.lists[block.stream].give(block.address, block.size_bytes)

    def release(self, heir=0):
        """Idle segments go to the driver. The holes in the others go to the heir."""
        super().release()
        for start in self.lists.gather(heir):
            self.to_driver(start)


class Segments(RecordsStreams, Trims, CountsLive, CountsReserved, Budgets, Closes, Allocator):
    heap_class = SegmentHeap
    rejects_bad_frees = True
