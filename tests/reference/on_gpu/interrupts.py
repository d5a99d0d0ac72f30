"""Ctrl-C before any instruction. The `card` fixture checks that the driver is left as found."""

import weakref

import pytest
from interrupting import sweep

from vramlab import Allocator
from vramlab.reference.offload import Group, Offloader
from vramlab.sizes import KiB, MiB
from vramlab.targets.adapters.reference.raw import host_range


@pytest.mark.parametrize("mapping", [True, False], ids=["mapped", "segments"])
def test_the_allocator_holds_only_what_its_caller_was_given(card, mapping):
    side, before = card.stream(), card.holdings()

    def use(allocator, live):
        for size_bytes in (512, 3 * MiB, 4 * MiB):
            live[allocator.allocate(size_bytes)] = None
        allocator.record_stream(next(iter(live)), side)
        while live:
            allocator.free(live.popitem()[0])
        allocator.trim()

    def trial(run):
        with Allocator(mapping=mapping) as allocator:
            live = {}
            run(lambda: use(allocator, live))
            use(allocator, live)
            assert allocator.stats()[:2] == (0, 0)
        assert card.holdings() == before
        assert card.driver.current_device() == 0

    sweep(trial, 250)


def test_every_instruction_of_a_cached_pair(allocator):
    def trial(run):
        run(lambda: allocator.free(allocator.allocate(512)))
        assert allocator.stats().allocated_bytes == 0

    sweep(trial, 10_000)


def test_a_with_block_closes_the_allocator(card):
    before = card.holdings()

    def trial(run):
        def use():
            with Allocator() as allocator:
                allocator.allocate(MiB)

        run(use)
        assert card.holdings() == before

    sweep(trial, 100)


class FreesInDel:
    def __init__(self, allocator):
        self._allocator, self._address = allocator, allocator.allocate(512)

    def __del__(self):
        self._allocator.free(self._address)
        self._allocator.trim()


def frees_in_finalize(allocator):
    weakref.finalize(owner := set(), allocator.free, allocator.allocate(512))
    return owner


def frees_beside_a_weak_table(allocator):
    weakref.finalize(owner := set(), allocator.free, allocator.allocate(512))
    return weakref.WeakValueDictionary({"last": (last := set())}), last, owner


@pytest.mark.parametrize("make_owner", [FreesInDel, frees_in_finalize, frees_beside_a_weak_table])
def test_a_callers_finalizer_swallows_nothing(allocator, make_owner):
    def trial(run):
        run([make_owner(allocator)].clear)
        assert allocator.stats().allocated_bytes == 0

    sweep(trial, 150)


def test_the_offloader_holds_nothing_and_runs_on(card):
    weights = [bytearray([mark]) * (128 * KiB) for mark in (1, 2, 3)]
    groups = [Group([host_range(weight)]) for weight in weights]
    stream, before = card.stream(), card.holdings()

    def step(model, read=lambda address: None):
        model.begin_step()
        seen = []
        for index in (0, 1):
            with model.use(index, stream) as (address,):
                seen.append(read(address))
        (address,) = model.acquire(2, stream)
        try:
            return [*seen, read(address)]
        finally:
            model.release(2, stream)

    def trial(run):
        with Allocator() as allocator:
            offloader, models = Offloader(allocator), []

            def load():  # with room for one group, so that a lost hold stops the next step
                models.append(offloader.load(groups, budget_bytes=128 * KiB))

            def use():
                load()
                step(models[0])
                models.pop().unload()

            run(use)
            if not models:
                assert allocator.stats().allocated_bytes == 0
                load()
            assert step(models[0], lambda at: card.read(at, 1, stream)) == [b"\1", b"\2", b"\3"]
            offloader.close()
        assert card.holdings() == before

    sweep(trial, 300)
