"""Which bytes of a storage are absent. The record hangs on the storage, and ends with it."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..driver import MAX_ROWS, TINY_BYTES, row_starts, runs_of
from ..tensors import is_plain

LARGE_BYTES = 1 << 20  # the allocator's own boundary between its pools
_ATTRIBUTE = "_vramlab_contents"


class Contents:
    def __init__(self) -> None:
        self.edges: list[int] = []
        """Where each run of absent bytes begins and ends."""

    @classmethod
    def of(cls, storage: Any) -> Any:
        found = getattr(storage, _ATTRIBUTE, None)
        if found is None:
            found = cls()
            setattr(storage, _ATTRIBUTE, found)
        return found

    @staticmethod
    def if_any(storage: Any) -> Any:
        return getattr(storage, _ATTRIBUTE, None)

    def has_absent(self, begin: int, end: int) -> bool:
        after = bisect_right(self.edges, begin)
        return begin < end and (
            after % 2 == 1 or (after < len(self.edges) and self.edges[after] < end)
        )

    def mark(self, begin: int, end: int, absent: bool) -> None:
        if begin < end:
            first, last = bisect_left(self.edges, begin), bisect_right(self.edges, end)
            self.edges[first:last] = [begin] * (first % 2 != absent) + [end] * (last % 2 != absent)


class Extent:
    """A tensor's bytes within its storage. It keeps neither alive."""

    __slots__ = ("_layout", "begin", "contents", "end", "is_dense", "is_large", "is_tiny")

    def __init__(self, tensor: Tensor, contents: Contents) -> None:
        item_bytes, size_bytes = tensor.element_size(), tensor.nbytes
        self.contents = contents
        self.is_large = size_bytes > LARGE_BYTES
        self.is_tiny = tensor.untyped_storage().nbytes() <= TINY_BYTES
        self.begin = tensor.storage_offset() * item_bytes
        self.end, self.is_dense = self.begin + size_bytes, True
        if size_bytes and not tensor.is_contiguous():
            self._layout = runs_of(tensor)
            run_bytes, steps = self._layout
            self.end = self.begin + run_bytes + sum(step * (count - 1) for step, count in steps)
            self.is_dense = not steps

    @classmethod
    def on_device(cls, tensor: Tensor) -> Extent:
        storage = tensor.untyped_storage()
        contents = Contents.if_any(storage)
        if contents is None:
            contents = Contents.of(storage)
            contents.mark(0, sys.maxsize, storage.nbytes() > LARGE_BYTES)
        return cls(tensor, contents)

    def is_absent(self) -> bool:
        if not self.contents.has_absent(self.begin, self.end):
            return False
        rows = self._rows()
        return rows is None or any(self.contents.has_absent(*row) for row in rows)

    def mark(self, absent: bool) -> None:
        """In doubt, bytes are absent."""
        if absent or self.contents.has_absent(self.begin, self.end):
            for row in self._rows() or [(self.begin, self.end)] * absent:
                self.contents.mark(*row, absent)

    def _rows(self) -> list[tuple[int, int]] | None:
        """None if they are too many to follow."""
        if self.is_dense:
            return [(self.begin, self.end)]
        run_bytes, steps = self._layout
        if self.is_large or math.prod(count for _, count in steps) > MAX_ROWS:
            return None
        return [(start, start + run_bytes) for start in row_starts(self.begin, steps)]


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif is_plain(value):
        yield value


def made_up(dtype: torch.dtype, operator: str = "") -> Any:
    """What lets most programs go on: a ratio of ones is finite, and zero is a valid index."""
    if dtype is torch.bool:
        return operator in ("all", "equal")  # as for a tensor in which nothing is amiss
    return int(dtype.is_floating_point or dtype.is_complex)
