"""After Paddle's buddy allocator: chunks that are halved and joined, and larger blocks apart."""

import collections

from .allocator import (
    PAGE_BYTES,
    Allocator,
    CountsLive,
    MiB,
    RecordsStreams,
    Trims,
    power_of_two,
    round_up,
)
from .waiting import DeferringHeap

CHUNK_BYTES = 128 * MiB


class BuddyHeap(DeferringHeap):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.idle = collections.defaultdict(dict)  # by size: the chunk of each address
        self.chunk_of = {}  # for the blocks that are out

    def round(self, size_bytes):
        if size_bytes > CHUNK_BYTES:
            return round_up(size_bytes, PAGE_BYTES)
        return power_of_two(super().round(size_bytes))

    def take(self, size_bytes, stream):
        self.poll()
        if size_bytes > CHUNK_BYTES:
            return self.from_driver(size_bytes)
        room_bytes = size_bytes
        while room_bytes <= CHUNK_BYTES and not self.idle[room_bytes]:
            room_bytes *= 2
        if room_bytes > CHUNK_BYTES and not (room_bytes := self.grow(size_bytes)):
            return None
        address, chunk = self.idle[room_bytes].popitem()
        while room_bytes > size_bytes:
            room_bytes //= 2
            self.idle[room_bytes][address + room_bytes] = chunk
        self.chunk_of[address] = chunk
        return address

    def grow(self, size_bytes):
        """The size of the new chunk, which is smaller where a whole one does not fit."""
        chunk_bytes = CHUNK_BYTES
        while chunk_bytes >= max(size_bytes, PAGE_BYTES):
            if chunk := self.from_driver(chunk_bytes):
                self.idle[chunk_bytes][chunk] = chunk
                return chunk_bytes
            chunk_bytes //= 2
        return None

    def reclaim(self, block):
        address, size_bytes = block.address, block.size_bytes
        if size_bytes > CHUNK_BYTES:
            self.to_driver(address)
            return
        chunk = self.chunk_of.pop(address)
        while size_bytes < self.chunks[chunk]:
            buddy = chunk + ((address - chunk) ^ size_bytes)
            if self.idle[size_bytes].pop(buddy, None) is None:
                break
            address, size_bytes = min(address, buddy), 2 * size_bytes
        self.idle[size_bytes][address] = chunk

    def release(self):
        super().release()
        for chunk, size_bytes in list(self.chunks.items()):
            if self.idle.get(size_bytes, {}).pop(chunk, None):
                self.to_driver(chunk)


class Buddy(RecordsStreams, Trims, CountsLive, Allocator):
    heap_class = BuddyHeap
    rejects_bad_frees = True
