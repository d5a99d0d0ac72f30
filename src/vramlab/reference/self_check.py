"""Whether a device's driver maps pages correctly. Some Radeon drivers report success and do not."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from vramlab.gpu import Driver, InvalidValue

PROBE_PAGES = 2
_ROUNDS = 8  # writes are lost only some of the time
_SAMPLE_BYTES = 4096

_verdicts: dict[tuple[Driver, int], str | None] = {}
_checking = threading.RLock()


def mapping_defect(driver: Driver, device: int, page_bytes: int) -> str | None:
    """What is wrong with mapping on this device, if anything. A verdict lasts for the process.

    A failed call, as on a full card, is no verdict: it raises, and the next caller checks again.
    """
    with _checking:
        if (driver, device) not in _verdicts:
            with driver.using(device):
                _verdicts[driver, device] = _Probe(driver, device, page_bytes).find_defect()
        return _verdicts[driver, device]


class _Probe:
    def __init__(self, driver: Driver, device: int, page_bytes: int) -> None:
        self._driver = driver
        self._device = device
        self._page_bytes = page_bytes

    def find_defect(self) -> str | None:
        rounds_that_kept_memory = 0
        for number in range(_ROUNDS):
            with ExitStack() as reservation:
                pages = self._reserve(reservation)
                with ExitStack() as mappings:
                    for page in pages:
                        self._map(page, mappings)
                    if not self._hold_marks(pages, first_mark=1 + number * PROBE_PAGES):
                        return "fresh mappings lose writes or share memory"
                    if number == 0 and not self._is_one_range(pages):
                        return "a fill cannot span two mappings"
                    readings = self._read_free_bytes()
                readings |= self._read_free_bytes()
            # If a neighbour's use is moving, the readings differ and prove nothing.
            rounds_that_kept_memory += len(readings) == 1
        if rounds_that_kept_memory > _ROUNDS // 2:
            return "unmapping returns no memory"
        return None

    def _reserve(self, undo: ExitStack) -> range:
        size_bytes = PROBE_PAGES * self._page_bytes
        address = self._driver.reserve(size_bytes, self._page_bytes)
        undo.callback(self._driver.unreserve, address, size_bytes)
        return range(address, address + size_bytes, self._page_bytes)

    def _map(self, page: int, undo: ExitStack) -> None:
        handle = self._driver.create(self._page_bytes, self._device)
        undo.callback(self._driver.release, handle)
        self._driver.map(page, self._page_bytes, handle)
        undo.callback(self._driver.unmap, page, self._page_bytes)
        self._driver.set_access(page, self._page_bytes, [self._device])

    def _hold_marks(self, pages: range, first_mark: int) -> bool:
        """Write a different byte to each page, and only then read them all back."""
        marks = dict(enumerate(pages, first_mark))
        samples = {mark: ctypes.create_string_buffer(_SAMPLE_BYTES) for mark in marks}
        with self._own_stream() as stream:
            for mark, page in marks.items():
                self._driver.fill(page, mark, _SAMPLE_BYTES, stream)
            for mark, page in marks.items():
                self._driver.copy(ctypes.addressof(samples[mark]), page, _SAMPLE_BYTES, stream)
        return all(sample.raw == bytes([mark]) * _SAMPLE_BYTES for mark, sample in samples.items())

    def _is_one_range(self, pages: range) -> bool:
        """HIP 6.3 checks a fill against the one mapping in which it starts."""
        try:
            with self._own_stream() as stream:
                self._driver.fill(pages[1] - _SAMPLE_BYTES, 0, 2 * _SAMPLE_BYTES, stream)
        except InvalidValue:
            return False
        return True

    @contextmanager
    def _own_stream(self) -> Iterator[int]:
        """The default one may be busy for a long time."""
        stream = self._driver.create_stream()
        try:
            yield stream
        finally:
            self._driver.synchronize_stream(stream)
            self._driver.destroy_stream(stream)

    def _read_free_bytes(self) -> set[int]:
        return {self._driver.memory_info(self._device).free_bytes for _ in range(2)}
