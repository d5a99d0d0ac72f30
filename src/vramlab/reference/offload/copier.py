"""A model's copy stream, and its ordering with the streams that use the weights.

Callers make the owning device current.
"""

import ctypes
import mmap
from collections.abc import Iterable

from vramlab.gpu import Driver, DriverError, InvalidValue, OutOfMemory
from vramlab.reference.offload.pinned import SMALLEST_PINNED_BYTES, PinnedPool, locked_bytes
from vramlab.reference.offload.weights import Group, HostRange

_USE_ENDED = -1  # the one event that is not a group's


class Copier:
    def __init__(self, driver: Driver, pool: PinnedPool | None) -> None:
        self._driver = driver
        self._pool = pool
        self._pinned_parts: dict[HostRange, HostRange] = {}
        self._events: dict[int, int] = {}
        self.stream = driver.create_stream()
        self.may_block = True
        """Whether a streamed weight is pageable, so that the host may have to wait for its copy."""

    def send(self, index: int, group: Group, address: int, part: range) -> int:
        """Copy what falls within `part` of a group at `address`, and say how many bytes that is."""
        sent_bytes = 0
        for weight, offset in zip(group.weights, group.offsets, strict=True):
            shift = address + offset - weight.address
            for piece in self._pieces(weight):
                start = max(piece.address + shift, part.start)
                if (size_bytes := min(piece.end + shift, part.stop) - start) > 0:
                    self._copy(start, HostRange(start - shift, size_bytes))
                    sent_bytes += size_bytes
        self._record(index, self.stream)
        return sent_bytes

    def order_use_after_copy(self, index: int, stream: int) -> None:
        if index in self._events:
            self._driver.wait_event(stream, self._events[index])

    def order_copies_after_use(self, stream: int) -> None:
        """After this, whatever `stream` has read may be overwritten, or freed, by the copier."""
        if self._record(_USE_ENDED, stream):
            self._driver.wait_event(self.stream, self._events[_USE_ENDED])

    def wait(self) -> None:
        self._driver.synchronize_stream(self.stream)

    def pin_only(self, weights: Iterable[HostRange]) -> None:
        """Pin as many of these as the pool allows, and unpin all others."""
        if self._pool is None:
            return
        wanted = dict.fromkeys(weights)
        for weight in self._pinned_parts.keys() - wanted:
            self.wait()
            self._pool.unpin(weight)
            del self._pinned_parts[weight]
        for weight in wanted:
            if weight not in self._pinned_parts and (part := self._pool.pin(weight)):
                self._pinned_parts[weight] = part
        pageable = wanted.keys() - self._pinned_parts
        self.may_block = any(weight.size_bytes >= SMALLEST_PINNED_BYTES for weight in pageable)

    def stop_pinning(self) -> None:
        self.pin_only([])
        self._pool, self.may_block = None, True

    def pinned_bytes(self) -> int:
        return sum(map(locked_bytes, self._pinned_parts.values()))

    def close(self) -> None:
        self.wait()
        self.pin_only([])
        while self._events:
            self._driver.destroy_event(self._events.popitem()[1])
        self._driver.destroy_stream(self.stream)

    def _record(self, key: int, stream: int) -> bool:
        """Record an event. If the driver will not, wait for the stream, so that none is needed."""
        try:
            if key not in self._events:
                self._events[key] = self._driver.create_event()
            self._driver.record_event(self._events[key], stream)
        except DriverError:
            self._driver.synchronize_stream(stream)
            return False
        return True

    def _pieces(self, weight: HostRange) -> list[HostRange]:
        """One copy may not run across both pinned and pageable memory."""
        part = self._pinned_parts.get(weight, weight)
        head = HostRange(weight.address, part.address - weight.address)
        tail = HostRange(part.end, weight.end - part.end)
        return [piece for piece in (head, part, tail) if piece.size_bytes]

    def _copy(self, destination: int, source: HostRange) -> None:
        try:
            self._driver.copy(destination, *source, self.stream)
        # Someone else has pinned a part of it; or a second GPU is breaking pinned copies.
        except (InvalidValue, OutOfMemory):
            self._copy_through_fresh_pages(destination, source)

    def _copy_through_fresh_pages(self, destination: int, source: HostRange) -> None:
        # The driver has staged a pageable source by the time that it returns.
        with mmap.mmap(-1, source.size_bytes) as pages:
            address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
            ctypes.memmove(address, *source)
            self._driver.copy(destination, address, source.size_bytes, self.stream)
