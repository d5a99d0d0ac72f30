"""Pinning weights where they lie, within one budget for the whole process."""

import functools
import mmap
import threading
from collections import Counter

from vramlab.gpu import Driver, DriverError
from vramlab.gpu.host_memory import pin_budget_bytes
from vramlab.reference.offload.weights import HostRange
from vramlab.sizes import KiB, round_up

SMALLEST_PINNED_BYTES = 64 * KiB
"""Drivers stage a smaller copy without blocking, so pinning it would gain nothing."""
_ALREADY_PINNED = 712


class PinnedPool:
    def __init__(self, driver: Driver, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.pinned_bytes = 0
        self._driver = driver
        self._parts: dict[HostRange, HostRange] = {}  # the pinned part of each weight
        self._users: Counter[HostRange] = Counter()
        self._lock = threading.Lock()

    def pin(self, weight: HostRange) -> HostRange | None:
        """The part of `weight` that is now pinned, or None if it all stays as it was."""
        with self._lock:
            part = self._parts.get(weight) or self._pin_most_of(weight)
            if part:
                self._parts[weight] = part
                self._users[weight] += 1
            return part

    def unpin(self, weight: HostRange) -> None:
        """Undo one successful `pin`. The caller's copies from it must have finished."""
        with self._lock:
            if self._users[weight] == 1:
                self._driver.unpin(self._parts[weight].address)
                self.pinned_bytes -= locked_bytes(self._parts.pop(weight))
            self._users[weight] -= 1
            if not self._users[weight]:
                del self._users[weight]

    def _pin_most_of(self, weight: HostRange) -> HostRange | None:
        """All of it, or else the pages that it does not share with a pinned neighbour."""
        if weight.size_bytes < SMALLEST_PINNED_BYTES:
            return None
        for part in (weight, _whole_pages_of(weight)):
            if not self._fits_budget(part):
                break
            try:
                if self._pin_unless_taken(part):
                    return part
            except DriverError:  # the system's own limit, as under WSL; pageable still works
                break
        return None

    def _fits_budget(self, part: HostRange) -> bool:
        return self.pinned_bytes + locked_bytes(part) <= self.budget_bytes

    def _pin_unless_taken(self, part: HostRange) -> bool:
        if self._overlaps_pinned(part):  # CUDA would refuse, but HIP does not check
            return False
        try:
            self._driver.pin(*part)
        except DriverError as error:
            if error.code == _ALREADY_PINNED:
                return False
            raise
        self.pinned_bytes += locked_bytes(part)
        return True

    def _overlaps_pinned(self, part: HostRange) -> bool:
        start, end = part.address, part.end
        if any(start < ours.end and ours.address < end for ours in self._parts.values()):
            return True
        return self._driver.is_pinned(start) or self._driver.is_pinned(end - 1)


@functools.cache
def pinned_pool(driver: Driver) -> PinnedPool:
    """The process's pool."""
    return PinnedPool(driver, pin_budget_bytes())


def locked_bytes(part: HostRange) -> int:
    """Pinning locks every page that a range touches."""
    return round_up(part.address % mmap.PAGESIZE + part.size_bytes, mmap.PAGESIZE)


def _whole_pages_of(weight: HostRange) -> HostRange:
    start = round_up(weight.address, mmap.PAGESIZE)
    return HostRange(start, weight.end - weight.end % mmap.PAGESIZE - start)
