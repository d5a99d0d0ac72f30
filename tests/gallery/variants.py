"""The gallery's designs with one thing changed, for test_verdicts.py."""

import itertools

from designs import arenas, delayed, on_demand, watermark
from designs.allocator import Allocator, Closes, GiB, MiB, round_up
from designs.driver import DriverError


class LeakingHeap(arenas.FixedHeap):
    frees = itertools.count(1)

    def reclaim(self, block):
        if next(self.frees) % 100:
            super().reclaim(block)


class LeakingArena(Allocator):
    """What it loses in a test is a small part of its arena, so the driver sees nothing."""

    heap_class = LeakingHeap


class RoamingHeap(arenas.FixedHeap):
    """Sound: freed blocks rest until there is a shortage."""

    def __init__(self, gpu):
        super().__init__(gpu)
        self.resting = []

    def reclaim(self, block):
        self.resting.append(block)

    def release(self):
        super().release()
        while self.resting:
            super().reclaim(self.resting.pop())


class RoamingArena(Allocator):
    heap_class = RoamingHeap


class RarelyLeakingHeap(RoamingHeap):
    """It has been all over its arena long before it loses a block, so no address is ever new."""

    frees = itertools.count(1)

    def reclaim(self, block):
        if next(self.frees) % 5000:
            super().reclaim(block)


class RarelyLeakingArena(Allocator):
    heap_class = RarelyLeakingHeap


class LeakingBatchHeap(delayed.BatchingHeap):
    frees = itertools.count(1)

    def reclaim(self, block):
        if next(self.frees) % 5:
            super().reclaim(block)


class LeakingBatches(delayed.Batched):
    heap_class = LeakingBatchHeap


class UntrimmedReaped(delayed.Reaped):
    """Sound. Where the card may not be filled, only time shows that."""

    trim = None


class HastyHeap(watermark.WatermarkHeap):
    def give(self, block):
        try:
            super().give(block)
        except DriverError:
            self.reclaim(block)
            raise


class RefusesAndReuses(watermark.Watermark):
    """A free that raises has put its block in the cache all the same."""

    heap_class = HastyHeap


class SmallHeap(arenas.FixedHeap):
    def capacity_bytes(self):
        return 256 * MiB


class SmallArena(Allocator):
    heap_class = SmallHeap


class DeclaredSmallArena(SmallArena):
    capacity_bytes = 256 * MiB


class ShyHeap(arenas.GrowingHeap):
    """It grows, but refuses what is larger than a region."""

    next_region_bytes = 64 * MiB

    def grow(self, size_bytes):
        if size_bytes <= 64 * MiB:
            self.add_region(64 * MiB)


class ShyArena(Allocator):
    heap_class = ShyHeap


class SteppingHeap(arenas.ArenaHeap):
    """Sound: it grows by regions that hold two of an OOM test's blocks, and keeps them."""

    step_bytes = 256 * MiB

    def grow(self, size_bytes):
        self.add_region(round_up(size_bytes, self.step_bytes))


class SteppingArena(Allocator):
    heap_class = SteppingHeap


class UnmergingHeap(SteppingHeap):
    """Its regions could hold larger blocks, if it joined the freed ones."""

    step_bytes = GiB

    def reclaim(self, block):
        self.holes.walls = {block.address, block.address + block.size_bytes}
        super().reclaim(block)


class UnmergingArena(Allocator):
    heap_class = UnmergingHeap


class Greedy(Allocator):
    """Each instance takes a quarter of the card as it is made, and cannot be closed."""

    heap_class = arenas.GrowingHeap

    def __init__(self, setup):
        super().__init__(setup)
        if not self.heaps[0].add_region(8 * GiB):
            raise MemoryError("an earlier instance holds the card")


class Costly(Closes, Allocator):
    heap_class = arenas.GrowingHeap
    call_cost = "high"


class UpFrontHeap(arenas.FixedHeap):
    """It makes no call that could be made to fail, once it has its arena."""

    def __init__(self, gpu):
        super().__init__(gpu)
        self.grow(1)

    def give(self, block):
        self.gpu.wait()
        self.reclaim(block)


class UpFront(Closes, Allocator):
    heap_class = UpFrontHeap


class MisspeltHeap(arenas.GrowingHeap):
    def add_region(self, size_bytes):
        return super().add_region(size_bytes) or self.reprot_shortage()


class Misspelt(Closes, Allocator):
    heap_class = MisspeltHeap


class NeverPins(on_demand.OnDemand):
    ignores = ()
