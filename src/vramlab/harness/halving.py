"""The order in which both shrinkers try leaving things out."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def runs_to_drop(remaining: Callable[[], Sequence[_T]]) -> Iterator[Sequence[_T]]:
    """Ever shorter runs, the last first, until a pass over single items has dropped none."""
    width = len(remaining()) // 2 or 1
    while width:
        items = remaining()
        for start in reversed(range(0, len(items), width)):
            yield items[start : start + width]
        if width > 1 or len(remaining()) == len(items):
            width //= 2
