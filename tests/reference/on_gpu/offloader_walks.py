"""Seeded random programs for the offloader, which read every byte of every weight that they use."""

import ctypes
import random
from contextlib import suppress

import pytest

from vramlab.gpu import DriverError
from vramlab.reference.offload import Group, Offloader
from vramlab.sizes import KiB, MiB
from vramlab.targets.adapters.reference.raw import host_range

SEEN_BYTES = 8 * MiB


class Walk:
    """Reads are compared late, since a wait after each would hide every race."""

    def __init__(self, card, offloader, seen, seed):
        self._card, self._offloader, self._seen = card, offloader, seen
        self._rng = rng = random.Random(seed)
        self._streams = [card.stream(), card.stream()]
        self._weights = [
            [bytearray(rng.randbytes(rng.randint(1, 96 * KiB))) for _ in range(rng.randint(1, 3))]
            for _ in range(rng.randint(3, 10))
        ]
        groups = [Group(map(host_range, weights)) for weights in self._weights]
        self._budget_bytes = int(rng.uniform(1, 4) * max(group.size_bytes for group in groups))
        self._model = offloader.load(
            groups,
            budget_bytes=self._budget_bytes,
            pinned=rng.random() < 0.7,
            async_copies=rng.random() < 0.9,
        )
        self._order = list(range(len(groups)))
        self._trains = False
        self._held = []
        self._expected = bytearray()

    def step(self):
        rng = self._rng
        if rng.random() < 0.2:
            self._order = rng.choices(range(len(self._weights)), k=len(self._weights))
        self._trains ^= rng.random() < 0.2
        self._model.begin_step()
        for backward in (False, True)[: 1 + self._trains]:
            for index in reversed(self._order) if backward else self._order:
                self._use(index, backward)
                self._release_all_but(rng.choice([0, 0, 0, 1, 2]))
                if rng.random() < 0.15:
                    rng.choice([self._refresh, self._write_through, self._squeeze])()
        self._release_all_but(0)
        self._compare()

    def _use(self, index, backward):
        stream = self._rng.choice(self._streams)
        if self._rng.random() < 0.1:
            self._card.control.inject("any", self._rng.randint(1, 4), persistent=True)
        with suppress(MemoryError, DriverError):
            addresses = self._model.acquire(index, stream, backward=backward)
            self._held.append((index, stream, addresses))
        self._card.control.clear_injection()
        stats = self._model.stats()
        assert stats.resident_bytes + stats.buffer_bytes <= self._budget_bytes

    def _release_all_but(self, count):
        """Reading last shows that a group stayed whole for as long as it was held."""
        while len(self._held) > count:
            index, stream, addresses = self._held.pop(self._rng.randrange(len(self._held)))
            for address, weight in zip(addresses, self._weights[index], strict=True):
                to = self._seen + len(self._expected)
                self._card.driver.copy(to, address, len(weight), stream)
                self._expected += weight
            self._model.release(index, stream)

    def _compare(self):
        for stream in self._streams:
            self._card.driver.synchronize_stream(stream)
        is_right = ctypes.string_at(self._seen, len(self._expected)) == self._expected
        assert is_right  # named, or pytest would print megabytes
        self._expected.clear()

    def _change_on_host(self, index):
        self._compare()
        self._model.wait_for_copies()
        for weight in self._weights[index]:
            weight.reverse()

    def _refresh(self):
        self._release_all_but(0)
        index = self._rng.randrange(len(self._weights))
        self._change_on_host(index)
        self._model.refresh(index)

    def _write_through(self):
        """As an operator does that writes a frozen weight: on both sides, with no refresh."""
        self._release_all_but(0)
        index, stream = self._rng.randrange(len(self._weights)), self._streams[0]
        with self._model.use(index, stream) as addresses:
            self._change_on_host(index)
            for address, weight in zip(addresses, self._weights[index], strict=True):
                unpinned = bytearray(weight)
                self._card.driver.copy(address, *host_range(unpinned), stream)
                self._card.driver.synchronize_stream(stream)

    def _squeeze(self):
        if self._rng.random() < 0.2:
            self._model.vacate()
        else:
            self._offloader.evict(self._rng.randint(1, 64 * KiB))
        self._model.begin_step()


@pytest.mark.parametrize("seed", range(6))
def test_every_use_finds_the_present_bytes_within_the_budget(card, allocator, seed):
    offloader, seen = Offloader(allocator), card.driver.allocate_pinned(SEEN_BYTES)
    try:
        walk = Walk(card, offloader, seen, seed)
        for _ in range(10):
            walk.step()
    finally:
        offloader.close()
        card.driver.free_pinned(seen)
