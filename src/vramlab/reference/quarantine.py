"""Freed blocks that cannot go back to their pools yet: other streams, or the heap, are busy."""

from collections import defaultdict, deque
from contextlib import suppress

from vramlab.gpu import Driver
from vramlab.gpu.errors import DriverError, InvalidHandle
from vramlab.reference.pool import Block

_Fenced = tuple[Block, list[int]]  # with an event for each of its other streams


class Quarantine:
    """`admit` takes no lock, so that a finalizer may free in the middle of any other call.

    The other methods run under the heap's lock. They touch events and never streams, which their
    owners may have destroyed by then.
    """

    def __init__(self, driver: Driver, device: int) -> None:
        self._driver = driver
        self._device = device
        self.arriving: deque[_Fenced] = deque()
        # By the streams waited for, so that only the head of each queue needs polling.
        self.waiting: defaultdict[frozenset[int], deque[_Fenced]] = defaultdict(deque)
        self._until_device_sync: list[_Fenced] = []

    def admit(self, block: Block) -> None:
        self.arriving.append((block, self._fence(block) if block.other_streams else []))

    def discharge_finished(self) -> None:
        """Return to their pools the blocks that are safe to reuse. It never waits."""
        self._sort_arrivals()
        self._poll()

    def discharge_all(self) -> None:
        """Wait for the device. Every block that is then idle may be unmapped, or change streams."""
        # Before the wait: a block freed during it may have work that the wait does not cover.
        self.discharge_finished()
        self._driver.synchronize(self._device)
        for queue in (self._until_device_sync, *self.waiting.values()):
            while queue:
                self._discharge(*queue.pop())
        self.waiting.clear()

    def bytes_until_device_sync(self) -> int:
        self._sort_arrivals()
        return sum(block.size_bytes for block, _ in self._until_device_sync)

    def _fence(self, block: Block) -> list[int]:
        events: list[int] = []
        with self._driver.using(self._device):  # stream 0 is the owner's, whoever is current
            for stream in block.other_streams:
                try:
                    events.append(self._driver.create_event())
                    self._driver.record_event(events[-1], stream)
                except InvalidHandle:  # another device's stream, which our device sync would miss
                    with suppress(InvalidHandle):  # or one that its owner has destroyed
                        self._driver.synchronize_stream(stream)
                    block.needs_device_sync = True
                except DriverError:
                    block.needs_device_sync = True
        return events

    def _sort_arrivals(self) -> None:
        while self.arriving:
            block, events = self.arriving.popleft()
            if block.needs_device_sync:
                self._until_device_sync.append((block, events))
            elif block.other_streams:
                self.waiting[frozenset(block.other_streams)].append((block, events))
            else:
                block.pool.put_back(block)

    def _poll(self) -> None:
        for streams, queue in list(self.waiting.items()):
            while queue and self._have_passed(queue[0][1]):
                self._discharge(*queue.popleft())
            if not queue:
                del self.waiting[streams]

    def _have_passed(self, events: list[int]) -> bool:
        with self._driver.using(self._device):
            return all(map(self._driver.event_is_done, events))

    def _discharge(self, block: Block, events: list[int]) -> None:
        block.other_streams.clear()
        block.needs_device_sync = False
        block.pool.put_back(block)
        with self._driver.using(self._device):
            for event in events:
                self._driver.destroy_event(event)
