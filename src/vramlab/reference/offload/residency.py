"""Where one model's groups are on the device: in blocks of their own, or in the buffer.

Every block belongs to the model's copy stream, which waits for each use to end. So a group that
nobody holds can be dropped at any moment, without waiting.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

from vramlab.reference.heap import Heap
from vramlab.reference.offload.buffer import TransferBuffer
from vramlab.reference.offload.layout import Layout
from vramlab.reference.offload.plan import Planner
from vramlab.reference.offload.weights import Group
from vramlab.reference.pool import Block
from vramlab.sizes import format_size


class BudgetError(MemoryError):
    """The groups that must be on the device together do not fit in the model's budget."""

    def __init__(self, needed_bytes: int, budget_bytes: int) -> None:
        super().__init__(needed_bytes, budget_bytes)
        self.needed_bytes = needed_bytes
        self.budget_bytes = budget_bytes
        self.missing_bytes = needed_bytes - budget_bytes

    def __str__(self) -> str:
        return (
            f"the weights in use need {format_size(self.needed_bytes)}, but the budget is "
            f"{format_size(self.budget_bytes)}: {format_size(self.missing_bytes)} is missing"
        )


class Vacancy(NamedTuple):
    """Where a group begins, and a part of its place that has yet to get its bytes."""

    address: int
    part: range


class Residency:
    def __init__(self, heap: Heap, stream: int, groups: Sequence[Group], planner: Planner) -> None:
        self._heap = heap
        self._stream = stream
        self._groups = groups
        self._planner = planner
        self._blocks: dict[int, Block] = {}
        self._buffer_block: Block | None = None
        self._buffer = TransferBuffer(0, 0)
        self._homes: dict[int, int] = {}
        self._homes_are_for: tuple[Layout, list[int]] | None = None
        self.filled: set[int] = set()
        """Groups whose copy to their present place has been queued."""

    def layout(self) -> Layout:
        buffer_bytes = self._buffer_block.size_bytes if self._buffer_block else 0
        return Layout(frozenset(self._blocks), buffer_bytes)

    def device_bytes(self) -> int:
        return self._planner.cost(self.layout())

    def address_of(self, index: int) -> int | None:
        if index in self._blocks:
            return self._blocks[index].address
        space = self._buffer.occupants.get(index)
        return space.start if space else None

    def stage(self, index: int, keep: Set[int]) -> bool:
        """Give a group a place in the buffer, if there is one that spares the groups in `keep`."""
        space = self._home(index)
        if not (space and self._buffer.free_parts(space, keep) == [space]):
            space = self._buffer.find_space(self._groups[index].size_bytes, keep)
        if space:
            self._claim(index, space, space)
        return bool(space)

    def stage_ahead(self, index: int, keep: Set[int]) -> list[Vacancy]:
        """Give a group all of its home that `keep` allows, and say what to copy there."""
        if self.address_of(index) is None and (home := self._home(index)):
            parts = self._buffer.free_parts(home, keep)
            if parts != [home]:
                for part in parts:
                    self._claim(index, home, part)
                gaps = (gap for part in parts for gap in self._buffer.missing(index, part))
                return [Vacancy(home.start, gap) for gap in gaps]
        if self.address_of(index) is None and not self.stage(index, keep):
            return []
        return self.vacancies(index)

    def vacancies(self, index: int) -> list[Vacancy]:
        """What has yet to be copied of a group that has a place."""
        address = self.address_of(index)
        assert address is not None
        if index in self.filled:
            return []
        space = range(address, address + self._groups[index].size_bytes)
        parts = [space] if index in self._blocks else self._buffer.missing(index, space)
        return [Vacancy(address, part) for part in parts]

    def note_copies(self, index: int, vacancies: list[Vacancy]) -> None:
        """These, which were all that the group lacked of what it has claimed, are queued."""
        for vacancy in () if index in self._blocks else vacancies:
            self._buffer.note_copy(index, vacancy.part)
        if self.address_of(index) is not None:
            self.filled.add(index)

    def has_some_of(self, index: int) -> bool:
        return self._buffer.has_some_of(index)

    def forget(self, index: int) -> None:
        """What has been copied of a group is out of date."""
        self.filled.discard(index)
        self._buffer.forget(index)

    def choose_homes(self, uses: list[int]) -> None:
        if self._homes_are_for != (self.layout(), uses):
            self._homes_are_for = self.layout(), uses
            self._homes = self._planner.homes(self.layout(), uses) if self._buffer_block else {}

    def settle(self, index: int) -> bool:
        """Give a group a block of its own, if the heap has one."""
        block = self._heap.allocate(self._groups[index].size_bytes, self._stream, snug=True)
        if block:
            self._blocks[index] = block
            self._buffer.occupants.pop(index, None)
            self.forget(index)
        return bool(block)

    def shrink_to(self, plan: Layout) -> None:
        for index in self._blocks.keys() - plan.resident:
            self._drop(index)
        if self.layout().buffer_bytes != plan.buffer_bytes:
            self._drop_buffer()

    def grow_to(self, plan: Layout) -> bool:
        """Take what the plan adds, the most needed first, until the heap refuses."""
        while plan.buffer_bytes and not (self._buffer_block or self._add_buffer(plan.buffer_bytes)):
            if not self._blocks:
                return False
            # The room may lie in holes between residents, which can take the holes afterwards.
            self._drop(self._planner.first_to_go(self._blocks)[0])
        missing = sorted(plan.resident - self._blocks.keys())
        return all(map(self.settle, sorted(missing, key=lambda i: -self._groups[i].priority)))

    def shed(self, size_bytes: int, *, held: Set[int], keep_bytes: int) -> int:
        """Free about this much, if it can be done without going below `keep_bytes`."""
        before_bytes = self.device_bytes()
        freed_bytes = 0
        for index in self._planner.first_to_go(self._blocks.keys() - held):
            if freed_bytes >= size_bytes:
                break
            if before_bytes - freed_bytes - self._planner.costs[index] >= keep_bytes:
                freed_bytes += self._planner.costs[index]
                self._drop(index)
        if freed_bytes < size_bytes and not keep_bytes and held.isdisjoint(self._buffer.occupants):
            self._drop_buffer()
        return before_bytes - self.device_bytes()

    def _claim(self, index: int, space: range, part: range) -> None:
        self.filled.difference_update(self._buffer.claim(index, space, part))

    def _home(self, index: int) -> range | None:
        if index not in self._homes:
            return None
        return self._buffer.space_at(self._homes[index], self._groups[index].size_bytes)

    def _add_buffer(self, size_bytes: int) -> bool:
        self._buffer_block = self._heap.allocate(size_bytes, self._stream, snug=True)
        if self._buffer_block:
            self._buffer = TransferBuffer(self._buffer_block.address, size_bytes)
        return bool(self._buffer_block)

    def _drop(self, index: int) -> None:
        self.filled.discard(index)
        self._heap.free(self._blocks.pop(index))

    def _drop_buffer(self) -> None:
        if self._buffer_block:
            self.filled.difference_update(self._buffer.occupants)
            self._heap.free(self._buffer_block)
            self._buffer_block, self._buffer = None, TransferBuffer(0, 0)
            self._homes, self._homes_are_for = {}, None
