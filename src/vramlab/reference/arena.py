"""A region that is mapped page by page, so that any idle page can go to any other request."""

from vramlab.gpu import Driver, InvalidValue
from vramlab.reference.books import Books
from vramlab.reference.regions import Region
from vramlab.sizes import round_up


class Arena(Region):
    def __init__(self, driver: Driver, device: int, books: Books, page_bytes: int) -> None:
        self._driver = driver
        self._device = device
        self._books = books
        self._page_bytes = page_bytes
        # Addresses cost nothing, and holes use them up faster than memory.
        size_bytes = round_up(2 * books.capacity_bytes, page_bytes)
        super().__init__(driver.reserve(size_bytes, page_bytes), size_bytes)
        self._handles: dict[int, int] = {}
        self._usable = bytearray(self.size_bytes // page_bytes)  # a flag a page, quick to search

    def is_backed(self, address: int, size_bytes: int) -> bool:
        offset, page_bytes = address - self.address, self._page_bytes
        last_page = (offset + size_bytes - 1) // page_bytes
        return self._usable.find(False, offset // page_bytes, last_page + 1) < 0

    def back(self, address: int, size_bytes: int) -> None:
        missing = [p for p in self._pages_touching(address, size_bytes) if not self._usable[p]]
        if not missing:
            return
        self._books.check_growth(len(missing) * self._page_bytes)
        try:
            for page in missing:
                self._map(page)
            self._grant_access(range(missing[0], missing[-1] + 1))
        except BaseException:
            self._roll_back(missing)
            raise
        for page in missing:
            self._usable[page] = True
        # It is larger than the card, so some page is always missing.
        self.backed_end = self._address_of(self._usable.find(False))
        self._books.count_reserved(len(missing) * self._page_bytes)

    def unback(self, address: int, size_bytes: int) -> None:
        pages = self._pages_inside(address, size_bytes)
        page = pages.start
        while (page := self._usable.find(True, page, pages.stop)) >= 0:
            self.backed_end = min(self.backed_end, self._address_of(page))
            self._unmap(page)
            self._usable[page] = False
            self._books.count_reserved(-self._page_bytes)
            self._driver.release(self._handles.pop(page))

    def release(self) -> None:
        self.unback(self.address, self.size_bytes)
        self._driver.unreserve(self.address, self.size_bytes)

    def _map(self, page: int) -> None:
        handle = self._driver.create(self._page_bytes, self._device)
        try:
            self._driver.map(self._address_of(page), self._page_bytes, handle)
        except BaseException:
            self._driver.release(handle)
            raise
        self._handles[page] = handle

    def _grant_access(self, pages: range) -> None:
        start, devices = self._address_of(pages.start), [self._device]
        try:
            self._driver.set_access(start, len(pages) * self._page_bytes, devices)
        except InvalidValue:  # some ROCm releases refuse certain sequences of sizes
            for page in pages:
                self._driver.set_access(self._address_of(page), self._page_bytes, devices)

    def _roll_back(self, pages: list[int]) -> None:
        for page in filter(self._handles.__contains__, pages):
            self._unmap(page)
            self._driver.release(self._handles.pop(page))

    def _unmap(self, page: int) -> None:
        # One at a time: some ROCm releases cannot unreserve after an unmap of several mappings.
        self._driver.unmap(self._address_of(page), self._page_bytes)

    def _pages_touching(self, address: int, size_bytes: int) -> range:
        offset = address - self.address
        return range(offset // self._page_bytes, (offset + size_bytes - 1) // self._page_bytes + 1)

    def _pages_inside(self, address: int, size_bytes: int) -> range:
        """A page that these addresses cover only in part also holds a neighbour's bytes."""
        offset = address - self.address
        first_page = round_up(offset, self._page_bytes) // self._page_bytes
        return range(first_page, (offset + size_bytes) // self._page_bytes)

    def _address_of(self, page: int) -> int:
        return self.address + page * self._page_bytes
