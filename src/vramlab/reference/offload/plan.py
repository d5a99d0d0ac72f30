"""Which groups stay on the device, and how large a buffer the others stream through.

Each byte of buffer displaces a resident byte, which must then be copied at every step; with too
few, copies and compute wait for each other. So many layouts are rehearsed, and the best is taken.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise, product

from vramlab.reference.backing import PAGE_BYTES
from vramlab.reference.heap import ALIGNMENT_BYTES
from vramlab.reference.offload.layout import Layout
from vramlab.reference.offload.rehearsal import Rehearsal
from vramlab.reference.offload.weights import Group
from vramlab.sizes import KiB, round_up

_MOST_OUTLIERS = 4
# What is tried, coarse before fine. A slot is the size of the largest group that may be streamed.
_PHASE_SLOTS = (0, -1 / 2, 1 / 2, -1 / 4, 1 / 4)
_LEANS = (1, 0, -1, 2)
_BUFFER_SLOTS = (1, 2, 3, 1.5, 4, 2.5, 1.25, 1.75, 2.25, 1.125, 1.375, 1.625, 1.875, 2.125)
_MOST_REHEARSED_USES = 10_000  # so that planning takes a tenth of a second or two
_BYTES_PER_TRIAL = 512 * KiB  # a small model has less to gain than the planning would cost
_FEWEST_TRIALS = 4
_GOOD_ENOUGH = 1.01
_LIGHTEST_LOAD = 0.5
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # the fractions of its multiples never bunch together

_Trial = tuple[Layout, int]
"""A layout, and the spare bytes of its buffer."""


class Planner:
    def __init__(
        self, groups: Sequence[Group], footprint_bytes: Callable[[int], int], *, prefetch: bool
    ) -> None:
        self._groups = groups
        self._footprint_bytes = footprint_bytes
        self._prefetch = prefetch
        self._sizes = [group.size_bytes for group in groups]
        self._uses = list(range(len(groups)))
        self._longest_step = 0
        self._planned_bytes: int | None = None
        self._planned: _Trial = Layout(frozenset(), 0), 0
        self.costs = [footprint_bytes(size_bytes) for size_bytes in self._sizes]

    def plan(self, allowance_bytes: int) -> Layout:
        if sum(self.costs) <= allowance_bytes:
            return Layout(frozenset(range(len(self._groups))), 0)
        if allowance_bytes != self._planned_bytes:
            self._planned, self._planned_bytes = self._best(allowance_bytes), allowance_bytes
        return self._planned[0]

    def narrow(self, layout: Layout, allowance_bytes: int) -> Layout:
        """Fit an allowance without rehearsing, by giving up residents and taking no others."""
        staying = self.first_to_go(layout.resident)[::-1]
        streamed = (size for index, size in enumerate(self._sizes) if index not in layout.resident)
        slot_bytes, slots = max(streamed, default=0), 2 if self._prefetch else 1
        room_bytes = allowance_bytes - self._cost(staying)
        while staying and room_bytes < self._footprint_bytes(slots * slot_bytes):
            index = staying.pop()
            room_bytes += self.costs[index]
            slot_bytes = max(slot_bytes, self._sizes[index])
        if len(staying) == len(self._groups):
            return layout
        return self._with_buffer(frozenset(staying), allowance_bytes)

    def first_to_go(self, residents: Iterable[int]) -> list[int]:
        """Lowest priority first and giants last. However many go, the rest are well spread."""
        slot_bytes = min(self._slot_sizes(), default=0)

        def claim(index: int) -> tuple[int, bool, float]:
            is_giant = self._sizes[index] > slot_bytes
            return self._groups[index].priority, is_giant, index * _GOLDEN_RATIO % 1

        return sorted(residents, key=claim)

    def expect(self, uses: Sequence[int]) -> bool:
        """Plan for steps that use groups in this order, and say whether that is news.

        Only a longer step replaces an earlier one, or weights would be moved each time that a
        program turned from training to sampling.
        """
        if len(uses) <= self._longest_step or not self._prefetch:
            return False
        self._longest_step, before = len(uses), self._uses
        self._uses = [*uses, *sorted(set(before).difference(uses))]
        if self._uses != before:
            self._planned_bytes = None
        return self._uses != before

    def homes(self, layout: Layout, uses: Sequence[int]) -> dict[int, int]:
        """Where in its buffer each group should go."""
        planned, spare_bytes = self._planned
        rehearsal = Rehearsal(self._sizes, uses, layout, spare_bytes if layout == planned else 0)
        rehearsal.step_time(self._balanced_load(self.cost(layout)))
        return rehearsal.homes

    def cost(self, plan: Layout) -> int:
        return self._cost(plan.resident) + self._footprint_bytes(plan.buffer_bytes)

    def _choose(
        self, candidates: Sequence[int], room_bytes: int, lean: float, phase_bytes: float
    ) -> list[int]:
        """The candidates that get the room, give or take one, highest priority first."""
        chosen: list[int] = []
        for priority in sorted({self._groups[i].priority for i in candidates}, reverse=True):
            equals = [i for i in candidates if self._groups[i].priority == priority]
            left_bytes = room_bytes - self._cost(chosen)
            if self._cost(equals) > left_bytes:
                return chosen + self._spread(equals, left_bytes, lean, phase_bytes)
            chosen += equals
        return chosen

    def _spread(
        self, equals: Sequence[int], room_bytes: int, lean: float, phase_bytes: float
    ) -> list[int]:
        """Choose at even intervals, so that every copy has some compute to hide behind.

        A group is streamed if a steady link, starting `phase_bytes` ahead, would by then be ahead
        by `lean` times its size. So the greater the lean, the more the large groups stay.
        """
        chosen = []
        share = room_bytes / self._cost(equals)
        ahead_bytes = phase_bytes
        for index in equals if room_bytes > 0 else ():
            if ahead_bytes < lean * self.costs[index]:
                chosen.append(index)
                ahead_bytes += self.costs[index]
            ahead_bytes -= share * self.costs[index]
        return chosen

    def _best(self, allowance_bytes: int) -> _Trial:
        trials = self._trials(allowance_bytes)
        if not self._prefetch:  # nothing overlaps, so only the bytes count
            return max(trials, key=lambda trial: self._cost(trial[0].resident))
        slowness: dict[_Trial, float] = {}
        least = math.inf
        trials = islice(trials, max(_FEWEST_TRIALS, sum(self._sizes) // _BYTES_PER_TRIAL))
        for trial in (trial for trial in trials if trial not in slowness):
            slowness[trial] = self._slowness(trial, allowance_bytes, least)
            least = min(least, slowness[trial])
            if least <= _GOOD_ENOUGH or len(slowness) * len(self._uses) > _MOST_REHEARSED_USES:
                break
        return min(slowness, key=slowness.__getitem__)

    def _slowness(self, trial: _Trial, allowance_bytes: int, beaten_at: float) -> float:
        """Its time over about the least possible, at the worse of two loads.

        The real load is unknown. A layout that does well where copies and compute balance does
        well at any heavier one. At lighter ones, it is the bytes copied that count.
        """
        rehearsal = Rehearsal(self._sizes, self._uses, *trial)
        used_bytes = sum(self._sizes[index] for index in self._uses)
        copied_bytes = used_bytes * (1 - allowance_bytes / sum(self.costs))
        slowness = 0.0
        for load in dict.fromkeys([self._balanced_load(self.cost(trial[0])), _LIGHTEST_LOAD]):
            least_time = max(load * used_bytes, copied_bytes + load * self._idle_bytes())
            slowness = max(slowness, rehearsal.step_time(load) / least_time)
            if slowness >= beaten_at:
                break
        return slowness

    def _balanced_load(self, device_bytes: int) -> float:
        """The load at which compute takes as long as the fewest copies would."""
        absent_bytes = sum(self.costs) - device_bytes
        hiding_bytes = max(sum(self.costs) - self._idle_bytes(), absent_bytes, 1)
        return max(absent_bytes / hiding_bytes, _LIGHTEST_LOAD)

    def _idle_bytes(self) -> int:
        """The groups during whose work a copy gains nothing, since it displaces one as useful.

        Those are where the order turns back or, if it never does, the two largest neighbours.
        """
        pairs = list(pairwise([*self._uses, self._uses[0]]))
        turns = sum(2 * self._sizes[first] for first, second in pairs if first == second)
        return turns or max(self._sizes[first] + self._sizes[second] for first, second in pairs)

    def _trials(self, allowance_bytes: int) -> Iterator[_Trial]:
        first_uses = list(dict.fromkeys(self._uses))
        buffers = _BUFFER_SLOTS if self._prefetch else (1,)
        leans = _LEANS if len(set(self._sizes)) > 1 else _LEANS[:1]
        tries = product(_PHASE_SLOTS, leans, self._slot_sizes(), buffers)
        for phase, lean, slot_bytes, slots in tries:
            streamable = [index for index in first_uses if self._sizes[index] <= slot_bytes]
            outliers = frozenset(first_uses).difference(streamable)
            shared_bytes = round_up(int(slots * slot_bytes), ALIGNMENT_BYTES)
            room_bytes = allowance_bytes - self.cost(Layout(outliers, shared_bytes))
            chosen = self._choose(streamable, room_bytes, lean, (lean + phase) * slot_bytes)
            most_bytes = allowance_bytes - self.cost(Layout(outliers, slot_bytes))
            while chosen and self._cost(chosen) > most_bytes:
                chosen.pop()
            layout = self._with_buffer(outliers.union(chosen), allowance_bytes)
            if self.cost(layout) <= allowance_bytes:
                yield layout, 0
                if 0 < layout.buffer_bytes - shared_bytes < slot_bytes:
                    yield layout, layout.buffer_bytes - shared_bytes
        yield self._with_buffer(frozenset(), allowance_bytes), 0

    def _with_buffer(self, resident: frozenset[int], allowance_bytes: int) -> Layout:
        """Room that no resident takes lets the copies run further ahead."""
        streamed = (size for index, size in enumerate(self._sizes) if index not in resident)
        narrow = Layout(resident, max(streamed, default=0))
        left_bytes = max(0, allowance_bytes - self.cost(narrow)) if self._prefetch else 0
        for step_bytes in (ALIGNMENT_BYTES, PAGE_BYTES):  # a plain segment takes whole pages
            wide = Layout(resident, narrow.buffer_bytes + left_bytes // step_bytes * step_bytes)
            if self.cost(wide) <= allowance_bytes:
                return wide
        return narrow

    def _slot_sizes(self) -> list[int]:
        """Candidates for the largest streamed group, best first.

        A few giants, such as embeddings, are better kept resident than given a buffer their size.
        """
        top = sorted(self._sizes, reverse=True)[: _MOST_OUTLIERS + 1]
        below_a_gap = [size for above, size in pairwise(top) if above >= 2 * size]
        return [*reversed(below_a_gap), *top[:1]]

    def _cost(self, indices: Iterable[int]) -> int:
        return sum(map(self.costs.__getitem__, indices))
