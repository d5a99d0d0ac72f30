"""Freed blocks that wait behind events."""

import collections

from .allocator import Heap


class DeferringHeap(Heap):
    """A design adds `reclaim(block)`, which is called once the block's streams are done with it."""

    def __init__(self, gpu):
        super().__init__(gpu)
        self.queues = {}  # by stream, in the order freed, so that only the first needs a query
        self.awaited = {}  # how many streams each block still waits for

    def give(self, block):
        self.defer(block, block.streams)

    def defer(self, block, streams):
        self.awaited[block.address] = len(streams)
        for stream in streams:
            event = self.gpu.mark(stream)
            self.queues.setdefault(stream, collections.deque()).append((event, block))

    def poll(self):
        for stream, queue in list(self.queues.items()):
            while queue and self.gpu.is_past(queue[0][0]):
                event, block = queue.popleft()
                self.gpu.discard(event)
                self.awaited[block.address] -= 1
                if not self.awaited[block.address]:
                    del self.awaited[block.address]
                    self.reclaim(block)
            if not queue:
                del self.queues[stream]

    def release(self):
        self.gpu.wait()
        self.poll()
