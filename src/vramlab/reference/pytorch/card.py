"""Sharing one GPU between offloaded models and PyTorch's allocator, which cannot ask for room."""

import functools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from vramlab.gpu import DriverError, host
from vramlab.reference import books
from vramlab.reference.allocator import Allocator
from vramlab.reference.interrupts import shielded_past_return
from vramlab.reference.offload import BudgetError, Group, Model, Offloader
from vramlab.reference.pytorch.headroom import Headroom
from vramlab.reference.torch_memory import OutOfMemoryError, empty_torch_cache, vendor
from vramlab.sizes import format_size


class Hold(NamedTuple):
    """A group that stays at these addresses for work on this stream, until it is released."""

    model: Model
    group: int
    stream: int
    addresses: list[int]


class _Thread(threading.local):
    depth = 0


_thread = _Thread()
_cards: dict[int, "SharedCard"] = {}
_opening = threading.Lock()


class SharedCard:
    """Callers of every method but `abandon` and `recover` are inside `locked`."""

    def __init__(self, allocator: Allocator, device: int) -> None:
        self._heap = allocator.heap(device)
        self._offloader = Offloader(allocator, device)
        self._headroom = Headroom(self._heap)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._lingering: list[Hold] = []
        self.capacity_bytes = self._heap.books.capacity_bytes
        self._models: list[Model] = []
        self.recoveries = 0
        """How many of PyTorch's OOMs have been answered with more room."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock:
            _thread.depth += 1
            try:
                self._offloader.evict(0)  # which unloads the abandoned models
                yield
            finally:
                _thread.depth -= 1

    def load(self, groups: Sequence[Group], **options: Any) -> Model:
        self.release_lingering()
        empty_torch_cache()  # what it holds idle would look taken
        if not self._loaded():
            self._headroom = Headroom(self._heap)  # earlier models' steps say nothing of this one's
        self._offloader.card.headroom_bytes = self._headroom.base_bytes
        try:
            try:
                model = self._offloader.load(groups, **options)
            except books.OutOfMemoryError as error:
                if not (_had_room(error) and host.may_spill()):
                    raise
                self._unpin_for_backing()
                model = self._offloader.load(groups, **options | {"pinned": False})
        except books.OutOfMemoryError as error:
            raise _refusal(error) from None
        self._models = [*self._loaded(), model]
        return model

    def unload(self, model: Model) -> None:
        self.release_lingering()
        model.unload()

    @shielded_past_return
    def abandon(self, model: Model, host_memory: object) -> None:
        """For finalizers: unload the model now or, if that is not safe, at the next `locked`."""
        self._offloader.abandon(model, host_memory)
        if _thread.depth or os.getpid() != self._process or not self._lock.acquire(blocking=False):
            return
        try:
            with suppress(DriverError), self.locked():
                pass
        finally:
            self._lock.release()

    def begin_step(self, model: Model) -> None:
        self.release_lingering()
        self._offloader.card.headroom_bytes = self._headroom.for_new_step()
        model.begin_step()

    def hold(self, model: Model, groups: Sequence[int], stream: int, backward: bool) -> list[Hold]:
        """Hold all of these groups or none."""
        if [hold[:3] for hold in self._lingering] == [(model, group, stream) for group in groups]:
            holds, self._lingering = self._lingering, []
            return holds
        self.release_lingering()
        self._yield_if_tight(model)
        try:
            return _acquire(model, groups, stream, backward)
        except BudgetError:
            model.vacate()  # they may fit once they are packed afresh
        except books.OutOfMemoryError as error:
            empty_torch_cache()
            if _had_room(error):
                self._unpin_for_backing()
        try:
            return _acquire(model, groups, stream, backward)
        except (BudgetError, books.OutOfMemoryError) as error:
            raise _refusal(error) from None

    def linger(self, holds: list[Hold]) -> None:
        """Keep these until others are wanted, since a block's operators come in a row."""
        self.release_lingering()
        self._lingering = holds

    def release_lingering(self) -> None:
        release(self._lingering)

    def recover(self) -> None:
        """PyTorch is out of memory. How much more the step needs is unknown, so give up all."""
        with self.locked():
            self.release_lingering()
            unpinned = self._unpin_for_backing()
            if self._offloader.card.evict(self.capacity_bytes, entirely=True) or unpinned:
                self._heap.trim()
                self.recoveries += 1

    def _yield_if_tight(self, model: Model) -> None:
        card = self._offloader.card
        card.headroom_bytes = self._headroom.for_next_block()
        if (missing_bytes := -card.spare_bytes()) > 0 and card.evict(missing_bytes):
            self._heap.trim()
            model.begin_step()  # which finds the evicted groups a buffer

    def _unpin_for_backing(self) -> bool:
        """Windows refuses device memory when system memory runs short, and pinning takes that."""
        pinning = [m for m in self._loaded() if m.stats().pinned_bytes] if host.may_spill() else []
        for model in pinning:
            model.stop_pinning()
        return bool(pinning)

    def _loaded(self) -> list[Model]:
        return [model for model in self._models if model.is_loaded]


def shared_card(device: int) -> SharedCard:
    with _opening:
        if not _cards:
            _listen_for_ooms()
        if device not in _cards:
            _cards[device] = SharedCard(_allocator(), device)
        return _cards[device]


def release(holds: list[Hold]) -> None:
    while holds:
        hold = holds.pop()
        if hold.model.is_loaded:
            hold.model.release(hold.group, hold.stream)


def _acquire(model: Model, groups: Sequence[int], stream: int, backward: bool) -> list[Hold]:
    holds: list[Hold] = []
    try:
        for group in groups:
            addresses = model.acquire(group, stream, backward=backward)
            holds.append(Hold(model, group, stream, addresses))
    except BaseException:
        release(holds)
        raise
    return holds


def _refusal(error: BudgetError | books.OutOfMemoryError) -> OutOfMemoryError:
    if isinstance(error, BudgetError):
        return OutOfMemoryError(str(error))
    if _had_room(error):
        return OutOfMemoryError(f"{error}; the weights in use were refused with room to spare")
    missing = format_size(error.requested_bytes - error.free_bytes)
    return OutOfMemoryError(f"{error}; {missing} is missing for the weights")


def _had_room(error: books.OutOfMemoryError) -> bool:
    return error.requested_bytes <= error.free_bytes


@functools.cache
def _allocator() -> Allocator:
    return Allocator(vendor=vendor())


def _listen_for_ooms() -> None:
    """Wrap the error's constructor, the only place that sees an OOM under every allocator.

    cudaMallocAsync neither counts its failures nor tells an observer of them, and one in the loss
    or the optimizer passes through none of the model's hooks.
    """
    construct = torch.OutOfMemoryError.__init__

    @shielded_past_return
    def __init__(error: BaseException, *args: object, **kwargs: object) -> None:
        construct(error, *args, **kwargs)
        if isinstance(error, OutOfMemoryError):
            return
        named = re.search(r"(?:GPU|on device) (\d+)", str(error))
        for device, card in list(_cards.items()):
            if named is None or int(named[1]) == device:
                with suppress(DriverError):  # the OOM is the error to report
                    card.recover()

    torch.OutOfMemoryError.__init__ = __init__
