"""The allocator as its callers see it: addresses in, addresses out."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from operator import index
from typing import Any, Self

from vramlab import gpu
from vramlab.reference import interrupts
from vramlab.reference.backing import PAGE_BYTES
from vramlab.reference.books import Stats
from vramlab.reference.heap import ALIGNMENT_BYTES, Heap
from vramlab.reference.interrupts import (
    SIGINT,
    getsignal,
    held,
    shielded,
    shielded_by_hand,
    shielded_past_return,
)
from vramlab.reference.pool import Block
from vramlab.sizes import parse_size

_LOW_BITS = ALIGNMENT_BYTES - 1
_HIGH_BITS = ~_LOW_BITS


class Allocator:
    """A caching, stream-aware allocator for all the devices of one vendor.

    Any thread may call any method, with any device current or none, and finds the same device
    current afterwards. Stream 0 is the default stream of the block's own device.

    Args:
        vendor: "cuda" or "rocm". By default, whichever has a GPU.
        mapping: grow by mapping pages, where the driver passes a self-check, rather than by plain
            allocations. By default on for CUDA and off for ROCm.
        budget: the most to take from each device, in bytes or as "20 GiB".
    """

    @shielded
    def __init__(
        self,
        *,
        vendor: str | None = None,
        mapping: bool | None = None,
        budget: int | str | None = None,
    ) -> None:
        driver = gpu.load(vendor)
        if mapping is None:
            mapping = driver.vendor == "cuda"
        devices = range(driver.device_count())
        self._heaps = {device: Heap(driver, device, mapping=mapping) for device in devices}
        self._live: dict[int, tuple[Heap, Block]] = {}
        self._lent: set[int] = set()
        self._closed = False
        for device in devices:
            self.set_budget(device, budget)

    @shielded_by_hand
    def allocate(self, size_bytes: int, *, device: int = 0, stream: int = 0) -> int:
        """The address of a block for use on `stream`, or 0 for a size of 0.

        Raises OutOfMemoryError, a MemoryError, if releasing the cache and evicting do not help.
        """
        if getsignal(SIGINT) is not interrupts.seen_handler:
            interrupts.guard_handler()
        address = 0
        try:
            heap = self._heaps.get(device)
            if heap is None or self._closed:
                heap = self.heap(device)  # which says what is wrong
            size_bytes = index(size_bytes)
            if not 0 < size_bytes <= heap.books.budget_bytes:
                return self._allocate_nothing(heap, size_bytes)
            aligned_bytes = (size_bytes + _LOW_BITS) & _HIGH_BITS
            while (block := heap.allocate(aligned_bytes, stream)) is None:
                if not self._evict(heap, aligned_bytes):
                    raise heap.books.out_of_memory(size_bytes)
            address = block.address
            self._live[address] = (heap, block)
            return address
        finally:
            if held:
                interrupts.deliver(partial(self.free, address))

    def empty(
        self,
        shape: int | Sequence[int],
        *,
        dtype: Any = None,
        device: Any = None,
        streams: Iterable[Any] | None = None,
    ) -> Any:
        """An uninitialised torch tensor, whose block is freed with the last view of it.

        Any stream of its device may use it, because the block's reuse waits for the device. To
        avoid that wait, name in `streams` all that will use it besides the current one.
        Raises torch.OutOfMemoryError.
        """
        from vramlab.reference import torch_memory

        return torch_memory.empty(self._lend, shape, dtype, device, streams)

    @shielded_by_hand
    def free(self, address: int) -> None:
        """Take a block back, even if queued work is using it. A finalizer may call this."""
        if getsignal(SIGINT) is not interrupts.seen_handler:
            interrupts.guard_handler()
        try:
            if self._lent and address in self._lent:
                raise ValueError(f"{address:#x} belongs to a tensor, and is freed with it")
            if entry := self._live.pop(address, None):  # one step, so two threads cannot both win
                heap, block = entry
                heap.free(block)
            elif address != 0 and not self._closed:
                raise self._unknown_block(address)
        finally:
            if held:
                interrupts.deliver()

    def record_stream(self, address: int, stream: int) -> None:
        """Note that `stream` uses the block too. It must still exist when the block is freed."""
        if entry := self._live.get(address):
            heap, block = entry
            heap.record_stream(block, stream)
        elif address != 0:
            raise self._unknown_block(address)

    @shielded
    def trim(self) -> None:
        """Wait for the devices in use, and return all idle memory to the driver."""
        for heap in self._heaps.values():
            heap.trim()

    @shielded
    def set_budget(self, device: int, budget: int | str | None) -> None:
        """Take no more than this from the device. Live blocks stay, even if they exceed it."""
        heap = self.heap(device)
        capacity_bytes = heap.books.capacity_bytes
        budget_bytes = capacity_bytes if budget is None else parse_size(budget)
        heap.books.budget_bytes = min(budget_bytes, capacity_bytes)
        if heap.books.reserved_bytes > budget_bytes:
            heap.trim()

    def stats(self, device: int = 0) -> Stats:
        return self.heap(device).books.stats()

    @shielded
    def close(self) -> None:
        """Return everything to the driver, live blocks too. Later frees are ignored.

        A tensor's block is returned when the tensor goes.
        """
        self._closed = True
        for address in self._live.copy().keys() - self._lent:
            self.free(address)
        self.trim()

    @shielded_past_return
    def __enter__(self) -> Self:
        return self

    @shielded
    def __exit__(self, *_: object) -> None:
        self.close()

    def heap(self, device: int) -> Heap:
        """What an offloader is built on. Not part of the public interface."""
        if self._closed:
            raise RuntimeError("this allocator is closed")
        if device not in self._heaps:
            raise ValueError(f"no device {device!r}; the devices are {list(self._heaps)}")
        return self._heaps[device]

    def _lend(
        self, size_bytes: int, device: int, stream: int, other_streams: list[int] | None
    ) -> tuple[int, Callable[[], None]]:
        """What `empty` is built on: a block, and the only way to free it.

        With no list of other streams, any may use the block.
        """
        self.heap(device).reclaim(size_bytes)
        address = self.allocate(size_bytes, device=device, stream=stream)
        heap, block = self._live[address]
        block.needs_device_sync |= other_streams is None
        for other in other_streams or ():
            heap.record_stream(block, other)
        self._lent.add(address)

        def take_back() -> None:
            self._lent.remove(address)
            self.free(address)
            if self._closed:
                with suppress(RuntimeError):  # it has interrupted a trim
                    heap.trim()

        return address, take_back

    def _allocate_nothing(self, heap: Heap, size_bytes: int) -> int:
        """Answer a request that no trimming or evicting could change."""
        if size_bytes < 0:
            raise ValueError(f"a size cannot be negative, and {size_bytes} is")
        if size_bytes > 0:
            raise heap.books.out_of_memory(size_bytes)
        return 0

    def _evict(self, heap: Heap, size_bytes: int) -> bool:
        """Ask for what the request lacks, and say whether anything was freed."""
        missing_bytes = max(size_bytes - heap.books.room_bytes(), PAGE_BYTES)
        return any(evict(missing_bytes) for evict in list(heap.evictors))

    def _unknown_block(self, address: int) -> ValueError:
        address = index(address)
        for start, (_, block) in self._live.copy().items():
            if start < address < start + block.size_bytes:
                return ValueError(f"{address:#x} is inside the block that starts at {start:#x}")
        return ValueError(f"{address:#x} was already freed, or is not from this allocator")
