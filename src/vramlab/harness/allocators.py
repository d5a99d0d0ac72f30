"""An allocator's steps, with what the suite notices in passing and allows for."""

import bisect
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from vramlab.gpu import DriverError, InvalidValue
from vramlab.harness.lab import Conditions, Lab
from vramlab.outcomes import NotRun, Unsupported, Violation
from vramlab.sizes import MiB, format_size
from vramlab.steps.allocators import ALIGNMENT_BYTES, AllocatorSteps, Batch, Block, blocks_of
from vramlab.steps.claims import Reading
from vramlab.steps.common import RESERVE_BYTES, Ballast, Stream

__tracebackhide__ = True
GIVEN_TWICE_RULE = "no address is handed out twice"
_SMALLEST_ARENA_BYTES = 32 * MiB


class AllocatorLab(Lab, AllocatorSteps):
    def __init__(self, open_target: Callable[[], Any], conditions: Conditions) -> None:
        super().__init__(open_target, conditions)
        self._holders = _Holders()
        self._budgeted_devices: set[int] = set()
        self.on_new_block: Callable[[Block], object] = lambda block: None

    def allocate_and_inspect(
        self, size_bytes: int, stream: Stream, *, may_refuse: bool = False
    ) -> Block:
        """Allocate with the cell's device current, judge the answer, and queue a pattern."""
        current = self.stand_for(stream.device)
        block = self.allocate(size_bytes, stream, may_refuse=may_refuse)
        self.expect(self.current_device() == current, "allocating keeps the current device")
        if block.address is not None and size_bytes:
            self.expect(self.address(block) % ALIGNMENT_BYTES == 0, "a block is aligned")
            self.expect(self.owner(block) == stream.device, "a block is on the device asked for")
            self.expect(self.overlaps() == 0, "live blocks do not overlap")
            self.write(block)
        return block

    def free_and_inspect(self, block: Block) -> None:
        """Free with the cell's device current, and see that it still is."""
        current = self.stand_for(block.stream.device)
        self.free(block)
        self.expect(self.current_device() == current, "freeing keeps the current device")

    def free_each(self, blocks: Iterable[Block]) -> None:
        """A step for each, so that the reducer can drop any one."""
        for block in blocks:
            self.free(block)

    def leave_room(self, stream: Stream, room_bytes: int) -> tuple[Ballast, int]:
        """Ballast, and how much of the room the target's capacity lets it use."""
        self.allocate(256, stream)  # an arena is made at its first use, and kept for a live block
        capacity_bytes = self.capacity_bytes(stream) or room_bytes
        self.trim()
        return self.leave_free(stream.device, room_bytes), min(room_bytes, capacity_bytes)

    @property
    def live_bytes(self) -> int:
        return self._holders.live_bytes

    def expect_true_books(
        self, device: int, unexplained: Reading, when: str, *, missing_bytes: int = 0
    ) -> None:
        """`unexplained` is an earlier reading of the driver's, less what was reserved then."""
        missing_bytes = max(missing_bytes, self.slack_bytes)
        gap = self.unbooked(device, unexplained, -self.slack_bytes, missing_bytes)
        self.expect(gap <= missing_bytes, f"the books miss nothing {when}")
        self.expect(gap >= -self.slack_bytes, f"the books invent nothing {when}")

    def expect_nothing_invented(self) -> None:
        """For the end of any test. Less than the ledger proves nothing, as the driver rounds up."""
        if not (self.conditions.exact and self.offers("reserved_bytes")):
            return

        def invented() -> Reading:
            given = self.ledger("device_bytes") - sum(b.device_bytes for b in self._ballasts)
            return functools.reduce(operator.add, map(self.reserved, self.used_devices)) - given

        with suppress(Unsupported):
            if invented().value > self.slack_bytes:
                self.settle()  # a thread of the target's may have been between the two
                self.expect(invented() <= self.slack_bytes, "the books invent nothing in the end")

    def require_giving_back(self) -> None:
        if self.offers("keeps_memory"):
            raise Unsupported("the target declares that it never gives memory back")

    def capacity_bytes(self, stream: Stream) -> int | None:
        """What the target declares, or the size of its arena if it has one and will not grow."""
        if self.offers("capacity_bytes"):
            return int(self.target.capacity_bytes)
        trials = [self.allocate(ALIGNMENT_BYTES, stream, may_refuse=True)]
        arena = self._arena_of_all_blocks(stream.device)
        if len(arena) >= _SMALLEST_ARENA_BYTES:
            trials += [self.allocate(len(arena) // 4, stream, may_refuse=True) for _ in range(4)]
            arena = self._arena_of_all_blocks(stream.device)
        self.free_each(trials)
        self.pending_error()
        return len(arena) if len(arena) >= _SMALLEST_ARENA_BYTES else None

    def slab_of(self, block: Block) -> range:
        """The driver's allocation from which a live block was cut, where the driver says."""
        with suppress(DriverError), self.driver.using(block.stream.device):
            return self.driver.allocation_around(block.address or 0)
        return range(0)

    def arena_slabs(self, blocks: Sequence[Block]) -> set[range]:
        """The slabs of these live blocks, if the target has no trim and some blocks share one."""
        slabs = {self.slab_of(block) for block in blocks}
        is_like_an_arena = not self.offers("trim") and all(slabs) and len(slabs) < len(blocks)
        return slabs if is_like_an_arena else set()

    def allocate_most_of_the_card(self, stream: Stream) -> Block:
        """A target that rounds up, or has a capacity, may refuse."""
        size_bytes = self.driver.memory_info(stream.device).free_bytes * 7 // 8
        return self.allocate(size_bytes // MiB * MiB, stream, may_refuse=True)

    def beyond_the_slabs_of(self, blocks: Sequence[Block]) -> int:
        """A size that the target cannot serve from what these blocks leave when they are freed."""
        slabs_bytes = sum(map(len, {self.slab_of(block) for block in blocks}))
        return max(slabs_bytes, 2 * sum(block.size_bytes for block in blocks)) + 2 * MiB

    def affordable(self, count: int, size_bytes: int, stream: Stream, shares: int = 1) -> int:
        """As many of `count` small blocks as fit `shares` times. Each may take a whole page."""
        first = self.allocate_many(2, size_bytes, stream)  # a slab that these bring is no measure
        free_bytes = self.driver.memory_info(stream.device).free_bytes
        more = self.allocate_many(16, size_bytes, stream)
        each_bytes = (free_bytes - self.driver.memory_info(stream.device).free_bytes) // len(more)
        self.free(more)
        self.free(first)
        return min(count, free_bytes * 3 // 4 // shares // min(max(each_bytes, 1), 2 * MiB))

    def _arena_of_all_blocks(self, device: int) -> range:
        blocks = [block for block in self._live_on(device) if block.size_bytes]
        arena = self.slab_of(blocks[0]) if blocks else range(0)
        return arena if all(block.address in arena for block in blocks) else range(0)

    def _live_on(self, device: int) -> list[Block]:
        return [block for block in list(self._live) if block.stream.device == device]

    def _verdict_on_refusal(self, size_bytes: int, stream: Stream, refusal: Exception) -> Exception:
        """Rounding and holes may cost an arena half of its room, so more is not owed."""
        wanted_bytes = size_bytes + sum(block.size_bytes for block in self._live_on(stream.device))
        capacity_bytes = self.capacity_bytes(stream)
        if capacity_bytes is None or wanted_bytes <= capacity_bytes // 2:
            expected = f"a block of {format_size(size_bytes)} on device {stream.device}"
            return Violation("a request that fits is granted", expected, repr(refusal))
        lack = f"needs {format_size(wanted_bytes)}, and the target's capacity"
        if self.offers("capacity_bytes"):
            return Unsupported(f"{lack} is {format_size(capacity_bytes)}")
        return NotRun(f"{lack} seems to be {format_size(capacity_bytes)}; declare capacity_bytes")

    # What the suite adds to the steps

    def allocate(self, size_bytes: int, stream: Stream, *, may_refuse: bool = False) -> Block:
        try:
            return super().allocate(size_bytes, stream, may_refuse=may_refuse)
        except MemoryError as refusal:
            raise self._verdict_on_refusal(size_bytes, stream, refusal) from refusal

    def allocate_many(self, times: int, size_bytes: int, stream: Stream) -> Batch:
        try:
            return super().allocate_many(times, size_bytes, stream)
        except MemoryError as refusal:
            verdict = self._verdict_on_refusal(size_bytes, stream, refusal)
            if isinstance(verdict, Violation):
                raise
            raise verdict from refusal

    def write(self, held: Block | Batch, stream: Stream | None = None) -> None:
        for block, _ in blocks_of(held):
            try:
                super().write(block, stream)
            except InvalidValue as error:
                expected = "a block that lies wholly within one allocation of the driver's"
                observed = f"{error}, writing to {block}"
                raise Violation("the step `write` succeeds", expected, observed) from error
            self.gates.renew_patience()

    def record_stream(self, block: Block | Batch, stream: Stream) -> None:
        if self._race_gates:  # an idle one that cannot pass the gate would look busy too
            self._race_gates.note_overtaking(stream)
        for each, _ in blocks_of(block):
            super().record_stream(each, stream)
            self.gates.renew_patience()

    def leave_free(self, device: int, room_bytes: int) -> Ballast:
        free_bytes, total_bytes = self.driver.memory_info(device)
        is_short = free_bytes < max(room_bytes, RESERVE_BYTES) < total_bytes // 2
        if is_short and self.conditions.exclusive:
            return Ballast(device)  # the rest of the room is in the target's arena
        return super().leave_free(device, room_bytes)

    def free_under_injection(self, block: Block) -> Reading:
        refused = super().free_under_injection(block)
        for each, address in () if refused.value else blocks_of(block):
            self._holders.remove(each, address)
        return refused

    def set_budget(self, device: int, budget_bytes: int) -> None:
        super().set_budget(device, budget_bytes)
        self._budgeted_devices.add(device)

    def finish(self) -> None:
        super().finish()
        # A slip on a target's Nth call may fall in any test, and most do not look for one.
        if self._holders.clash:
            raise Violation(GIVEN_TWICE_RULE, "fresh memory", self._holders.clash)

    def _new_block(self, size_bytes: int, stream: Stream) -> Block:
        if not self._may_overfill:
            self.require_no_overfill(stream.device, size_bytes)
        block = AllocatorSteps._new_block(self, size_bytes, stream)
        self.gates.renew_patience()
        if size_bytes and block.address is not None:
            self._holders.add(block, block.address)
            self.on_new_block(block)
        return block

    def _free_block(self, block: Block, address: int) -> None:
        self._holders.remove(block, address)
        AllocatorSteps._free_block(self, block, address)
        self.gates.renew_patience()

    def _drain(self) -> None:
        for graph in self._graphs:
            if graph.is_capturing:  # the test has failed, and nothing can be waited for meanwhile
                with suppress(RuntimeError):
                    AllocatorSteps.end_capture(self, graph)
        super()._drain()

    def _return_holdings(self) -> None:
        while self._live:
            block, _ = self._live.popitem()
            with self.driver.using(block.stream.device):
                self.target.free(block.address)
        while self._graphs:
            graph = self._graphs.pop()
            graph.targets_own = None  # the last reference
            if graph.executable:
                self.driver.calls.check("destroy_executable", graph.executable)
            self.driver.synchronize(graph.stream.device)
            self.driver.calls.check("trim_graph_memory", graph.stream.device)
        while self._budgeted_devices:
            self._lift_budget(self._budgeted_devices.pop())

    def _lift_budget(self, device: int) -> None:
        """The factory may hand the next case this very target, or another face of it."""
        total_bytes = self.driver.memory_info(device).total_bytes
        capacity_bytes = getattr(self.target, "capacity_bytes", None) or total_bytes
        try:
            self.target.set_budget(device, min(capacity_bytes, total_bytes))
        except Exception:
            self.spoiled = True  # it need not accept so large a budget


class _Holders:
    """The live blocks in order of address, so that each new one can be checked against all."""

    def __init__(self) -> None:
        self.clash = ""
        self.live_bytes = 0
        self._starts: list[int] = []
        self._blocks: dict[int, Block] = {}
        self._lock = threading.Lock()

    def add(self, block: Block, address: int) -> None:
        with self._lock:
            place = bisect.bisect_left(self._starts, address + block.size_bytes)
            start = self._starts[place - 1] if place else None
            if start is not None and start + self._blocks[start].size_bytes > address:
                self.clash = f"{block} was handed out while {self._blocks[start]} was live"
            else:
                self._starts.insert(place, address)
                self._blocks[address] = block
                self.live_bytes += block.size_bytes

    def remove(self, block: Block, address: int) -> None:
        with self._lock:
            if self._blocks.get(address) is block:
                del self._blocks[address], self._starts[bisect.bisect_left(self._starts, address)]
                self.live_bytes -= block.size_bytes
