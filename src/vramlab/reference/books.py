"""What one device's memory is used for, and how much more of it may be taken."""

import threading
from typing import NamedTuple

from vramlab.gpu import Driver, host
from vramlab.sizes import MiB, format_size


class Stats(NamedTuple):
    allocated_bytes: int
    """Held by callers, with each block rounded up to the alignment."""
    reserved_bytes: int
    """Taken from the driver: what is allocated, and the cache."""
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    budget_bytes: int
    capacity_bytes: int


class OutOfMemoryError(MemoryError):
    """There is no room for a request. Nothing was moved or lost, so it can be made again."""

    def __init__(self, device: int, requested_bytes: int, free_bytes: int, stats: Stats) -> None:
        super().__init__(device, requested_bytes, free_bytes, stats)
        self.device = device
        self.requested_bytes = requested_bytes
        self.free_bytes = free_bytes
        self.stats = stats

    def __str__(self) -> str:
        stats = self.stats
        has_budget = stats.budget_bytes < stats.capacity_bytes
        return (
            f"out of memory on device {self.device}: requested {format_size(self.requested_bytes)}"
            f"; capacity {format_size(stats.capacity_bytes)}, free {format_size(self.free_bytes)}"
            f", allocated {format_size(stats.allocated_bytes)}"
            f", reserved but idle {format_size(stats.reserved_bytes - stats.allocated_bytes)}"
            + (f", budget {format_size(stats.budget_bytes)}" if has_budget else "")
        )


class Books:
    def __init__(self, driver: Driver, device: int) -> None:
        self._driver = driver
        self._device = device
        self._may_spill = host.may_spill()
        self.capacity_bytes = self.budget_bytes = driver.describe(device).total_bytes
        # What callers hold is counted in two parts, so that a call takes one lock and not two.
        self.locked_bytes = 0
        """The sum of the changes that were made under the heap's lock."""
        self.unlocked_bytes = 0
        """The sum of the others, which go through `count_allocated`."""
        self._counting = threading.RLock()
        self.peak_allocated_bytes = 0
        self.reserved_bytes = self.peak_reserved_bytes = 0

    @property
    def allocated_bytes(self) -> int:
        with self._counting:
            return self.unlocked_bytes + self.locked_bytes

    def count_allocated(self, change_bytes: int) -> None:
        with self._counting:
            self.unlocked_bytes += change_bytes

    def count_reserved(self, change_bytes: int) -> None:
        self.reserved_bytes += change_bytes
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes)

    def check_growth(self, size_bytes: int) -> None:
        """Raise MemoryError unless the driver may be asked for this much more."""
        if self.reserved_bytes + size_bytes > self.budget_bytes:
            raise MemoryError("over budget")
        self.check_spill(size_bytes)

    def check_spill(self, size_bytes: int) -> None:
        # Linux refuses what does not fit. Windows hands out system memory instead, silently.
        if self._may_spill and size_bytes > self._usable_free_bytes():
            raise MemoryError("would spill into system memory")

    def room_bytes(self) -> int:
        """How much more callers could hold, if the cache were perfectly packed."""
        reachable_bytes = min(self.budget_bytes, self.reserved_bytes + self._usable_free_bytes())
        return reachable_bytes - self.allocated_bytes

    def stats(self) -> Stats:
        return Stats(*(getattr(self, field) for field in Stats._fields))

    def out_of_memory(self, requested_bytes: int) -> OutOfMemoryError:
        free_bytes = self._driver.memory_info(self._device).free_bytes
        return OutOfMemoryError(self._device, requested_bytes, free_bytes, self.stats())

    def _usable_free_bytes(self) -> int:
        # Others may take memory between this reading and our request.
        margin_bytes = min(self.capacity_bytes // 64, 256 * MiB) if self._may_spill else 0
        return max(0, self._driver.memory_info(self._device).free_bytes - margin_bytes)
