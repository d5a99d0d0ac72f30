"""Where a stand-in's bytes are. As with a storage, all aliases of a weight share one source."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.streamer import Place, Streamer
from vramlab.reference.torch_memory import storage_at, tensor_over

Storages = dict["Source", Any]
_MOST_CASTS = 4  # a weight that is given a cast of itself at every step would get ever slower


class Layout(NamedTuple):
    dtype: Any
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Any) -> Layout:
        return cls(tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())

    def over(self, storage: Any) -> Any:
        return tensor_over(storage, *self)


class Cast(NamedTuple):
    """A copy of the bytes before it, in another type or order."""

    before: Layout
    after: Layout


class Source:
    """Bytes in one of three states.

    A weight has `host`, the true copy, and is fetched for each use. A lazy copy has an `origin`,
    and is made afresh for each use, or autograd would keep autocast's copy of every weight. Either
    becomes ordinary device memory, `kept`, once it must be shared with an ordinary tensor.
    """

    def __init__(self, streamer: Streamer, size_bytes: int, host: Any = None) -> None:
        self.streamer = streamer
        self.size_bytes = size_bytes
        self.host = host
        self.origin: Source | None = None
        self.kept: Any = None
        self.place: Place | None = None
        self.is_part = False
        """Whether it belongs to a tensor made of others, such as a quantised weight."""
        self.probed: set[object] = set()
        """The calls of other libraries' operators that were seen to leave it unchanged."""
        self._claim: Any = None
        self._casts: tuple[Cast, ...] = ()
        self._copies: weakref.WeakSet[Source] = weakref.WeakSet()
        self._loan: weakref.ref[Any] | None = None
        self._latest: tuple[int, Any] = (0, None)

    @property
    def is_placed(self) -> bool:
        return self.place is not None and self.place.model is self.streamer.model

    def weight(self) -> Source | None:
        """The weight that must be on the device before this can be read."""
        return self if self.host is not None else self.origin

    def lazy_copy(self, cast: Cast) -> Source | None:
        """None if the bytes could change unseen, so that the copy must be made now."""
        weight = self.weight()
        if weight is None or weight.is_lent() or len(self._casts) == _MOST_CASTS:
            return None
        size_bytes = torch.Size(cast.after.shape).numel() * cast.after.dtype.itemsize
        copy = Source(self.streamer, size_bytes)
        copy.origin, copy._casts = weight, (*self._casts, cast)
        weight._copies.add(copy)
        return copy

    def on_device(self, storages: Storages) -> Any:
        """Its storage for one operator, given what `fetched` yields."""
        if self not in storages:
            storages[self] = self.kept if self.kept is not None else self._made(storages)
        return storages[self]

    def keep(self) -> Any:
        """Become ordinary device memory."""
        if self.kept is None:
            self._release_copies()
            with fetched([self.origin] if self.origin else []) as storages:
                self._settle_in(self._made(storages))
        return self.kept

    @shielded
    def address(self) -> int:
        """In forward and backward, an address for a raw kernel. Otherwise the host copy's."""
        if self.host is not None and not self.streamer.is_running:
            return int(self.host.data_ptr())
        lent = self.streamer.lend(self.place) if self.place and not self.is_lent() else None
        return lent or int(self.keep().data_ptr())

    def write_back(self, storage: Any) -> None:
        """Take over what an operator has written to `on_device`'s storage."""
        if self.origin:
            self._settle_in(storage)
        if self.host is None:
            return
        is_in_place = self.is_placed and storage is self._latest[1]
        # By way of fresh memory, because one copy may not span pinned and pageable pages.
        written = _as_bytes(storage)[: self.size_bytes].cpu()
        self.own_host()
        self._release_copies()
        _as_bytes(self.host).copy_(written)
        self.streamer.totals["copied_back_bytes"] += self.size_bytes
        if not is_in_place:  # a copy that is under way may have read some of each
            self.refresh()

    def has_changed(self, storages: Storages) -> bool:
        """Whether something has written to `on_device`'s storage."""
        intact = self._made(storages) if self.origin else self.host
        return not torch.equal(_as_bytes(storages[self]).cpu(), _as_bytes(intact).cpu())

    def refresh(self) -> None:
        """Have the next use copy it again."""
        if self.place:
            self.streamer.refresh(self.place)

    def own_host(self) -> None:
        """Before a write: the memory may be a file's or an array's, and not PyTorch's."""
        if not self.host.resizable():
            self.host, self._loan = self.host.clone(), None
            self._leave_place()

    def lend_host(self) -> Any:
        """A storage over the host's bytes. While it lives, they may change at any time."""
        loan = self._loan and self._loan()
        if loan is None:
            self._release_copies()
            self.streamer.wait_for_copies()
            loan = self.host[: self.size_bytes]  # its own object, so that its end can be seen
            self._loan = weakref.ref(loan)
        return loan

    def is_lent(self) -> bool:
        if self._loan is not None and self._loan() is None:
            self._loan = None
            self.refresh()
        return self._loan is not None

    def storage_at(self, address: int) -> Any:
        if self._latest[0] != address:
            self._latest = address, storage_at(address, self.size_bytes, self.streamer.device)
        return self._latest[1]

    def _made(self, storages: Storages) -> Any:
        device = self.streamer.device
        if self.origin is None:
            if self.streamer.is_running:
                self.streamer.needs_review = True  # it may deserve a place
            return _as_bytes(self.host).clone().to(device).untyped_storage()
        storage = self.origin.on_device(storages)
        for before, after in self._casts:
            copy = torch.empty_strided(after.shape, after.stride, dtype=after.dtype, device=device)
            storage = copy.copy_(before.over(storage)).untyped_storage()
        return storage

    def _settle_in(self, storage: Any) -> None:
        if self.origin:
            self.origin._copies.discard(self)
        self.kept, self.host, self.origin = storage, None, None
        self._claim = _as_bytes(storage)  # only a tensor counts as sharing a storage
        self._leave_place()

    def _release_copies(self) -> None:
        """Lazy copies are snapshots, so they get the present bytes for themselves."""
        if copies := list(self._copies):
            snapshot = Source(self.streamer, self.size_bytes, self.host.clone())
            snapshot._copies, self._copies = self._copies, weakref.WeakSet()
            for copy in copies:
                copy.origin = snapshot

    def _leave_place(self) -> None:
        if self.is_placed:
            self.streamer.vacated.append(self.place)
        self.place = None
        self.streamer.needs_review = True


@contextmanager
def fetched(sources: Iterable[Source]) -> Iterator[Storages]:
    """Those of the weights behind these sources that their places can hold, for the current stream.

    `on_device` copies the others to PyTorch's own memory.
    """
    by_streamer: dict[Streamer, dict[Source, Place]] = {}
    for source in sources:
        if (weight := source.weight()) and weight.place and not weight.is_lent():
            by_streamer.setdefault(weight.streamer, {})[weight] = weight.place
    storages: Storages = {}
    with ExitStack() as holds:
        for streamer in sorted(by_streamer, key=lambda each: each.device.index):  # lock order
            places = by_streamer[streamer]
            addresses = holds.enter_context(streamer.using(places.values()))
            for weight, place in places.items():
                if place in addresses:
                    storages[weight] = weight.storage_at(addresses[place])
        yield storages


def _as_bytes(storage: Any) -> Any:
    return tensor_over(storage, torch.uint8, 0, (storage.nbytes(),))
