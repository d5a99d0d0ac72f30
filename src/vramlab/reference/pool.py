"""Placement: which idle addresses a request gets. Nothing here calls the driver.

Every block passes through `best_fit`, `take` and `put_back`. So in the usual case these call no
helper and create no object, and they put off any sorting that a later call may make needless.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter

from vramlab.reference.regions import Region

_ABOVE_ANY_SIZE = 1 << 64
_SPARE_BINS = 64
_rank_of = attrgetter("rank")


@dataclass(slots=True, eq=False, repr=False)
class Block:
    """A region's blocks, live and idle, form a ring, which one empty block closes."""

    pool: Pool
    region: Region
    address: int = 0
    end: int = 0
    rank: int = 0
    """Of equal sizes, the highest is chosen. It falls with each byte, and on into later regions."""
    size_bytes: int = 0
    """Of a live block, what was asked for: any more before `end` is slack."""
    before: Block = field(init=False)
    after: Block = field(init=False)
    bin: list[Block] | deque[Block] | None = None
    """Where the pool keeps it, if it is idle."""
    other_streams: list[int] = field(default_factory=list)
    """Streams that use it besides the pool's own."""
    needs_device_sync: bool = False
    """Once it is freed, no event can tell when its last use is over."""


class Pool:
    """Idle blocks that one stream may reuse at once, since its own work runs in order.

    Placement is best fit; of equal sizes, the oldest region's, and in it the lowest address. That
    depends only on which blocks are idle, so a repeated step lands on the same addresses, which
    already have memory behind them.
    """

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.regions: dict[Region, Block] = {}
        """Each with the block that closes its ring."""
        self._next_rank = 0
        # A bin for each size, with its first choice last. One that empties stays until it is
        # given to another size or is in a search's way. The last bin ends every search.
        self._sizes = [_ABOVE_ANY_SIZE]
        self._bins: list[list[Block]] = [[None]]  # type: ignore[list-item]
        self._most_bins = _SPARE_BINS
        # Idle since the last search, with no true `size_bytes` yet. An entry whose `bin` is not
        # this queue has been merged away.
        self._unsorted: deque[Block] = deque()
        self._spares: deque[Block] = deque()  # merged away, and cheaper than new ones

    def best_fit(self, size_bytes: int) -> Block | None:
        sizes, bins = self._sizes, self._bins
        unsorted = self._unsorted
        while unsorted:
            idle = unsorted.pop()
            if idle.bin is not unsorted:
                continue
            idle.size_bytes = idle_bytes = idle.end - idle.address
            position = bisect_left(sizes, idle_bytes)
            if not (equals := bins[position]):
                sizes[position] = idle_bytes
                equals.append(idle)
            elif sizes[position] == idle_bytes:
                if idle.rank > equals[-1].rank:
                    equals.append(idle)
                else:
                    insort(equals, idle, key=_rank_of)
            elif not (equals := bins[position - 1]):
                sizes[position - 1] = idle_bytes
                equals.append(idle)
            else:
                sizes.insert(position, idle_bytes)
                bins.insert(position, equals := [idle])
                if len(bins) > self._most_bins:
                    self._drop_empty_bins()
            idle.bin = equals
        position = bisect_left(sizes, size_bytes)
        while not (equals := bins[position]):
            del sizes[position], bins[position]
        return equals[-1]

    def backed_fit(self, size_bytes: int) -> Block | None:
        """The best fit among blocks that need nothing from the driver. Slow: it tries them all."""
        for idle in self.idle_blocks():
            if idle.size_bytes >= size_bytes and idle.region.is_backed(idle.address, size_bytes):
                return idle
        return None

    def take(self, block: Block, size_bytes: int) -> Block:
        """Make the front of an idle block live. The rest stays idle, if it is more than slack."""
        equals = block.bin
        if equals is not None and equals[-1] is block:
            equals.pop()
        else:
            self._withdraw(block)
        block.bin = None
        region = block.region
        if block.size_bytes - size_bytes > region.slack_bytes:
            rest = self._spares.pop() if self._spares else Block(self, region)
            rest.region = region
            rest.end = block.end
            rest.address = block.end = block.address + size_bytes
            rest.rank = block.rank - size_bytes
            rest.before = block
            rest.after = after = block.after
            block.after = after.before = rest
            rest.bin = unsorted = self._unsorted
            unsorted.append(rest)
        block.size_bytes = size_bytes
        return block

    def put_back(self, block: Block) -> None:
        """Make a block idle, merging it with idle neighbours."""
        after = block.after
        equals = after.bin
        if equals is not None:
            if equals[-1] is after:
                equals.pop()
            else:
                self._withdraw(after)
            after.bin = None
            self._spares.append(after)
            block.end = after.end
            block.after = after = after.after
            after.before = block
        before = block.before
        equals = before.bin
        if equals is not None:
            if equals[-1] is before:
                equals.pop()
            else:
                self._withdraw(before)
            before.bin = None
            self._spares.append(before)
            block.address = before.address
            block.rank = before.rank
            block.before = before = before.before
            before.after = block
        block.bin = unsorted = self._unsorted
        unsorted.append(block)

    def shed_slack(self) -> None:
        """Make idle what live blocks hold beyond their sizes."""
        for region, edge in self.regions.items():
            block = edge.after if region.slack_bytes else edge
            while block is not edge:
                if block.bin is None and block.address + block.size_bytes < block.end:
                    slack = Block(self, region, block.address + block.size_bytes, block.end)
                    slack.rank = block.rank - block.size_bytes
                    block.end = slack.address
                    self._add_after(block, slack)
                block = block.after

    def idle_blocks(self) -> list[Block]:
        """In the order in which they would be chosen."""
        self.best_fit(0)
        return [idle for equals in self._bins[:-1] for idle in reversed(equals)]

    def add_region(self, region: Region) -> Block:
        self.regions[region] = edge = Block(self, region)
        edge.before = edge.after = edge
        whole = Block(self, region, region.address, region.address + region.size_bytes)
        whole.rank = self._next_rank
        self._next_rank -= region.size_bytes
        self._add_after(edge, whole)
        self.best_fit(0)
        return whole

    def remove_region(self, whole: Block) -> None:
        self._withdraw(whole)
        del self.regions[whole.region]
        self._spares.clear()

    def _add_after(self, before: Block, idle: Block) -> None:
        idle.before, idle.after = before, before.after
        idle.before.after = idle.after.before = idle
        self.put_back(idle)

    def _withdraw(self, idle: Block) -> None:
        equals, idle.bin = idle.bin, None
        if equals and equals is not self._unsorted:
            del equals[bisect_left(equals, idle.rank, key=_rank_of)]

    def _drop_empty_bins(self) -> None:
        self._sizes[:] = compress(self._sizes, self._bins)
        self._bins[:] = filter(None, self._bins)
        self._most_bins = 2 * len(self._bins) + _SPARE_BINS
