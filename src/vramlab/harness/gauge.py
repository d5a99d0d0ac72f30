"""One card's figure of used memory, read as finely as its driver and its other users allow.

A process measures each card once, when it first reads it. Some drivers count small
blocks by whole chunks, all charge something for a stream, and a desktop's figure never rests.
"""

import contextlib
import os
from collections import deque
from collections.abc import Generator

from vramlab.gpu import Driver
from vramlab.gpu.smi import open_smi
from vramlab.outcomes import NotRun
from vramlab.sizes import MiB, round_up
from vramlab.steps.common import DRIVER_SLACK_BYTES

MOST_NOISE_BYTES = 15 * DRIVER_SLACK_BYTES  # tests then work 16 times as long
_STEADY_READINGS = 4
_FLOOR_READINGS = 256
_TRIALS = 16
_PROBE_BYTES = MiB
_MOST_PROBES = 2048
_TELLTALE_BYTES = 32 * MiB
_TRIAL_STREAMS = 8


class Gauge:
    def __init__(self, driver: Driver, device: int) -> None:
        self._driver, self._device = driver, device
        self.is_own = False  # whether the figure is SMI's for this process, not the whole card's
        self.chunk_bytes = 0  # by which small blocks are counted, if that is above the slack
        self.stream_bytes = 0
        self.noise_bytes = 0  # by which two settled readings of an idle process may differ
        self.first_bytes = 0

    def calibrate(self, *, exclusive: bool | None, has_ledger: bool) -> None:
        self._driver.memory_info(self._device)  # SMI lists only a process that has a context
        self.is_own = exclusive is False and self._is_own_figure_alive()
        self.first_bytes = self.raw_bytes()
        count = _TRIALS if exclusive or self.is_own else _FLOOR_READINGS
        if len({self.raw_bytes() for _ in range(count)}) > 1:
            floors = [self._floor_bytes() for _ in range(_TRIALS)]
            self.noise_bytes = round_up(3 * (max(floors) - min(floors)) + 1, MiB)
        if has_ledger:
            return
        with contextlib.suppress(NotRun, MemoryError), self._driver.using(self._device):
            self.chunk_bytes = self._measure_chunk()
            self.stream_bytes = self._measure_stream()

    def raw_bytes(self) -> int:
        if not self.is_own:
            free_bytes, total_bytes = self._driver.memory_info(self._device)
            return total_bytes - free_bytes
        if (own_bytes := self._own_bytes()) is None:
            raise NotRun("the card is shared, and SMI no longer gives this process's own memory")
        return own_bytes

    def fine_bytes(self) -> int:
        """A settled reading, less what is counted only because it shares a chunk with a block."""
        used_bytes = self.steady_bytes()
        if not self.chunk_bytes:
            return used_bytes
        if self._driver.memory_info(self._device).free_bytes < self.chunk_bytes:
            # To make room for the last probe, the driver might empty a target's pool.
            raise NotRun("the driver counts by chunks, and the card is too full to see into them")
        spare_bytes = 0
        with contextlib.closing(self._probes()) as probes:
            for _ in probes:
                if self._has_risen_from(used_bytes):
                    return used_bytes - spare_bytes
                spare_bytes += _PROBE_BYTES
        raise NotRun(f"small blocks do not show in the memory use of device {self._device}")

    def steady_bytes(self) -> int:
        if 0 < self.noise_bytes <= MOST_NOISE_BYTES:
            return self._floor_bytes()
        latest: deque[int] = deque(maxlen=_STEADY_READINGS)
        for _ in range(0 if self.noise_bytes else _FLOOR_READINGS):
            latest.append(self.raw_bytes())
            if latest.count(latest[0]) == _STEADY_READINGS:
                return latest[0]
        raise NotRun(f"memory use on device {self._device} keeps moving while this process is idle")

    def _own_bytes(self) -> int | None:
        card = open_smi(self._driver.vendor).card(self._driver.pci_address(self._device))
        return (card.processes or {}).get(os.getpid())

    def _is_own_figure_alive(self) -> bool:
        """SMI may give 0 for ever, or in a container the figure of another process."""
        driver = self._driver
        if (before_bytes := self._own_bytes()) is None:
            return False
        with driver.using(self._device), contextlib.ExitStack() as undo:
            with contextlib.suppress(MemoryError):
                undo.callback(driver.free, driver.allocate(_TELLTALE_BYTES))
            return (self._own_bytes() or 0) - before_bytes >= _TELLTALE_BYTES // 2

    def _floor_bytes(self) -> int:
        """What others take and give back only ever adds to a reading."""
        return min(self.raw_bytes() for _ in range(_FLOOR_READINGS))

    def _has_risen_from(self, used_bytes: int) -> bool:
        count = _FLOOR_READINGS if self.noise_bytes else 1
        return all(self.raw_bytes() > used_bytes + self.noise_bytes for _ in range(count))

    def _probes(self) -> Generator[None, None, None]:
        """Takes one more small block at each turn, and gives all back once it is closed."""
        driver = self._driver
        with driver.using(self._device), contextlib.ExitStack() as undo:
            for _ in range(_MOST_PROBES):
                try:
                    undo.callback(driver.free, driver.allocate(_PROBE_BYTES))
                except MemoryError:
                    driver.take_pending_error()
                    return
                yield

    def _measure_chunk(self) -> int:
        least_bytes = DRIVER_SLACK_BYTES + self.noise_bytes
        first_bytes = last_bytes = self.steady_bytes()
        with contextlib.closing(self._probes()) as probes:
            for _ in probes:
                before_bytes, last_bytes = last_bytes, self.steady_bytes()
                if last_bytes - before_bytes > least_bytes:
                    return round_up(last_bytes - before_bytes + self.noise_bytes, _PROBE_BYTES)
                if last_bytes - first_bytes > least_bytes:
                    break
        return 0

    def _measure_stream(self) -> int:
        driver, before_bytes = self._driver, self.fine_bytes()
        with contextlib.ExitStack() as undo:
            undo.callback(driver.destroy_event, event := driver.create_event())
            for _ in range(_TRIAL_STREAMS):
                undo.callback(driver.destroy_stream, stream := driver.create_stream())
                driver.record_event(event, stream)  # a stream may get its queue at its first use
                driver.synchronize_stream(stream)
            cost_bytes = self.fine_bytes() - before_bytes
        return cost_bytes // _TRIAL_STREAMS if cost_bytes > self.noise_bytes else 0
