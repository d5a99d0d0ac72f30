import ctypes
import mmap
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from vramlab.reference.offload import BudgetError, Group, HostRange, Offloader, pinned_pool
from vramlab.sizes import KiB, MiB
from vramlab.targets.adapters.reference.raw import host_range

LAYER_BYTES = 2 * MiB
SAMPLE_BYTES = 64


class Stack:
    """Layers cut from one buffer, so that neighbours share host pages."""

    def __init__(self, card, count=8, size_bytes=LAYER_BYTES):
        self._card = card
        self._size_bytes = size_bytes
        self._stream = card.stream()
        self._seen = card.driver.allocate_pinned(64 * KiB)
        self._bytes = bytearray().join(bytes([mark]) * size_bytes for mark in range(1, count + 1))
        start = host_range(self._bytes).address
        self.weights = [HostRange(start + i * size_bytes, size_bytes) for i in range(count)]
        self.groups = [Group([weight]) for weight in self.weights]

    def step(self, model, order=None, *, backward=False, during=lambda index: None):
        """Queue a read of both ends of each layer, and only afterwards wait and compare."""
        driver, expected = self._card.driver, b""
        model.begin_step()
        try:
            for index in range(len(self.groups)) if order is None else order:
                with model.use(index, self._stream, backward=backward) as (address,):
                    during(index)
                    for start in (address, address + self._size_bytes - SAMPLE_BYTES):
                        with driver.using(0):
                            to = self._seen + len(expected)
                            driver.copy(to, start, SAMPLE_BYTES, self._stream)
                        expected += bytes([index + 1]) * SAMPLE_BYTES
        finally:
            with driver.using(0):
                driver.synchronize_stream(self._stream)
        assert ctypes.string_at(self._seen, len(expected)) == expected

    def close(self):
        self._card.driver.free_pinned(self._seen)


@pytest.fixture
def new_stack(card):
    stacks = []

    def make(*args):
        stacks.append(Stack(card, *args))
        return stacks[-1]

    yield make
    for stack in stacks:
        stack.close()


@pytest.fixture
def stack(new_stack):
    return new_stack()


@pytest.fixture
def offloader(allocator, new_stack):
    offloader = Offloader(allocator, headroom_bytes=4 * MiB)
    yield offloader
    offloader.close()


@pytest.mark.parametrize("async_copies", [True, False])
@pytest.mark.parametrize("budget_mib", [2, 10])
def test_any_order_is_right_and_within_budget(card, offloader, stack, budget_mib, async_copies):
    model = offloader.load(stack.groups, budget_bytes=budget_mib * MiB, async_copies=async_copies)
    stack.step(model)
    stack.step(model, reversed(range(8)), backward=True)
    stack.step(model, random.Random(0).choices(range(8), k=20))
    assert card.control.ledger().peak_device_bytes[0] <= budget_mib * MiB


def test_awkward_sizes_stay_within_a_page_of_the_budget(card, offloader, new_stack):
    stack = new_stack(16, MiB + 100 * KiB)
    stack.step(offloader.load(stack.groups, budget_bytes=12 * MiB))
    assert card.control.ledger().peak_device_bytes[0] <= 14 * MiB


def test_a_settled_training_step_is_all_prefetched_and_allocates_nothing(card, offloader, stack):
    model = offloader.load(stack.groups, budget_bytes=8 * MiB)

    def train():
        stack.step(model)
        stack.step(model, reversed(range(8)), backward=True)
        calls = card.control.calls()
        return model.stats().misses, [calls[kind] for kind in ("allocate", "map", "pin")]

    train()  # which shows that backward follows, so that the next step lays the weights out anew
    assert train() == train()


class Uneven:
    """Groups of two weights each, with random sizes and bytes, which are read whole."""

    def __init__(self, card, seed):
        self._card, self._stream, rng = card, card.stream(), random.Random(seed)
        sizes = [[rng.randint(1, 96 * KiB) for _ in range(2)] for _ in range(10)]
        self.weights = [[bytearray(rng.randbytes(size)) for size in pair] for pair in sizes]
        self.groups = [Group(map(host_range, pair)) for pair in self.weights]
        self.largest_bytes = max(group.size_bytes for group in self.groups)

    def read(self, model, order, *, backward=False):
        for index in order:
            with model.use(index, self._stream, backward=backward) as addresses:
                for address, weight in zip(addresses, self.weights[index], strict=True):
                    assert self._card.read(address, len(weight), self._stream) == weight


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("slots", [1.3, 2.2, 4.5])
def test_groups_that_arrive_in_parts_are_whole_and_fresh(card, offloader, slots, pinned):
    uneven, rng = Uneven(card, slots), random.Random(0)
    budget_bytes = int(slots * uneven.largest_bytes)
    model = offloader.load(uneven.groups, budget_bytes=budget_bytes, pinned=pinned)
    for step in range(8):
        model.begin_step()
        uneven.read(model, range(10) if step < 5 else rng.choices(range(10), k=10))
        model.wait_for_copies()
        for index in rng.sample(range(10), 5):
            uneven.weights[index][step % 2].reverse()
            model.refresh(index)
        uneven.read(model, reversed(range(10)), backward=True)
    model.unload()


def test_training_copies_only_what_the_budget_cannot_hold(offloader, new_stack):
    stack, budget_bytes = new_stack(8, 4 * MiB), 18 * MiB
    model = offloader.load(stack.groups, budget_bytes=budget_bytes)
    for _ in range(4):
        before_bytes = model.stats().copied_bytes
        stack.step(model)
        stack.step(model, reversed(range(8)), backward=True)
    assert model.stats().copied_bytes - before_bytes == 2 * (32 * MiB - budget_bytes)


def test_only_streamed_weights_are_pinned(card, offloader, stack):
    before_bytes = card.control.ledger().pinned_bytes
    stats = offloader.load(stack.groups, budget_bytes=10 * MiB).stats()
    assert stats.pinned_bytes == card.control.ledger().pinned_bytes - before_bytes
    assert 10 * MiB == stats.streamed_bytes <= stats.pinned_bytes <= 1.02 * stats.streamed_bytes


def test_past_the_pinned_budget_weights_stay_pageable(card, offloader, stack, monkeypatch):
    monkeypatch.setattr(pinned_pool(card.driver), "budget_bytes", 5 * MiB)
    model = offloader.load(stack.groups, budget_bytes=4 * MiB)
    stack.step(model)
    assert 4 * MiB <= model.stats().pinned_bytes <= 5 * MiB


def test_weights_that_others_have_pinned_in_part_arrive_whole(card, offloader, stack):
    at_an_edge = (stack.weights[1].address - 8, 16)
    in_the_middle = (stack.weights[3].address + 8 * mmap.PAGESIZE, mmap.PAGESIZE)
    foreign = [at_an_edge, in_the_middle, stack.weights[5]]
    for part in foreign:
        card.driver.pin(*part)
    model = offloader.load(stack.groups, budget_bytes=4 * MiB)
    stack.step(model)
    model.unload()
    assert card.driver.take_pending_error() == 0
    for address, _ in foreign:
        card.driver.unpin(address)
    # Only the middle one cannot be asked about. CUDA refuses to pin around it, and HIP does not.
    findings = [(found.kind, found.count) for found in card.control.take_findings()]
    assert findings == ([("misuse", 1)] if card.driver.vendor == "rocm" else [])


def test_shared_weights_stay_pinned_until_their_last_model_goes(card, offloader, stack):
    first, second = (offloader.load(stack.groups, budget_bytes=4 * MiB) for _ in range(2))
    stack.step(second)
    first.unload()
    assert card.driver.is_pinned(stack.weights[0].address)
    stack.step(second)


def test_weights_yield_to_an_allocation_and_come_back(allocator, offloader, stack):
    allocator.set_budget(0, 24 * MiB)
    model = offloader.load(stack.groups, budget_bytes=16 * MiB)
    blocks = []
    stack.step(
        model, during=lambda index: index == 3 and blocks.append(allocator.allocate(14 * MiB))
    )
    assert model.stats().evicted_bytes >= 6 * MiB
    stack.step(model)
    assert model.stats().pinned_bytes > 0
    allocator.free(blocks.pop())
    for _ in range(4):
        stack.step(model)
    assert model.stats().resident_bytes == 16 * MiB
    assert model.stats().pinned_bytes == 0


def test_pressure_that_grows_at_every_step_moves_only_the_weights_that_go(offloader, new_stack):
    stack = new_stack(16)
    model = offloader.load(stack.groups, budget_bytes=28 * MiB)
    stack.step(model)
    for _ in range(8):
        before = model.stats().resident_groups
        assert offloader.evict(LAYER_BYTES)
        stack.step(model)
        assert model.stats().resident_groups < before


def test_residents_scattered_over_a_full_card_make_way_for_a_buffer(allocator, new_stack):
    stack, offloader = new_stack(32, 512 * KiB), Offloader(allocator, headroom_bytes=0)
    allocator.set_budget(0, 16 * MiB)
    model = offloader.load(stack.groups, budget_bytes=16 * MiB)
    offloader.card.headroom_bytes = 512 * KiB
    stack.step(model)
    buffer_bytes = model.stats().buffer_bytes
    offloader.close()
    assert buffer_bytes >= MiB


def test_a_model_keeps_enough_to_run_when_the_allocator_takes_all(allocator, offloader, stack):
    allocator.set_budget(0, 24 * MiB)
    model = offloader.load(stack.groups, budget_bytes=16 * MiB)
    with suppress(MemoryError):
        while True:
            allocator.allocate(2 * MiB)
    assert model.stats().evicted_bytes == 14 * MiB
    stack.step(model)


def test_weights_leave_a_card_that_others_have_made_tight(card, offloader, stack):
    model = offloader.load(stack.groups, budget_bytes=16 * MiB)
    card.leave_free(0)
    stack.step(model)
    assert card.driver.memory_info(0).free_bytes >= 4 * MiB


def test_the_model_of_higher_priority_gets_the_card(allocator, offloader, stack):
    allocator.set_budget(0, 26 * MiB)
    low = offloader.load(stack.groups, budget_bytes=16 * MiB)
    high = offloader.load(stack.groups, budget_bytes=16 * MiB, priority=1)
    for model in (low, high) * 3:
        stack.step(model)
    assert high.stats().copied_bytes == high.stats().resident_bytes == 16 * MiB
    assert low.stats().evicted_bytes >= 10 * MiB


def test_a_lower_priority_narrows_its_buffer_before_a_higher_yields(card, offloader, stack):
    low = offloader.load(stack.groups, budget_bytes=4 * MiB)
    high = offloader.load(stack.groups, budget_bytes=16 * MiB, priority=1)
    stack.step(low)
    assert offloader.evict(2 * MiB) == 2 * MiB
    assert (low.stats().buffer_bytes, high.stats().resident_bytes) == (2 * MiB, 16 * MiB)
    assert card.control.ledger().device_bytes[0] == 18 * MiB
    stack.step(low)


def test_more_groups_may_be_held_than_the_buffer_takes(card, offloader, stack):
    model = offloader.load(stack.groups, budget_bytes=8 * MiB)
    streamed = sorted(set(range(8)) - model.stats().resident_groups)
    addresses = {index: model.acquire(index)[0] for index in streamed[:4]}
    with pytest.raises(BudgetError, match="2 MiB is missing"):
        model.acquire(streamed[4])
    assert all(card.read(address, 1)[0] == index + 1 for index, address in addresses.items())
    for index in addresses:
        model.release(index)
    stack.step(model)
    assert card.control.ledger().peak_device_bytes[0] <= 8 * MiB


def test_a_budget_below_the_largest_group_says_what_is_missing(offloader, stack):
    with pytest.raises(BudgetError, match="512 KiB is missing"):
        offloader.load(stack.groups, budget_bytes=LAYER_BYTES - 512 * KiB)


def test_a_load_onto_a_full_card_keeps_nothing(card, offloader, stack):
    card.leave_free(0)
    before = card.holdings()
    with pytest.raises(MemoryError, match="requested 2 MiB"):
        offloader.load(stack.groups, budget_bytes=8 * MiB)
    assert card.holdings() == before


@pytest.mark.parametrize("persistent", [False, True])
def test_any_call_of_a_load_or_a_step_may_fail(card, offloader, new_stack, persistent):
    stack = new_stack(4, 64 * KiB)
    before = card.holdings()
    for armed in card.injected_failures(persistent=persistent):
        model = None
        with armed():
            model = offloader.load(stack.groups, budget_bytes=192 * KiB)
            stack.step(model)
        if model:
            stack.step(model)
            model.unload()
        assert card.holdings() == before


def test_evicting_from_one_thread_while_another_steps(allocator, offloader, new_stack):
    stack = new_stack(4)
    allocator.set_budget(0, 16 * MiB)
    model = offloader.load(stack.groups, budget_bytes=8 * MiB)

    def squeeze():
        for _ in range(20):
            with suppress(MemoryError):
                allocator.free(allocator.allocate(12 * MiB))

    with ThreadPoolExecutor(1) as thread:
        squeezing = thread.submit(squeeze)
        while not squeezing.done():
            with suppress(MemoryError):
                stack.step(model)
        squeezing.result()
    stack.step(model)
    assert model.stats().evicted_bytes > 0


def test_an_abandoned_model_goes_when_its_memory_is_needed(allocator, offloader, stack):
    allocator.set_budget(0, 24 * MiB)
    model = offloader.load(stack.groups, budget_bytes=16 * MiB)
    offloader.abandon(model, stack)
    allocator.allocate(24 * MiB)
    with pytest.raises(RuntimeError, match="unloaded"):
        model.acquire(0)
