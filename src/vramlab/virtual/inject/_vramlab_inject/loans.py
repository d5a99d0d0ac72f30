"""Having a CPU kernel compute its results right in device memory.

A kernel makes the same allocations whenever its arguments have the same layouts. Once it is known
which of them become results, those get the device's blocks: see native/cudart/loans.cpp.
"""

from __future__ import annotations

import ctypes
import os
import threading
from array import array
from functools import cache
from typing import Any, Callable

import torch

from . import driver, linkage

_MOST_TURNS = 512
_MOST_LOANS = 64
_WORTH_LENDING_BYTES = 16 << 10

_lend = driver.runtime.vramlab_runtime_lend
_lend.argtypes = ctypes.c_void_p, ctypes.c_size_t
_thread = threading.local()
_FOR_WATCHING = array("Q", [0, 0]) * _MOST_TURNS


class Turns:
    """Which of a kernel's allocations is which of its results. It starts by watching them."""

    def __init__(self, sizes_bytes: list[int]) -> None:
        self._sizes_bytes = sizes_bytes
        self.turn_of: dict[int, int] = {}
        self.is_learning = max(sizes_bytes, default=0) >= _WORTH_LENDING_BYTES and _can_lend()
        self._blank = _FOR_WATCHING if self.is_learning else array("Q")

    def run(self, compute: Callable[[], Any], addresses: list[int]) -> tuple[Any, array[int]]:
        """What it returns, and the address and size of each allocation that it made."""
        if not self._blank:
            return compute(), self._blank
        book = self._blank[:]
        for part, turn in self.turn_of.items():
            book[2 * turn] = addresses[part]
        return _with_book(book, compute), book

    def learnt_from(self, book: array[int], sources: list[int]) -> Turns:
        """`sources` has the address at which each result was computed."""
        latest = {(book[at], book[at + 1]): at // 2 for at in range(0, len(book), 2)}
        turns = Turns(self._sizes_bytes)
        for part, block in enumerate(zip(sources, self._sizes_bytes)):
            if block[1] >= _WORTH_LENDING_BYTES and block in latest:
                turns.turn_of[part] = latest.pop(block)
            if len(turns.turn_of) == _MOST_LOANS:
                break
        turns.is_learning = False
        turns._blank = array("Q", [0, 0]) * (max(turns.turn_of.values(), default=-1) + 1)
        for part, turn in turns.turn_of.items():
            turns._blank[2 * turn + 1] = self._sizes_bytes[part]
        return turns

    def forgotten(self) -> Turns:
        return Turns(self._sizes_bytes)


def _with_book(book: array[int], compute: Callable[[], Any]) -> Any:
    _thread.book = book  # it must outlive a Ctrl-C that skips the second call
    try:
        _lend(book.buffer_info()[0], len(book) // 2)
        return compute()
    finally:
        _lend(None, 0)


@cache
def _can_lend() -> bool:
    """Tried on a block of the host's, since another build of torch might pass a loan to `free`."""
    ours = {
        b"free": "vramlab_runtime_host_free",
        b"posix_memalign": "vramlab_runtime_host_allocate",
    }
    addresses = {
        name: ctypes.cast(getattr(driver.runtime, stand_in), ctypes.c_void_p).value or 0
        for name, stand_in in ours.items()
    }
    if not linkage.redirect(ctypes.CDLL("libc10.so", mode=os.RTLD_NOLOAD), addresses):
        return False
    block, page_bytes = ctypes.c_void_p(), 4096
    if ctypes.CDLL(None).posix_memalign(ctypes.byref(block), *[ctypes.c_size_t(page_bytes)] * 2):
        return False
    book = array("Q", [block.value or 0, page_bytes])
    address = _with_book(book, lambda: torch.UntypedStorage(page_bytes, device="cpu").data_ptr())
    return bool(address == block.value and not _lend(None, 0))
