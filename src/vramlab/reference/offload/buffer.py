"""The transfer buffer: one block, in which streamed groups take turns.

A group comes back to the same home each time. So what others have left of it need not be copied
again, and the part of its home that falls free first can be filled first.
"""

from collections.abc import Iterable, Set

Stretch = tuple[int, int, int]
"""A start, a stop, and the group whose bytes lie between them."""


def without(stretches: list[Stretch], start: int, stop: int) -> list[Stretch]:
    below = [(low, min(high, start), group) for low, high, group in stretches if low < start]
    return below + [(max(low, stop), high, group) for low, high, group in stretches if high > stop]


class TransferBuffer:
    def __init__(self, address: int, size_bytes: int) -> None:
        self._start = address
        self._end = address + size_bytes
        self.occupants: dict[int, range] = {}
        """Groups that have the whole of a place to themselves."""
        self._places: dict[int, range] = {}  # where each group is, was last, or is arriving
        self._contents: list[Stretch] = []

    def space_at(self, offset: int, size_bytes: int) -> range:
        return range(self._start + offset, self._start + offset + size_bytes)

    def free_parts(self, space: range, keep: Set[int]) -> list[range]:
        """What no group in `keep` occupies."""
        return _gaps(space, (self.occupants[group] for group in keep & self.occupants.keys()))

    def find_space(self, size_bytes: int, keep: Set[int]) -> range | None:
        for gap in self.free_parts(range(self._start, self._end), keep):
            if len(gap) >= size_bytes:
                # Fill from both ends, so that what stays free is in one piece.
                at_top = gap.start > self._start and gap.stop == self._end
                return gap[-size_bytes:] if at_top else gap[:size_bytes]
        return None

    def claim(self, group: int, space: range, part: range) -> list[int]:
        """Give a group this part of a place, and return the occupants that lose theirs."""
        if self._places.get(group) != space:
            self.forget(group)
            self._places[group] = space
        overwritten = [
            other
            for other, theirs in self.occupants.items()
            if theirs.start < part.stop and part.start < theirs.stop
        ]
        for other in overwritten:
            del self.occupants[other]
        if part == space:
            self.occupants[group] = space
        others = [stretch for stretch in self._contents if stretch[2] != group]
        self._contents = self._stretches_of(group) + without(others, part.start, part.stop)
        return overwritten

    def missing(self, group: int, part: range) -> list[range]:
        """Where a part that the group has claimed does not hold its bytes."""
        return _gaps(part, (range(low, high) for low, high, _ in self._stretches_of(group)))

    def note_copy(self, group: int, part: range) -> None:
        self._contents.append((part.start, part.stop, group))

    def has_some_of(self, group: int) -> bool:
        return bool(self._stretches_of(group))

    def forget(self, group: int) -> None:
        """Its bytes here are no longer to be trusted."""
        self._contents = [stretch for stretch in self._contents if stretch[2] != group]

    def _stretches_of(self, group: int) -> list[Stretch]:
        return [stretch for stretch in self._contents if stretch[2] == group]


def _gaps(space: range, taken: Iterable[range]) -> list[range]:
    gaps, start = [], space.start
    for each in sorted(taken, key=lambda each: each.start):
        gaps.append(range(start, min(each.start, space.stop)))
        start = max(start, each.stop)
    return list(filter(None, [*gaps, range(start, space.stop)]))
