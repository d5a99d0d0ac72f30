"""An allocator's steps, in a process where a library's cache outlives each case."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from vramlab.gpu import InvalidValue, host
from vramlab.harness.lab import Conditions, Lab
from vramlab.outcomes import Violation
from vramlab.sizes import format_size
from vramlab.steps.allocators import ALIGNMENT_BYTES, AllocatorSteps, Batch, Block, blocks_of
from vramlab.steps.common import RESERVE_BYTES, Ballast, Steps, Stream

__tracebackhide__ = True
GIVEN_TWICE_RULE = "no address is handed out twice"


class AllocatorLab(Lab, AllocatorSteps):
    def __init__(self, open_target: Callable[[], Any], conditions: Conditions) -> None:
        super().__init__(open_target, conditions)
        self._holders: dict[int | None, Block] = {}  # by address
        self._given_twice = ""

    def empty_cache(self, sizes_bytes: Sequence[int], stream: Stream) -> None:
        """See to it that requests of these sizes have to go to the driver.

        A library's cache outlives a case. Left there, it would hide a leak, or a mistake on the
        path by which the target grows.
        """
        if self.offers("trim"):
            self.trim()
        else:
            self.absorb_cache(sizes_bytes, stream)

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

    def require_free(self, device: int, size_bytes: int) -> None:
        self._squeeze_cache(device)
        super().require_free(device, size_bytes)

    # What the suite adds to the steps

    def allocate(self, size_bytes: int, stream: Stream, *, may_refuse: bool = False) -> Block:
        try:
            return super().allocate(size_bytes, stream, may_refuse=may_refuse)
        except MemoryError as refusal:
            expected = f"a block of {format_size(size_bytes)} on device {stream.device}"
            raise Violation("a request that fits is granted", expected, repr(refusal)) from refusal

    def write(self, held: Block | Batch, stream: Stream | None = None) -> None:
        for block, _ in blocks_of(held):
            try:
                super().write(block, stream)
            except InvalidValue as error:
                expected = "a block that lies wholly within one allocation of the driver's"
                observed = f"{error}, writing to {block}"
                raise Violation("the step `write` succeeds", expected, observed) from error

    def leave_free(self, device: int, room_bytes: int) -> Ballast:
        self._squeeze_cache(device)
        free_bytes, total_bytes = self.driver.memory_info(device)
        room_is_cached = self.conditions.exclusive and not self.offers("trim")
        if room_is_cached and free_bytes < room_bytes < total_bytes // 2:
            return Ballast(device)
        return super().leave_free(device, room_bytes)

    def absorb_cache(self, sizes_bytes: Sequence[int], stream: Stream) -> None:
        self._squeeze_cache(stream.device)
        super().absorb_cache(sizes_bytes, stream)

    def free(self, held: Block | Batch) -> None:
        for block, address in blocks_of(held):
            if block.size_bytes and block in self._live:
                self._holders.pop(address, None)
        super().free(held)

    def finish(self) -> None:
        super().finish()
        # A slip on a library's Nth call may fall in any test, and most do not look for one.
        if self._given_twice:
            raise Violation(GIVEN_TWICE_RULE, "fresh memory", self._given_twice)

    def _new_block(self, size_bytes: int, stream: Stream) -> Block:
        block = super()._new_block(size_bytes, stream)
        if size_bytes and self._holders.setdefault(block.address, block) is not block:
            self._given_twice = f"{block} was handed out while it was live"
        return block

    def _may_hold_the_card(self, device: int) -> bool:
        """Whether much of the card is missing, and can only be in a cache that we cannot trim."""
        if self.offers("trim") or self._live or any(held.device_bytes for held in self._ballasts):
            return False
        if not self.conditions.exclusive or self.driver.is_integrated(device):
            return False
        free_bytes, total_bytes = self.driver.memory_info(device)
        return free_bytes < 0.75 * total_bytes

    def _squeeze_cache(self, device: int) -> None:
        """Make a library give up what earlier cases left it, by a request that cannot fit."""
        if host.may_spill() or not self._may_hold_the_card(device):
            return
        ballast = Ballast(device)  # bounds a target that maps until it fails
        try:
            if self.driver.memory_info(device).free_bytes > RESERVE_BYTES:
                ballast = Steps.leave_free(self, device, RESERVE_BYTES)
            size_bytes = self.driver.memory_info(device).total_bytes - ballast.device_bytes
            with suppress(MemoryError), self.driver.using(device):
                self.target.free(self.target.allocate(size_bytes, device, 0))
        finally:
            Steps.release(self, ballast)
            self.driver.take_pending_error()

    def _return_holdings(self) -> None:
        while self._live:
            block, _ = self._live.popitem()
            with self.driver.using(block.stream.device):
                self.target.free(block.address)
