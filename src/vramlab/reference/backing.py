"""Where a device's new regions come from: mapped arenas if they work, else plain segments.

Segments have the sizes and the slack of PyTorch's native allocator. `Pool` chooses among them as it
does, and `Heap` tries nothing else until it would have given up. So no trace needs more memory
here than there, whereas a rule that differs sooner wins on some traces and loses on others.
"""

import logging
from contextlib import suppress
from functools import cached_property

from vramlab.gpu import Driver, DriverError, OutOfMemory
from vramlab.reference import self_check
from vramlab.reference.arena import Arena
from vramlab.reference.books import Books
from vramlab.reference.regions import Region, Segment
from vramlab.sizes import MiB, round_up

SMALL_BYTES = MiB
"""Blocks up to this size are kept apart, so that they do not split the holes of large ones."""
PAGE_BYTES = 2 * MiB
_SHARED_SEGMENT_BYTES = 20 * MiB
SHARING_SIZES = range(SMALL_BYTES + 1, _SHARED_SEGMENT_BYTES // 2)
"""A segment for such a block is made larger, for later ones to share."""

_log = logging.getLogger("vramlab")


class Backing:
    def __init__(self, driver: Driver, device: int, books: Books, *, mapping: bool) -> None:
        self._driver = driver
        self._device = device
        self._books = books
        self._wants_mapping = mapping

    @cached_property
    def maps_pages(self) -> bool:
        """Decided at the first growth. If the card is too full to check, at the next one."""
        if not (self._wants_mapping and self._driver.supports_mapping(self._device)):
            return False
        defect = self._find_defect()
        if defect:
            _log.warning("device %d: using plain segments, because %s", self._device, defect)
        return not defect

    def new_region(self, size_bytes: int, *, snug: bool) -> Region:
        """A region with room for this block. A `snug` one takes nothing for later blocks."""
        if self.maps_pages:
            # Some drivers run out of addresses to reserve long before they run out of memory.
            with suppress(OutOfMemory):
                return Arena(self._driver, self._device, self._books, self._page_bytes())
        if snug or size_bytes <= SMALL_BYTES:
            return Segment(self._driver, self._books, round_up(size_bytes, PAGE_BYTES), 0)
        if size_bytes in SHARING_SIZES:
            size_bytes = _SHARED_SEGMENT_BYTES
        # A rest that is itself small could serve no request of this pool.
        return Segment(self._driver, self._books, round_up(size_bytes, PAGE_BYTES), SMALL_BYTES)

    def footprint_bytes(self, size_bytes: int) -> int:
        """What each of many snug blocks of this size costs the card."""
        if self.maps_pages or size_bytes == 0:
            return size_bytes
        segment_bytes = round_up(size_bytes, PAGE_BYTES)
        return segment_bytes // (segment_bytes // size_bytes)

    def _find_defect(self) -> str | None:
        try:
            page_bytes = self._page_bytes()
            self._books.check_spill(self_check.PROBE_PAGES * page_bytes)
            return self_check.mapping_defect(self._driver, self._device, page_bytes)
        except MemoryError:
            raise
        except DriverError as error:
            return str(error)

    def _page_bytes(self) -> int:
        return round_up(PAGE_BYTES, self._driver.granularity_bytes(self._device))
