"""Whether repeating one cycle of work goes on taking memory.

A cache may grow in one stretch of cycles; a leak does in every one. But so do frees that are put
off, and the driver sees no leak until it has outgrown the target's slab, which may be gigabytes.
So three things are only suspicions: the driver's reading rises; blocks keep landing on new
addresses, as the successors of lost ones must; or the target roams over more addresses than it
needs, among which a loss would hide. Each is settled by whether the memory can be had again.
"""

import math
from collections.abc import Callable

from vramlab.gpu import host
from vramlab.harness.allocators import AllocatorLab
from vramlab.harness.lab import Lab
from vramlab.outcomes import NotRun, Violation
from vramlab.steps.allocators import ALIGNMENT_BYTES, Block
from vramlab.steps.claims import Reading
from vramlab.steps.common import Stream

__tracebackhide__ = True
_FILLING_STRETCHES = 6
_ROAMING_FACTOR = 2  # addresses handed out, over the most that was live at once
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
    lab: AllocatorLab,
    stream: Stream,
    cycle: Callable[[], object],
    times: int,
    rule: str,
    *,
    is_rare: bool = False,
    is_prompt: Callable[[], bool] = lambda: False,
) -> None:
    """A stretch is `times` cycles, or as many more as a noisy card needs.

    A loss that `is_rare` can hide in any spare room. A target that `is_prompt` has shown under
    like work that it does not put its frees off, so only time excuses a rise.
    """
    times = lab.above_noise(times)
    device, footprint = stream.device, _Footprint(lab, stream.device)
    baselines: list[Reading] = []

    def run(stretches: float) -> None:
        try:
            for _ in lab.rounds(math.ceil(stretches * times)):
                cycle()
        except Violation as failure:
            # A steep leak fills the card before the stretch ends. The refusal is only its symptom.
            if baselines and isinstance(failure.__cause__, MemoryError) and lab.drop_last_round():
                lab.expect(lab.growth(device, baselines[0]) <= lab.slack_bytes, rule)
            raise
        footprint.end_stretch(stretches)

    def rise_over(stretches: int) -> Reading:
        baselines.append(lab.used(device))
        run(stretches)
        return lab.growth(device, baselines[-1])

    def has_room_for(stretches: int) -> bool:
        return stretches * rise.value < lab.driver.memory_info(device).free_bytes * 3 // 4

    run(0.25 if times > 8 else 1)
    rise = rise_over(1)
    if rise.value > 0 or footprint.rises_bytes[-1] > 0:
        rise = least(rise, rise_over(1))
    # A deep cache may still be filling. If the card has room, it gets time to fill.
    if rise.value > lab.slack_bytes and has_room_for(_FILLING_STRETCHES + 2):
        rises = [rise_over(2) for _ in range(_FILLING_STRETCHES // 2 + 1)]
        # Frees that are made in batches rise and fall. A leak never falls.
        rise = next((each for each in rises if each.value < -lab.slack_bytes), rises[-1])
    if rise.value <= lab.slack_bytes:
        _look_inside(lab, stream, footprint, run, rule, is_rare=is_rare)
    elif is_prompt():
        lab.expect(lab.lasting_growth(device, baselines[-1]) <= lab.slack_bytes, rule)
    else:
        stretches = max(math.ceil(8 * lab.slack_bytes / rise.value), 1 + has_room_for(4))
        expect_only_delay(lab, stream, baselines[-1], lambda: run(stretches), rule)


def holds_steady(lab: AllocatorLab, device: int, cycle: Callable[[], object]) -> bool:
    """Whether the driver's reading stands still from a cycle's second time on."""
    readings_bytes = []
    for _ in range(3):
        cycle()
        readings_bytes.append(lab.used(device).value)
    return max(readings_bytes) - min(readings_bytes) <= lab.slack_bytes


def expect_only_delay(
    lab: AllocatorLab, stream: Stream, before: Reading, work: Callable[[], object], rule: str
) -> None:
    """The driver's reading has risen since `before`. Pressure, a trim or time must undo that."""
    if _can_count_stranded(lab, stream):
        _expect_nothing_stranded(lab, stream, work, rule)
        return
    if lab.offers("trim"):
        lab.settle()
        before = lab.used(stream.device)
        work()
        lab.settle()
    lab.expect(lab.lasting_growth(stream.device, before) <= lab.slack_bytes, rule)


def _look_inside(
    lab: AllocatorLab,
    stream: Stream,
    footprint: "_Footprint",
    run: Callable[[float], None],
    rule: str,
    *,
    is_rare: bool,
) -> None:
    """For a loss that the driver does not see."""
    if footprint.is_spreading() and not footprint.stretches_to_show_a_leak():
        run(footprint.affordable_stretches() / 2)  # too slowly to weigh, but it may come to rest
        run(footprint.affordable_stretches() / 2)
    is_spreading, stretches = footprint.is_spreading(), footprint.stretches_to_show_a_leak()
    needed_bytes = footprint.most_live_bytes * (1 if is_rare else _ROAMING_FACTOR)
    if not is_spreading and footprint.held_bytes <= needed_bytes + lab.slack_bytes:
        return
    if _can_count_stranded(lab, stream) and (stretches or not is_spreading):
        _expect_nothing_stranded(lab, stream, lambda: run(stretches or 1), rule)
    elif is_spreading or is_rare:
        lab.settle()
        footprint.forget_what_was_returned()
        if not footprint.held_bytes:
            return
        if not is_spreading:
            raise NotRun("a loss could hide in the target's spare room; only a full card can tell")
        if not stretches:
            raise NotRun("blocks keep landing on new addresses, too slowly to tell why")
        raise NotRun("blocks keep landing on new addresses, and only a full card could tell why")


def _can_fill(lab: AllocatorLab, device: int) -> bool:
    return lab.may_fill_card and not host.may_spill() and not lab.driver.is_integrated(device)


def _can_count_stranded(lab: AllocatorLab, stream: Stream) -> bool:
    """That takes all that the target will give, so the card or a capacity has to stop it."""
    if _can_fill(lab, stream.device):
        return True
    if not host.may_overfill() or (capacity_bytes := lab.capacity_bytes(stream)) is None:
        return False
    probe = lab.allocate(ALIGNMENT_BYTES, stream, may_refuse=True)
    untaken_bytes = capacity_bytes - len(lab.slab_of(probe))
    lab.free(probe)
    return untaken_bytes <= lab.driver.memory_info(stream.device).free_bytes // 2


def _expect_nothing_stranded(
    lab: AllocatorLab, stream: Stream, work: Callable[[], object], rule: str
) -> None:
    def stranded() -> Reading:
        lab.synchronize()
        return lab.stranded(stream, with_ballast=_can_fill(lab, stream.device))

    first = stranded()
    work()
    second = stranded()
    rise = second - first
    if rise.value > lab.slack_bytes:
        work()
        rise = least(rise, stranded() - second)
    lab.expect(rise <= lab.slack_bytes, rule)


class _Footprint:
    """The addresses that the target has handed out on one device, and still has from the driver."""

    def __init__(self, lab: AllocatorLab, device: int) -> None:
        self._lab, self._device = lab, device
        self._ends: dict[int, int] = {}  # by start
        self._requests = self._requests_a_stretch = 0
        self._live_at_first_bytes = lab.live_bytes
        self.held_bytes = self.most_live_bytes = 0
        self.rises_bytes: list[float] = []  # for each stretch
        lab.on_new_block = self._note

    def _note(self, block: Block) -> None:
        if block.stream.device == self._device and block.address is not None:
            self._requests += 1
            live_bytes = self._lab.live_bytes - self._live_at_first_bytes
            if live_bytes > self.most_live_bytes:
                self.most_live_bytes = live_bytes
            end = block.address + block.size_bytes
            if end > self._ends.get(block.address, 0):
                self._ends[block.address] = end

    def end_stretch(self, stretches: float) -> None:
        before_bytes = self.held_bytes
        self.forget_what_was_returned()
        self.rises_bytes.append((self.held_bytes - before_bytes) / stretches)
        self._requests_a_stretch, self._requests = int(self._requests / stretches), 0

    def forget_what_was_returned(self) -> None:
        spans: list[list[int]] = []
        for start, end in sorted(self._ends.items()):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        driver = self._lab.driver
        with driver.using(self._device):
            self._ends = {start: end for start, end in spans if driver.owner(start) is not None}
        self.held_bytes = sum(end - start for start, end in self._ends.items())

    def is_spreading(self) -> bool:
        return min(self.rises_bytes[-2:]) > 0

    def affordable_stretches(self) -> int:
        most_requests = self._lab.above_noise(_MOST_FURTHER_REQUESTS)
        return max(1, most_requests // max(1, self._requests_a_stretch))

    def stretches_to_show_a_leak(self) -> int:
        """0 if it is not spreading, or so slowly that no leak could be shown in good time."""
        if not self.is_spreading():
            return 0
        rise_bytes, slack_bytes = min(self.rises_bytes[-2:]), self._lab.slack_bytes
        stretches = min(math.ceil(4 * slack_bytes / rise_bytes), self.affordable_stretches())
        return stretches if stretches * rise_bytes > slack_bytes else 0
