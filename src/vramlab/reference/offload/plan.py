"""Which groups stay on the device, and how large a buffer the others stream through."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from vramlab.reference.heap import ALIGNMENT_BYTES
from vramlab.reference.offload.weights import Group

_MOST_OUTLIERS = 4


class Layout(NamedTuple):
    resident: frozenset[int]
    buffer_bytes: int


class Planner:
    def __init__(
        self, groups: Sequence[Group], footprint_bytes: Callable[[int], int], *, prefetch: bool
    ) -> None:
        self._groups = groups
        self._footprint_bytes = footprint_bytes
        self._prefetch = prefetch
        self._sizes = sorted((group.size_bytes for group in groups), reverse=True)
        self.costs = [footprint_bytes(group.size_bytes) for group in groups]

    def plan(self, allowance_bytes: int) -> Layout:
        overflow_bytes = sum(self.costs) - allowance_bytes
        if overflow_bytes <= 0:
            return Layout(frozenset(range(len(self._groups))), 0)
        for slot_bytes in self._slot_sizes():
            for slots in self._slot_counts(overflow_bytes // slot_bytes):
                if plan := self._plan_around(slots, slot_bytes, allowance_bytes):
                    return plan
        largest_bytes = self._sizes[0]
        spare_bytes = allowance_bytes - self._footprint_bytes(largest_bytes)
        return Layout(frozenset(), self._widen(largest_bytes, spare_bytes))

    def cost(self, plan: Layout) -> int:
        return self._cost(plan.resident) + self._footprint_bytes(plan.buffer_bytes)

    def choose(self, candidates: Sequence[int], room_bytes: int) -> set[int]:
        """The candidates that get the room, by priority."""
        chosen: set[int] = set()
        for priority in sorted({self._groups[i].priority for i in candidates}, reverse=True):
            equals = [i for i in candidates if self._groups[i].priority == priority]
            chosen |= self._spread(equals, room_bytes - self._cost(chosen))
        return chosen

    def _plan_around(self, slots: int, slot_bytes: int, allowance_bytes: int) -> Layout | None:
        streamable = [i for i, group in enumerate(self._groups) if group.size_bytes <= slot_bytes]
        outliers = frozenset(range(len(self._groups))).difference(streamable)
        room_bytes = allowance_bytes - self.cost(Layout(outliers, slots * slot_bytes))
        if room_bytes < 0:
            return None
        chosen = self.choose(streamable, room_bytes)
        spare_bytes = min(room_bytes - self._cost(chosen), slot_bytes)
        return Layout(outliers | chosen, self._widen(slots * slot_bytes, spare_bytes))

    def _spread(self, equals: Sequence[int], room_bytes: int) -> set[int]:
        """Choose at even intervals, so that every copy has some compute to hide behind."""
        chosen = set()
        total_bytes = self._cost(equals)
        passed_bytes = taken_bytes = 0
        for index in equals:
            passed_bytes += self.costs[index]
            if taken_bytes + self.costs[index] <= room_bytes * passed_bytes // total_bytes:
                taken_bytes += self.costs[index]
                chosen.add(index)
        return chosen

    def _slot_sizes(self) -> list[int]:
        """Candidates for the largest streamed group, best first.

        A few giants, such as embeddings, are better kept resident than given a buffer their size.
        """
        top = self._sizes[: _MOST_OUTLIERS + 1]
        below_a_gap = [size for above, size in pairwise(top) if above >= 2 * size]
        return [*reversed(below_a_gap), top[0]]

    def _slot_counts(self, streamed_count: int) -> list[int]:
        """How many groups the buffer might hold, best first.

        Two let one be copied while another is in use. A third evens out the timing, but displaces
        a resident, so it is taken only where that adds little to the traffic.
        """
        if not self._prefetch:
            return [1]
        return [3, 2] if streamed_count >= 8 else [2]

    def _widen(self, buffer_bytes: int, spare_bytes: int) -> int:
        """Room that no resident can use lets the copies run further ahead."""
        wider_bytes = buffer_bytes + max(0, spare_bytes) // ALIGNMENT_BYTES * ALIGNMENT_BYTES
        extra_bytes = self._footprint_bytes(wider_bytes) - self._footprint_bytes(buffer_bytes)
        return wider_bytes if self._prefetch and extra_bytes <= spare_bytes else buffer_bytes

    def _cost(self, indices: Iterable[int]) -> int:
        return sum(self.costs[index] for index in indices)
