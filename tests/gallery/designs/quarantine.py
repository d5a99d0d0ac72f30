"""After AddressSanitizer: no cache, but freed blocks are held for a while, so misuse shows."""

import collections

from .allocator import Allocator, Closes, CountsLive, Heap, MiB, RecordsStreams

MOST_BLOCKS, MOST_BYTES = 48, 256 * MiB


class QuarantineHeap(Heap):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.held = collections.deque()
        self.held_bytes = 0

    def take(self, size_bytes, stream):
        return self.from_driver(size_bytes)

    def give(self, block):
        self.held.append(block)
        self.held_bytes += block.size_bytes
        while len(self.held) > MOST_BLOCKS or self.held_bytes > MOST_BYTES:
            self.release_oldest()

    def release_oldest(self):
        for stream in self.held[0].streams:
            self.gpu.wait_for(stream)
        block = self.held.popleft()
        self.held_bytes -= block.size_bytes
        self.to_driver(block.address)

    def release(self):
        while self.held:
            self.release_oldest()


class Quarantine(RecordsStreams, CountsLive, Closes, Allocator):
    heap_class = QuarantineHeap
    rejects_bad_frees = True
    call_cost = "high"  # on a card, every call reaches the driver
