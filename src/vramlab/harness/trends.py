"""Whether repeating one cycle of work goes on taking memory.

A cache may grow in one stretch of cycles; a leak does in every one. The driver sees a leak only
once it has outgrown the target's slab, which may be gigabytes. But lost blocks are never handed
out again, so their successors land on new addresses. That is only a suspicion, since a sound
target may roam too, and it is settled by how much the target can still hand out.
"""

import math
from collections.abc import Callable

from vramlab.gpu import host
from vramlab.harness.allocators import AllocatorLab
from vramlab.harness.lab import Lab
from vramlab.outcomes import NotRun
from vramlab.steps.allocators import Block
from vramlab.steps.claims import Reading
from vramlab.steps.common import Stream

__tracebackhide__ = True
_FILLING_STRETCHES = 6
_MOST_RISES = 4  # a pool of events, say, may take a few stretches to fill
_MOST_FURTHER_REQUESTS = 40_000  # in a stretch that is to raise a small leak above the slack


def least(*rises: Reading) -> Reading:
    return min(rises, key=lambda rise: rise.value)


def expect_no_lasting_rise(
    lab: Lab, first: list[Reading], stretch: Callable[[], list[Reading]], slack: int, rule: str
) -> None:
    """`stretch` does some work, and takes the same readings as `first`."""
    rises: list[list[Reading]] = [[] for _ in first]
    earlier = first
    for _ in range(_MOST_RISES):
        later = stretch()
        for rises_of_one, before, after in zip(rises, earlier, later, strict=True):
            rises_of_one.append(after - before)
        earlier = later
        if all(least(*each).value <= slack for each in rises):
            break
    for each in rises:
        lab.expect(least(*each) <= slack, rule)


def expect_no_trend(
    lab: AllocatorLab, stream: Stream, cycle: Callable[[], object], times: int, rule: str
) -> None:
    """A stretch is `times` cycles, or as many more as a noisy card needs."""
    times = lab.above_noise(times)
    device, footprint = stream.device, _Footprint(lab, stream.device)

    def run(stretches: float) -> None:
        for _ in lab.rounds(math.ceil(stretches * times)):
            cycle()
        footprint.end_stretch(stretches)

    def rise_over(stretches: int) -> Reading:
        before = lab.used(device)
        run(stretches)
        return lab.growth(device, before)

    run(0.25 if times > 8 else 1)
    rise = rise_over(1)
    if rise.value > 0 or footprint.rises_bytes[-1] > 0:
        rise = least(rise, rise_over(1))
    if rise.value > lab.slack_bytes:
        # A deep cache may still be filling. If the card has room, it gets time to fill.
        further_bytes = (_FILLING_STRETCHES + 2) * rise.value
        if further_bytes < lab.driver.memory_info(device).free_bytes * 3 // 4:
            rises = [rise_over(2) for _ in range(_FILLING_STRETCHES // 2 + 1)]
            # Frees that are made in batches rise and fall. A leak never falls.
            rise = next((each for each in rises if each.value < -lab.slack_bytes), rises[-1])
    lab.expect(rise <= lab.slack_bytes, rule)
    if stretches := footprint.stretches_to_show_a_leak():
        _expect_nothing_stranded(lab, stream, lambda: run(stretches), rule)


def _expect_nothing_stranded(
    lab: AllocatorLab, stream: Stream, work: Callable[[], None], rule: str
) -> None:
    can_fill = lab.conditions.may_fill and not host.may_spill()
    if not can_fill and lab.capacity_bytes(stream) is None:
        raise NotRun("blocks keep landing on new addresses, and only a full card could tell why")

    def stranded() -> Reading:
        lab.synchronize()
        return lab.stranded(stream, with_ballast=can_fill)

    readings = [stranded()]
    for _ in range(2):
        work()
        readings.append(stranded())
    first, second, third = readings
    lab.expect(least(second - first, third - second) <= lab.slack_bytes, rule)


class _Footprint:
    """The addresses that the target has handed out on one device, and still has from the driver."""

    def __init__(self, lab: AllocatorLab, device: int) -> None:
        self._lab, self._device = lab, device
        self._ends: dict[int, int] = {}  # by start
        self._requests = self._requests_a_stretch = 0
        self._covered_bytes = 0
        self.rises_bytes: list[float] = []  # for each stretch
        lab.on_new_block = self._note

    def _note(self, block: Block) -> None:
        if block.stream.device == self._device and block.address is not None:
            self._requests += 1
            end = block.address + block.size_bytes
            if end > self._ends.get(block.address, 0):
                self._ends[block.address] = end

    def end_stretch(self, stretches: float) -> None:
        spans: list[list[int]] = []
        for start, end in sorted(self._ends.items()):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        driver = self._lab.driver
        with driver.using(self._device):
            self._ends = {start: end for start, end in spans if driver.owner(start) is not None}
        covered_bytes = sum(end - start for start, end in self._ends.items())
        self.rises_bytes.append((covered_bytes - self._covered_bytes) / stretches)
        self._covered_bytes = covered_bytes
        self._requests_a_stretch, self._requests = int(self._requests / stretches), 0

    def stretches_to_show_a_leak(self) -> int:
        """0 if nothing suggests a leak, or if one so small could not be shown in good time."""
        rise_bytes = min(self.rises_bytes[-2:])
        if rise_bytes <= 0:
            return 0
        most_requests = self._lab.above_noise(_MOST_FURTHER_REQUESTS)
        affordable = max(1, most_requests // max(1, self._requests_a_stretch))
        stretches = min(math.ceil(4 * self._lab.slack_bytes / rise_bytes), affordable)
        return stretches if stretches * rise_bytes > self._lab.slack_bytes else 0
