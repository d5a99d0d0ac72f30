"""The ranges of addresses that blocks are cut from. Callers make the owning device current."""

from abc import ABC, abstractmethod

from vramlab.gpu import Driver
from vramlab.reference.books import Books


class Region(ABC):
    def __init__(self, address: int, size_bytes: int, slack_bytes: int = 0) -> None:
        self.address = address
        self.size_bytes = size_bytes
        self.slack_bytes = slack_bytes
        """A block keeps up to this much beyond its size, rather than leave it idle."""
        self.backed_end = address
        """Everything below is backed. It saves most requests a call of `is_backed`."""

    @abstractmethod
    def is_backed(self, address: int, size_bytes: int) -> bool:
        """Whether there is memory behind all of these addresses."""

    @abstractmethod
    def back(self, address: int, size_bytes: int) -> None:
        """Put memory behind these addresses, or raise and keep none."""

    @abstractmethod
    def unback(self, address: int, size_bytes: int) -> None:
        """Return what can be returned of the memory behind these idle addresses."""

    @abstractmethod
    def release(self) -> None:
        """Return the whole region. No queued work may be using it."""


class Segment(Region):
    """One plain allocation. It works on every driver, but can only be returned whole."""

    def __init__(self, driver: Driver, books: Books, size_bytes: int, slack_bytes: int) -> None:
        self._driver = driver
        self._books = books
        books.check_growth(size_bytes)
        super().__init__(driver.allocate(size_bytes), size_bytes, slack_bytes)
        self.backed_end += size_bytes
        books.count_reserved(size_bytes)

    def is_backed(self, address: int, size_bytes: int) -> bool:
        return True

    def back(self, address: int, size_bytes: int) -> None:
        """A segment is backed from end to end."""

    def unback(self, address: int, size_bytes: int) -> None:
        """No part of a segment can be returned alone."""

    def release(self) -> None:
        self._driver.free(self.address)
        self._books.count_reserved(-self.size_bytes)
