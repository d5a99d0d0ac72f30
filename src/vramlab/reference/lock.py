"""The heap's lock. Taking and returning a `threading.RLock` costs three times as much."""

import sys
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from types import CodeType, FrameType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_lockers: set[CodeType] = set()


def takes_lock(function: _Function) -> _Function:
    """Mark a function, so that a finalizer which interrupts it does not wait for it for ever."""
    _lockers.add(function.__code__)
    return function


class Lock:
    """Whoever pops the one key holds it. A hurried caller spells out what `with` does."""

    def __init__(self) -> None:
        self.keys = [None]
        self.waiters: list[None] = []
        self._handed_over: SimpleQueue[None] = SimpleQueue()

    def __enter__(self) -> None:
        try:
            self.keys.pop()
        except IndexError:
            self.wait()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.keys.append(None)
        if self.waiters:
            self.hand_over()

    def wait(self) -> None:
        """Take the key once it is free. Raises RuntimeError if this thread may be holding it."""
        if _count_lockers(sys._getframe()) > 1:
            message = "a finalizer that interrupts the allocator may only free blocks"
            raise RuntimeError(message) from None
        self.waiters.append(None)
        try:
            self.keys.pop()  # it may have come back before there was a waiter to see
        except IndexError:
            self._handed_over.get()
        finally:
            self.waiters.pop()

    def hand_over(self) -> None:
        """Keep the key for a waiter. If that one has left, the next to wait finds it at once."""
        with suppress(IndexError):  # its new holder will do this
            self._handed_over.put(self.keys.pop())


def _count_lockers(frame: FrameType | None) -> int:
    count = 0
    while frame:
        count += frame.f_code in _lockers
        frame = frame.f_back
    return count
