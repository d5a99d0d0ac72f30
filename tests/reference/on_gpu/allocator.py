import gc
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from vramlab import Allocator
from vramlab.sizes import KiB, MiB, TiB


def test_a_device_that_is_not_used_gets_no_context(card, allocator):
    contexts = card.control.ledger().contexts
    allocator.free(allocator.allocate(MiB))
    assert allocator.stats(1).reserved_bytes == 0
    allocator.close()
    assert card.control.ledger().contexts == contexts


def test_a_repeated_step_makes_no_driver_call(card, allocator):
    def step():
        rng = random.Random(0)
        for address in [allocator.allocate(rng.randint(1, 4 * MiB)) for _ in range(20)]:
            allocator.free(address)

    step()
    calls = card.control.calls()
    step()
    assert card.control.calls() == calls


def test_the_block_just_freed_is_not_handed_to_another_stream(card, allocator):
    address = allocator.allocate(KiB)
    allocator.free(address)
    assert allocator.allocate(KiB) == address
    allocator.free(address)
    assert allocator.allocate(KiB, stream=card.stream()) != address


def test_scattered_idle_pages_serve_one_large_request(card):
    with Allocator(mapping=True, budget="40 MiB") as allocator:
        blocks = [allocator.allocate(4 * MiB) for _ in range(10)]
        for address in blocks:
            card.driver.fill(address, 7, KiB)
        for address in blocks[::2]:
            allocator.free(address)
        allocator.allocate(20 * MiB)
        assert all(card.read(address, KiB) == b"\7" * KiB for address in blocks[1::2])


def test_a_hole_in_another_streams_page_is_borrowed_before_giving_up(card, allocator):
    allocator.set_budget(0, 2 * MiB)
    first, second = card.stream(), card.stream()
    allocator.allocate(MiB, stream=first)
    for stream in (first, second, first):
        address = allocator.allocate(MiB, stream=stream)
        card.driver.fill(address, 1, MiB, stream)
        allocator.free(address)


def test_a_blocks_slack_is_not_counted_and_is_used_before_giving_up(card, allocator):
    allocator.set_budget(0, 12 * MiB)
    large = allocator.allocate(11 * MiB)
    assert allocator.stats()[:2] == (11 * MiB, 12 * MiB)
    assert allocator.allocate(MiB) == large + 11 * MiB


def test_a_shared_segment_shrinks_only_once_the_cache_has_been_released(card):
    with Allocator(mapping=False, budget="30 MiB") as allocator:
        allocator.free(allocator.allocate(12 * MiB, stream=card.stream()))
        allocator.allocate(3 * MiB)
        assert allocator.stats().reserved_bytes == 20 * MiB
        allocator.allocate(17 * MiB)
        allocator.allocate(3 * MiB)
        assert allocator.stats().reserved_bytes == 24 * MiB


def test_streams_keep_their_caches_where_no_shared_segment_fits(card, allocator):
    allocator.set_budget(0, 16 * MiB)
    streams = [0, card.stream()]

    def step():
        for stream in streams:
            allocator.free(allocator.allocate(3 * MiB, stream=stream))
        return card.control.calls()

    assert step() == step()


@pytest.mark.parametrize("seed", range(3))
def test_blocks_are_backed_and_counted_through_trims_and_other_streams(card, allocator, seed):
    rng, other = random.Random(seed), card.stream()
    live, peak_bytes = {}, 0
    for _ in range(200):
        if len(live) > rng.randint(0, 10):
            del live[address := rng.choice(list(live))]
            allocator.free(address)
        else:
            size_bytes = 512 * round(2 ** rng.uniform(6, 13))
            live[address := allocator.allocate(size_bytes)] = size_bytes
            card.driver.fill(address + size_bytes - 1, 1, 1)
            card.driver.fill(address, 1, 1)
            if rng.random() < 0.3:
                allocator.record_stream(address, other)
        if rng.random() < 0.1:
            allocator.trim()
        peak_bytes = max(peak_bytes, sum(live.values()))
        stats = allocator.stats()
        assert stats.allocated_bytes == sum(live.values())
        assert stats.peak_allocated_bytes == peak_bytes


def test_a_stream_may_be_destroyed_once_its_blocks_are_freed(card, allocator):
    allocator.set_budget(0, 20 * MiB)
    own, other = card.driver.create_stream(), card.driver.create_stream()
    address = allocator.allocate(20 * MiB, stream=own)
    allocator.record_stream(address, other)
    allocator.free(address)
    for stream in (own, other):
        card.driver.synchronize_stream(stream)
        card.driver.destroy_stream(stream)
    allocator.allocate(20 * MiB)


@pytest.mark.parametrize("failing", [None, "event_create", "event_record"])
def test_a_block_waits_for_its_other_stream_even_without_an_event(card, allocator, failing):
    other = card.stream()
    address = allocator.allocate(12 * MiB)
    allocator.record_stream(address, other)
    with card.stalled(other):
        card.driver.fill(address, 1, KiB, other)
        if failing:
            card.control.inject(failing, persistent=True, code=2)
        allocator.free(address)
        assert allocator.allocate(12 * MiB) != address
    allocator.trim()
    assert allocator.stats().reserved_bytes == 12 * MiB


def test_a_block_waits_for_a_stream_of_another_device(card, allocator):
    with card.driver.using(1):
        foreign = card.stream()
    address = allocator.allocate(MiB)
    allocator.record_stream(address, foreign)
    with card.driver.using(1):
        target = card.driver.allocate(KiB)
    card.driver.copy_peer(target, 1, address, 0, KiB, foreign)
    allocator.free(address)
    card.driver.fill(allocator.allocate(MiB), 1, KiB)
    card.driver.synchronize(1)
    card.driver.free(target)


def test_a_finalizer_may_free_at_any_line_of_any_call(card, allocator):
    victims = [allocator.allocate(KiB) for _ in range(3000)]
    other = card.stream()
    for address in victims[::50]:
        allocator.record_stream(address, other)

    def free_one(frame, event, arg):
        if victims and "reference" in frame.f_code.co_filename:
            allocator.free(victims.pop())
        return free_one

    previous = sys.gettrace()
    sys.settrace(free_one)
    try:
        while victims:
            allocator.free(allocator.allocate(3 * MiB))
            allocator.free(allocator.allocate(KiB))
            allocator.trim()
    finally:
        sys.settrace(previous)
    allocator.trim()
    assert allocator.stats()[:2] == (0, 0)


def test_a_finalizer_that_allocates_gets_an_error_and_not_a_hang(card, allocator, monkeypatch):
    allocator.allocate(KiB)
    with monkeypatch.context() as patch:
        patch.setattr(card.driver, "synchronize", lambda _: allocator.allocate(KiB))
        with pytest.raises(RuntimeError, match="may only free"):
            allocator.trim()
    assert allocator.allocate(KiB)


def test_threads_keep_their_bytes_under_pressure(card, allocator):
    allocator.set_budget(0, 24 * MiB)

    def churn(mark, stream):
        rng = random.Random(mark)
        for _ in range(40):
            try:
                address = allocator.allocate(rng.randint(KiB, 8 * MiB), stream=stream)
            except MemoryError:
                continue
            with card.driver.using(0):
                card.driver.fill(address, mark, KiB, stream)
                assert card.read(address, KiB, stream) == bytes([mark]) * KiB
            allocator.free(address)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4), [card.stream() for _ in range(4)]))
    assert allocator.stats().allocated_bytes == 0
    assert card.control.ledger().peak_device_bytes[0] <= 24 * MiB


@pytest.mark.parametrize("persistent", [False, True])
def test_any_call_of_a_growth_may_fail(card, allocator, persistent):
    kept = allocator.allocate(3 * MiB)
    card.driver.fill(kept, 9, KiB)
    allocator.trim()
    stream, before = card.stream(), card.holdings()
    for armed in card.injected_failures(persistent=persistent):
        with armed():
            allocator.free(allocator.allocate(5 * MiB))
            allocator.free(allocator.allocate(21 * MiB, stream=stream))
        assert allocator.stats().reserved_bytes == card.control.ledger().device_bytes[0]
        allocator.trim()
        assert card.holdings() == before
    assert card.read(kept, KiB) == b"\x09" * KiB


def test_out_of_memory_keeps_nothing_and_gives_the_figures(card, allocator):
    allocator.allocate(12 * MiB)
    card.leave_free(20 * MiB)
    before = card.holdings()
    with pytest.raises(MemoryError, match=r"requested 30 MiB.* allocated 12 MiB") as caught:
        allocator.allocate(30 * MiB)
    assert card.holdings() == before
    assert pickle.loads(pickle.dumps(caught.value)).requested_bytes == 30 * MiB


def test_a_request_beyond_the_card_is_refused_untried(card, allocator):
    calls = card.control.calls()
    with pytest.raises(MemoryError):
        allocator.allocate(TiB**2)
    assert card.control.calls() == calls


def test_a_caught_error_keeps_no_frame_alive(card, allocator):
    card.leave_free(8 * MiB)
    gc.collect()
    gc.disable()
    try:
        try:  # noqa: SIM105 (suppress would be one more holder to rule out)
            allocator.allocate(16 * MiB)
        except MemoryError:
            pass
        assert not any(isinstance(thing, MemoryError) for thing in gc.get_objects())
    finally:
        gc.enable()


def test_bad_arguments_are_named(allocator):
    address = allocator.allocate(KiB)
    with pytest.raises(ValueError, match="inside the block"):
        allocator.free(address + 1)
    allocator.free(address)
    with pytest.raises(ValueError, match="already freed"):
        allocator.free(address)
    with pytest.raises(ValueError, match="negative"):
        allocator.allocate(-1)
    with pytest.raises(ValueError, match="no device 2"):
        allocator.allocate(1, device=2)
    with pytest.raises(ValueError, match="each thread"):
        allocator.allocate(1, stream=2)


def test_a_float_is_no_size_and_no_address(allocator):
    with pytest.raises(TypeError, match="integer"):
        allocator.allocate(1000.0)
    with pytest.raises(TypeError, match="integer"):
        allocator.free(None)


def test_after_closing_a_late_free_is_ignored_and_a_request_is_refused(allocator):
    address = allocator.allocate(KiB)
    allocator.close()
    allocator.free(address)
    with pytest.raises(RuntimeError, match="closed"):
        allocator.allocate(KiB)
