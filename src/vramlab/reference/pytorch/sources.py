"""Where a streamed tensor's bytes come from: a weight in host memory, or a cast of one."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.streamer import Streamer
from vramlab.reference.torch_memory import storage_at, tensor_over

Storages = dict["ByteSource", Any]


class View(NamedTuple):
    source: ByteSource
    dtype: Any
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    def over(self, storage: Any) -> Any:
        return tensor_over(storage, self.dtype, self.offset, self.shape, self.stride)

    def on_device(self, storages: Storages) -> Any:
        if self.source not in storages:
            assert isinstance(self.source, Cast)
            storages[self.source] = self.source.compute(storages)
        return self.over(storages[self.source])


class ByteSource:
    def __init__(self, streamer: Streamer, size_bytes: int) -> None:
        self.streamer = streamer
        self.size_bytes = size_bytes
        self.casts: weakref.WeakSet[Cast] = weakref.WeakSet()

    def weight(self) -> Weight | None:
        """The weight that must be on the device before this can be read."""
        raise NotImplementedError

    def prepare_for_write(self) -> None:
        for cast in list(self.casts):
            cast.keep()


class Weight(ByteSource):
    """The bytes of one weight, or of several that overlap. The host's copy is the true one."""

    def __init__(self, streamer: Streamer, host: Any, group: int, position: int) -> None:
        super().__init__(streamer, host.nbytes)
        self.host = host
        self.group = group
        self.position = position
        self._version = host._version
        self._latest: tuple[int, Any] = (0, None)

    def weight(self) -> Weight:
        return self

    def host_view(self, view: View) -> Any:
        """It shares the host tensor's version counter, so that a write to it is noticed."""
        whole_bytes = self.size_bytes - self.size_bytes % view.dtype.itemsize
        typed = self.host[:whole_bytes].view(view.dtype)
        return typed.as_strided(view.shape, view.stride, typed.storage_offset() + view.offset)

    def notice_host_writes(self) -> None:
        if self._version != self.host._version and self.streamer.is_loaded:
            self.streamer.refresh(self.group)
            self._version = self.host._version

    def storage_at(self, address: int) -> Any:
        if self._latest[0] != address:
            self._latest = address, storage_at(address, self.size_bytes, self.streamer.device)
        return self._latest[1]

    def write_back(self, storage: Any) -> None:
        # By way of fresh memory, because one copy may not span pinned and pageable pages.
        self.host.copy_(tensor_over(storage, torch.uint8, 0, (self.size_bytes,)).cpu())
        self._version = self.host._version
        self.streamer.written_back_bytes += self.size_bytes


class Cast(ByteSource):
    """A copy in another type or layout, made afresh for each use.

    Autograd would otherwise keep autocast's copy of every weight until backward.
    """

    def __init__(self, original: View, dtype: Any, stride: tuple[int, ...]) -> None:
        size_bytes = torch.Size(original.shape).numel() * dtype.itemsize
        super().__init__(original.source.streamer, size_bytes)
        self._original = original
        self._dtype = dtype
        self._stride = stride
        self._kept: Any = None
        original.source.casts.add(self)

    def weight(self) -> Weight | None:
        return self._original.source.weight() if self._kept is None else None

    def compute(self, storages: Storages) -> Any:
        if self._kept is not None:
            return self._kept
        options = {"dtype": self._dtype, "device": self.streamer.device}
        copy = torch.empty_strided(self._original.shape, self._stride, **options)
        return copy.copy_(self._original.on_device(storages)).untyped_storage()

    @shielded
    def keep(self) -> Any:
        """Become ordinary memory, as it must once it, or its original, is written."""
        with fetched([self]) as storages:
            self._kept = self.compute(storages)
        return self._kept

    def prepare_for_write(self) -> None:
        super().prepare_for_write()
        self.keep()


@contextmanager
def fetched(sources: Iterable[ByteSource]) -> Iterator[Storages]:
    """The weights behind these sources, on the device for work on the current stream."""
    by_streamer: dict[Streamer, set[Weight]] = {}
    for weight in filter(None, (source.weight() for source in sources)):
        weight.notice_host_writes()
        by_streamer.setdefault(weight.streamer, set()).add(weight)
    storages: Storages = {}
    with ExitStack() as holds:
        for streamer in sorted(by_streamer, key=lambda each: each.device.index):  # lock order
            weights = by_streamer[streamer]
            if not streamer.is_loaded:  # a view, or a graph, has outlived the offloading
                storages |= {w: w.host.to(streamer.device).untyped_storage() for w in weights}
                continue
            addresses = holds.enter_context(streamer.using({w.group for w in weights}))
            storages |= {w: w.storage_at(addresses[w.group][w.position]) for w in weights}
        yield storages
