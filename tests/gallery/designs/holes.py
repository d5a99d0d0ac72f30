"""Idle ranges, handed out by best fit."""

import bisect


class Holes:
    def __init__(self, walls=()):
        self.walls = walls  # where chunks start: neighbours are not joined across these
        self.size_at, self.start_before, self.by_size = {}, {}, []

    def fits(self, size_bytes):
        return bool(self.by_size) and self.by_size[-1][0] >= size_bytes

    def take(self, size_bytes):
        if not self.fits(size_bytes):
            return None
        room_bytes, start = self.by_size[bisect.bisect(self.by_size, (size_bytes,))]
        self.remove(start)
        if room_bytes > size_bytes:
            self._add(start + size_bytes, room_bytes - size_bytes)
        return start

    def give(self, start, size_bytes):
        end = start + size_bytes
        if end in self.size_at and end not in self.walls:
            size_bytes += self.remove(end)
        if start in self.start_before and start not in self.walls:
            start = self.start_before[start]
            size_bytes += self.remove(start)
        self._add(start, size_bytes)

    def absorb(self, other):
        while other.by_size:
            start = other.by_size[-1][1]
            self.give(start, other.remove(start))

    def remove(self, start):
        size_bytes = self.size_at.pop(start)
        del self.start_before[start + size_bytes]
        del self.by_size[bisect.bisect_left(self.by_size, (size_bytes, start))]
        return size_bytes

    def _add(self, start, size_bytes):
        self.size_at[start], self.start_before[start + size_bytes] = size_bytes, start
        bisect.insort(self.by_size, (size_bytes, start))


class HolesByStream(dict):
    def __init__(self, chunks):
        self.chunks = chunks

    def __missing__(self, stream):
        return self.setdefault(stream, Holes(self.chunks))

    def gather(self, heir):
        """Once the device is idle: gives every hole to one stream, but for the chunks it lists."""
        idle = Holes(self.chunks)
        while self:
            idle.absorb(self.popitem()[1])
        self[heir] = idle
        whole = [start for start, size in self.chunks.items() if idle.size_at.get(start) == size]
        for start in whole:
            idle.remove(start)
        return whole
