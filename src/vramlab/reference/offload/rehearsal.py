"""Running steps on paper, to give streamed groups their homes and to compare layouts.

Time is counted in the bytes that the link could carry meanwhile. A group's work is taken to last
`load` times as long as its copy.
"""

from collections.abc import Sequence

from vramlab.reference.offload.buffer import Stretch, without
from vramlab.reference.offload.layout import Layout

_NOBODY = -1


class Rehearsal:
    """One layout, with its groups used in one order, over and over.

    The buffer's top `spare_bytes` are left to one group, so that this much of it stays for good.
    That puts to use what is too little for another resident.
    """

    def __init__(
        self, sizes: Sequence[int], uses: Sequence[int], layout: Layout, spare_bytes: int = 0
    ) -> None:
        self._sizes = sizes
        self._uses = uses
        self._layout = layout
        self._shared_bytes = layout.buffer_bytes - spare_bytes
        self.homes: dict[int, int] = {}
        """Each streamed group's offset in the buffer: where it arrived soonest in the first run."""
        if spare_bytes and (streamed := [i for i in uses if i not in layout.resident]):
            largest = max(streamed, key=sizes.__getitem__)
            self.homes[largest] = layout.buffer_bytes - sizes[largest]

    def step_time(self, load: float) -> float:
        """How long a second step lasts, which finds the buffer as later ones do."""
        resident, buffer_bytes = self._layout
        contents: list[Stretch] = [(0, buffer_bytes, _NOBODY)]
        read_until = {_NOBODY: 0.0}
        now = link_free = began = 0.0
        stop = 0

        def arrival(start: int) -> float:
            """Each stretch is copied when the work on what it replaces has ended."""
            end, time = start + size_bytes, link_free
            waits = [
                (read_until[owner], min(high, end) - max(low, start))
                for low, high, owner in contents
                if low < end and high > start and owner != group
            ]
            for free, stretch_bytes in sorted(waits):
                time = max(time, free) + stretch_bytes
            return time

        for _ in range(2):
            began = now
            for group in self._uses:
                size_bytes = self._sizes[group]
                if group not in resident and (top := self._shared_bytes - size_bytes) >= 0:
                    if group not in self.homes:
                        starts = (stop, 0, top) if stop <= top else (0, top)
                        self.homes[group] = min(starts, key=arrival)
                    start = self.homes[group]
                    stop, link_free = start + size_bytes, arrival(start)
                    now = max(now, link_free)
                    contents = [*without(contents, start, stop), (start, stop, group)]
                now = read_until[group] = now + load * size_bytes
        return now - began
