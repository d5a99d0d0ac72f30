"""One device's memory: a cache for each stream, and what to try when the cache cannot serve."""

from collections.abc import Callable
from contextlib import suppress

from vramlab.gpu import Driver
from vramlab.reference.backing import SHARING_SIZES, SMALL_BYTES, Backing
from vramlab.reference.books import Books
from vramlab.reference.lock import Lock, takes_lock
from vramlab.reference.pool import Block, Pool
from vramlab.reference.quarantine import Quarantine

ALIGNMENT_BYTES = 512
_PER_THREAD_STREAM = 2

Evictor = Callable[[int], int]
"""Asked to free about so many bytes; answers how many it freed. No heap is locked meanwhile."""


class Heap:
    def __init__(self, driver: Driver, device: int, *, mapping: bool) -> None:
        self.driver = driver
        self.device = device
        self.books = Books(driver, device)
        self.backing = Backing(driver, device, self.books, mapping=mapping)
        self.evictors: list[Evictor] = []
        self._small_pools: dict[int, Pool] = {}  # by stream
        self._large_pools: dict[int, Pool] = {}
        self._quarantine = Quarantine(driver, device)
        self._lock = Lock()
        self._has_shrunk = False  # a shared segment, which did not fit even with the cache released

    @takes_lock
    def allocate(self, size_bytes: int, stream: int, snug: bool = False) -> Block | None:
        """A block of an aligned size, or None if there is no room. It calls no evictor.

        `snug` blocks are few and long-lived: they are packed together, with nothing taken ahead.
        """
        lock = self._lock  # spelt out, because `with` costs two calls
        try:
            lock.keys.pop()
        except IndexError:
            lock.wait()
        try:
            block = self._place(size_bytes, stream, snug)
            if block is not None:
                books = self.books
                books.locked_bytes += size_bytes
                allocated_bytes = books.locked_bytes + books.unlocked_bytes
                if allocated_bytes > books.peak_allocated_bytes:
                    books.peak_allocated_bytes = allocated_bytes
            return block
        finally:
            lock.keys.append(None)
            if lock.waiters:
                lock.hand_over()

    def record_stream(self, block: Block, stream: int) -> None:
        _check_stream(stream)
        if stream != block.pool.stream and stream not in block.other_streams:
            block.other_streams.append(stream)

    @takes_lock
    def free(self, block: Block) -> None:
        """It never waits for the lock, which the call that a finalizer interrupts may hold."""
        if block.other_streams or block.needs_device_sync:
            self._put_aside(block)
            return
        lock = self._lock
        try:
            lock.keys.pop()
        except IndexError:
            self._put_aside(block)
            return
        try:
            self.books.locked_bytes -= block.size_bytes
            block.pool.put_back(block)
        finally:
            lock.keys.append(None)
            if lock.waiters:
                lock.hand_over()

    @takes_lock
    def trim(self) -> None:
        with self._lock:
            self._release_idle()
            for pools in (self._small_pools, self._large_pools):
                for stream in [stream for stream, pool in pools.items() if not pool.regions]:
                    del pools[stream]

    @takes_lock
    def reclaim(self, size_bytes: int) -> None:
        """Wait for the device, if that makes this much of the freed memory reusable."""
        with self._lock:
            if self._quarantine.bytes_until_device_sync() >= size_bytes:
                self._quarantine.discharge_all()

    def _put_aside(self, block: Block) -> None:
        self.books.count_allocated(-block.size_bytes)
        self._quarantine.admit(block)

    def _place(self, size_bytes: int, stream: int, snug: bool) -> Block | None:
        quarantine = self._quarantine
        if quarantine.arriving or quarantine.waiting:
            quarantine.discharge_finished()
        pools = self._large_pools if size_bytes > SMALL_BYTES or snug else self._small_pools
        pool = pools.get(stream)
        if pool is None:
            _check_stream(stream)
            pool = pools[stream] = Pool(stream)
        idle = pool.best_fit(size_bytes)
        if idle is not None and (
            idle.address + size_bytes <= idle.region.backed_end
            or idle.region.is_backed(idle.address, size_bytes)
        ):
            return pool.take(idle, size_bytes)
        if idle := self._find_room(pool, size_bytes, snug):
            # A borrowed block goes back to a stream that is not ordered with this one.
            idle.needs_device_sync = idle.pool.stream != stream
            return idle.pool.take(idle, size_bytes)
        return None

    def _pools(self) -> list[Pool]:
        return [*self._small_pools.values(), *self._large_pools.values()]

    def _find_room(self, pool: Pool, size_bytes: int, snug: bool) -> Block | None:
        """An idle block whose first `size_bytes` are backed. The cheapest means come first."""
        may_shrink = not snug and size_bytes in SHARING_SIZES
        # On a card that has proved this tight, streams would release each other's cache for ever.
        shrinks_first = may_shrink and self._has_shrunk
        with self.driver.using(self.device):
            if idle := self._grow(pool, size_bytes, snug) or pool.backed_fit(size_bytes):
                return idle
            if shrinks_first and (idle := self._grow(pool, size_bytes, snug=True)):
                return idle
            self._release_idle()
            idle = self._grow(pool, size_bytes, snug)
            if may_shrink and not idle:
                self._has_shrunk = True
                idle = self._grow(pool, size_bytes, snug=True)
            return idle or self._borrow(size_bytes)

    def _grow(self, pool: Pool, size_bytes: int, snug: bool) -> Block | None:
        with suppress(MemoryError):
            idle = pool.best_fit(size_bytes)
            if idle is None:
                return self._add_region(pool, size_bytes, snug)
            idle.region.back(idle.address, size_bytes)
            return idle
        return None

    def _add_region(self, pool: Pool, size_bytes: int, snug: bool) -> Block:
        region = self.backing.new_region(size_bytes, snug=snug)
        try:
            region.back(region.address, size_bytes)
        except BaseException:
            region.release()
            raise
        return pool.add_region(region)

    def _release_idle(self) -> None:
        if not any(pool.regions for pool in self._pools()):
            return  # and an unused device gets no context
        with self.driver.using(self.device):
            self._quarantine.discharge_all()
            for pool in self._pools():
                for idle in pool.idle_blocks():
                    self._release(idle)

    def _release(self, idle: Block) -> None:
        if idle.size_bytes == idle.region.size_bytes:
            idle.region.release()
            idle.pool.remove_region(idle)
        else:
            idle.region.unback(idle.address, idle.size_bytes)

    def _borrow(self, size_bytes: int) -> Block | None:
        """A hole between the live blocks of any stream. Safe only just after `_release_idle`."""
        for pool in self._pools():
            pool.shed_slack()
        holes = (pool.backed_fit(size_bytes) for pool in self._pools())
        return min(filter(None, holes), key=lambda idle: idle.size_bytes, default=None)


def _check_stream(stream: int) -> None:
    if stream == _PER_THREAD_STREAM:
        raise ValueError("stream 2 names a different stream in each thread; create a stream")
