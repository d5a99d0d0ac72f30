"""After RMM's pool: a free list for each stream, which another stream takes over by waiting."""

from .allocator import PAGE_BYTES, Allocator, Budgets, Closes, CountsReserved, Heap, MiB, round_up
from .holes import HolesByStream

CHUNK_BYTES = 256 * MiB


class StreamListsHeap(Heap):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.lists = HolesByStream(self.chunks)
        self.events = {}  # each is behind all the work that may still use its stream's list

    def take(self, size_bytes, stream):
        own = self.lists[stream]
        if address := own.take(size_bytes):
            return address
        donors = [other for other, holes in self.lists.items() if other != stream and holes.fits(1)]
        for donor in donors:
            if self.lists[donor].fits(size_bytes):
                self.gpu.follow(stream, self.events.get(donor))
                return self.lists[donor].take(size_bytes)
        if donors:
            self.merge(donors, stream)
        if not own.fits(size_bytes):
            self.grow(round_up(size_bytes, PAGE_BYTES), own)
        return own.take(size_bytes)

    def merge(self, donors, stream):
        for donor in donors:
            self.gpu.follow(stream, self.events.get(donor))
        # Whoever takes from the merged list must wait for the donors too.
        self.mark(stream)
        for donor in donors:
            self.lists[stream].absorb(self.lists[donor])

    def grow(self, needed_bytes, own):
        for size_bytes in sorted({max(CHUNK_BYTES, needed_bytes), needed_bytes}, reverse=True):
            if start := self.from_driver(size_bytes):
                own.give(start, size_bytes)
                return

    def give(self, block):
        self.mark(block.stream)
        self.lists[block.stream].give(block.address, block.size_bytes)

    def mark(self, stream):
        self.events[stream] = self.gpu.mark(stream, self.events.get(stream))

    def release(self):
        self.gpu.wait()
        while self.events:
            self.gpu.discard(self.events.popitem()[1])
        for start in self.lists.gather(heir=0):
            self.to_driver(start)


class StreamLists(Budgets, CountsReserved, Closes, Allocator):
    heap_class = StreamListsHeap
