"""A loaded model: acquire a group, queue work that reads it, release it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from vramlab.gpu import DriverError
from vramlab.reference.interrupts import shielded, shielded_past_return, shielded_undoing
from vramlab.reference.offload.copier import Copier
from vramlab.reference.offload.layout import Layout
from vramlab.reference.offload.order import Order, Use
from vramlab.reference.offload.pinned import PinnedPool
from vramlab.reference.offload.plan import Planner
from vramlab.reference.offload.residency import Residency, Vacancy
from vramlab.reference.offload.tenant import Tenancy, Tenant
from vramlab.reference.offload.weights import Group


class ModelStats(NamedTuple):
    resident_groups: frozenset[int]
    resident_bytes: int
    streamed_bytes: int
    buffer_bytes: int
    pinned_bytes: int
    copied_bytes: int
    """Since the load began, like the figures below. Nothing is ever copied back."""
    evicted_bytes: int
    misses: int
    """Acquisitions whose copy had not been queued beforehand, even in part."""


class Model:
    """Made by `Offloader.load`. Any thread may call any method, with any device current."""

    def __init__(
        self,
        card: Tenancy,
        groups: Sequence[Group],
        *,
        budget_bytes: int,
        priority: int,
        pool: PinnedPool | None,
        async_copies: bool,
    ) -> None:
        self._card = card
        self._groups = groups
        self._async_copies = async_copies
        self._order = Order(len(groups))
        self._pinned_groups: list[Group] = []
        self._copied_bytes = self._misses = 0
        self._awaited: int | None = None  # the group at which prefetching ran out of room
        heap = card.heap
        planner = Planner(groups, heap.backing.footprint_bytes, prefetch=async_copies)
        self._copier = Copier(heap.driver, pool)
        self._residency = Residency(heap, self._copier.stream, groups, planner)
        self._tenant = Tenant(card, self._residency, planner, budget_bytes, priority)
        card.tenants.append(self._tenant)
        try:
            self._move_in()
        except BaseException:
            self.unload()
            raise

    @shielded
    def begin_step(self) -> None:
        """Give up weights if the card is tight, or take them back if there is room again."""
        with self._locked():
            uses = self._order.step()
            if not self._tenant.holds:
                self._tenant.rebalance(uses)
            self._residency.choose_homes(uses or list(range(len(self._groups))))
            self._pin_streamed()
            self._prefetch()

    @shielded_undoing(lambda _, self, index, stream=0, **__: self.release(index, stream))
    def acquire(self, index: int, stream: int = 0, *, backward: bool = False) -> list[int]:
        """Where work queued on `stream` will find a group's weights, until the release."""
        if not 0 <= index < len(self._groups):
            raise IndexError(f"no group {index}; the model has {len(self._groups)}")
        with self._locked():
            address = self._fetch(index)
            self._copier.order_use_after_copy(index, stream)
            self._tenant.holds.append((index, stream))
            self._order.observe(Use(index, backward))
            if not self._copier.may_block:  # else only once this group's work has been queued
                self._prefetch()
        return [address + offset for offset in self._groups[index].offsets]

    @shielded
    def release(self, index: int, stream: int = 0) -> None:
        """Say that all work on this group has been queued on `stream`. It need not have run."""
        with self._locked():
            if (index, stream) not in self._tenant.holds:
                raise ValueError(f"group {index} is not held on stream {stream:#x}")
            self._prefetch()  # first, so that these copies overlap the work just queued
            self._copier.order_copies_after_use(stream)
            self._tenant.holds.remove((index, stream))

    def use(self, index: int, stream: int = 0, *, backward: bool = False) -> "_Holding":
        """`acquire` and `release` around a `with` block."""
        return _Holding(self, index, stream, backward)

    @shielded
    def refresh(self, index: int) -> None:
        """Say that a group has changed in host memory, so that its next use copies it again."""
        with self._locked():
            self._residency.forget(index)

    @shielded
    def wait_for_copies(self) -> None:
        """After this, and until the next step or use, nothing is reading host memory."""
        with self._locked():
            self._copier.wait()

    @shielded
    def vacate(self) -> None:
        """Give up every place that is not held, the buffer's too."""
        with self._locked():
            if self._tenant.give_up(self._residency.device_bytes(), entirely=True):
                self._card.heap.trim()

    @shielded
    def stop_pinning(self) -> None:
        with self._locked():
            self._copier.stop_pinning()

    def stats(self) -> ModelStats:
        with self._card.lock:
            resident, buffer_bytes = self._residency.layout()
            return ModelStats(
                resident_groups=resident,
                resident_bytes=sum(self._groups[index].weight_bytes for index in resident),
                streamed_bytes=sum(group.weight_bytes for group in self._streamed()),
                buffer_bytes=buffer_bytes,
                pinned_bytes=self._copier.pinned_bytes(),
                copied_bytes=self._copied_bytes,
                evicted_bytes=self._tenant.evicted_bytes,
                misses=self._misses,
            )

    @property
    def is_loaded(self) -> bool:
        return self._tenant in self._card.tenants

    @property
    def is_in_use(self) -> bool:
        return bool(self._tenant.holds)

    @shielded
    def unload(self) -> None:
        """Wait for the device and return everything. The host weights may then be freed."""
        heap = self._card.heap
        with self._card.lock, heap.driver.using(heap.device):
            if not self.is_loaded:
                return
            heap.driver.synchronize(heap.device)  # covers uses that were never released
            self._card.tenants.remove(self._tenant)
            self._residency.shrink_to(Layout(frozenset(), 0))
            self._copier.close()
            heap.trim()

    def _move_in(self) -> None:
        self.begin_step()
        if self._residency.device_bytes() < self._tenant.minimum_bytes:
            # Fail now, and not in the middle of the first step.
            sizes = [group.size_bytes for group in self._groups]
            self._tenant.place(sizes.index(max(sizes)))
        for index in sorted(self._residency.layout().resident):
            self._fill(index, self._residency.vacancies(index))
        self._copier.wait()

    def _pin_streamed(self) -> None:
        streamed = self._streamed()
        if streamed != self._pinned_groups:  # so a refused pin is not tried again at every step
            self._copier.pin_only(weight for group in streamed for weight in group.weights)
            self._pinned_groups = streamed

    def _fetch(self, index: int) -> int:
        is_under_way = index == self._awaited and self._residency.has_some_of(index)
        if not (is_under_way or index in self._residency.filled):
            self._misses += 1
        if self._residency.address_of(index) is None:
            self._tenant.place(index)
        self._fill(index, self._residency.vacancies(index))
        address = self._residency.address_of(index)
        assert address is not None
        return address

    def _fill(self, index: int, vacancies: list[Vacancy]) -> None:
        for vacancy in vacancies:
            self._copied_bytes += self._copier.send(index, self._groups[index], *vacancy)
        self._residency.note_copies(index, vacancies)
        if vacancies and not self._async_copies:
            self._copier.wait()

    def _prefetch(self) -> None:
        """Copy the coming groups in order, and as much of the last as the buffer has room for."""
        if not self._async_copies or len(self._residency.filled) == len(self._groups):
            return
        keep = self._tenant.held()
        with suppress(DriverError):  # the copy is tried again, and reported, when it is needed
            for index in self._order.upcoming():
                if index not in self._residency.filled:
                    self._fill(index, self._residency.stage_ahead(index, keep))
                if index not in self._residency.filled:
                    self._awaited = index
                    break
                keep.add(index)

    def _streamed(self) -> list[Group]:
        resident = self._residency.layout().resident
        return [group for index, group in enumerate(self._groups) if index not in resident]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._card.lock, self._card.heap.driver.using(self._card.heap.device):
            if not self.is_loaded:
                raise RuntimeError("this model has been unloaded")
            yield


class _Holding(NamedTuple):
    """Not a generator: a Ctrl-C in contextlib's part of the `with` would skip the release."""

    model: Model
    group: int
    stream: int
    backward: bool

    @shielded_past_return
    def __enter__(self) -> list[int]:
        return self.model.acquire(self.group, self.stream, backward=self.backward)

    @shielded
    def __exit__(self, *_: object) -> None:
        self.model.release(self.group, self.stream)
