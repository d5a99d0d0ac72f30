"""Sharing one GPU between offloaded models and PyTorch's allocator, which cannot ask for room."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from vramlab.gpu import DriverError, host
from vramlab.reference import books
from vramlab.reference.allocator import Allocator
from vramlab.reference.interrupts import shielded_past_return
from vramlab.reference.offload import BudgetError, Group, Model, Offloader
from vramlab.reference.pytorch.headroom import Headroom
from vramlab.reference.pytorch.ooms import Symptoms, observe_ooms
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
    """Callers are inside `locked`, except those of `abandon`, `recover` and `retry_with_room`."""

    def __init__(self, allocator: Allocator, device: int) -> None:
        self._heap = allocator.heap(device)
        self._offloader = Offloader(allocator, device)
        self._headroom = Headroom(self._heap)
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._lingering: list[Hold] = []
        self.capacity_bytes = self._heap.books.capacity_bytes
        self._models: list[Model] = []
        self._recoveries = 0
        self.symptoms = None if _is_told_of_ooms() else Symptoms(device)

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
        if self.symptoms:
            self.symptoms.forget()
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
        if self.symptoms and self.symptoms.has_last_step_failed():
            self.recover()
        self._offloader.card.headroom_bytes = self._headroom.for_new_step()
        model.begin_step()

    def hold(self, model: Model, groups: Sequence[int], stream: int, backward: bool) -> list[Hold]:
        """Hold all of these groups or none. BudgetError says that they do not fit together."""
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
        except books.OutOfMemoryError as error:
            raise _refusal(error) from None

    def linger(self, holds: list[Hold]) -> None:
        """Keep these until others are wanted, since a block's operators come in a row."""
        self.release_lingering()
        self._lingering = holds

    def release_lingering(self) -> None:
        release(self._lingering)

    def recover(self) -> None:
        """PyTorch is out of memory. How much more the step needs is unknown, so give up all."""
        with suppress(DriverError), self.locked():  # the OOM is the error to report
            self.release_lingering()
            unpinned = self._unpin_for_backing()
            if self._offloader.card.evict(self.capacity_bytes, entirely=True) or unpinned:
                self._heap.trim()
                self._recoveries += 1

    def retry_with_room(self, work: Callable[[], Any]) -> Any:
        """Do something that can be repeated, and again if an OOM in it has made weights go."""
        recoveries = self._recoveries
        try:
            return work()
        except torch.OutOfMemoryError as error:
            if isinstance(error, OutOfMemoryError):
                raise
            if self.symptoms:
                self.recover()
            if self._recoveries == recoveries:
                raise
        return work()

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


def _refusal(error: books.OutOfMemoryError) -> OutOfMemoryError:
    if _had_room(error):
        return OutOfMemoryError(f"{error}; the weights in use were refused with room to spare")
    missing = format_size(error.requested_bytes - error.free_bytes)
    return OutOfMemoryError(f"{error}; {missing} is missing for the weights")


def _had_room(error: books.OutOfMemoryError) -> bool:
    return error.requested_bytes <= error.free_bytes


@functools.cache
def _allocator() -> Allocator:
    return Allocator(vendor=vendor())


@functools.cache
def _is_told_of_ooms() -> bool:
    torch.cuda.init()
    return observe_ooms(_recover)


@shielded_past_return
def _recover(device: int) -> None:
    if card := _cards.get(device):
        card.recover()
