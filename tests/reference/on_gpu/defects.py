"""Run on a machine that has one defect switched on. VERDICT is what the self-check should say.

The self-check finds unmap-keeps-memory, release-leaks (losing 32 MiB itself),
fresh-mappings-lose-writes and handles-alias, and the reference then takes plain segments, as it
does when addresses run out. It maps pages of one size, unmaps them singly, and uses neither pools
nor peer copies, so those defects pass it by. A pinned copy that fails is repeated from pageable
memory.
"""

import ctypes
import mmap
import os
import random

import pytest

from vramlab import Allocator
from vramlab.reference.offload import Group, HostRange, Offloader
from vramlab.sizes import MiB

VERDICT = os.environ["VERDICT"]
SAMPLE_BYTES = 4096


@pytest.fixture
def card(open_card):
    """Without the check of the ledger: what a defective driver keeps is not the reference's."""
    yield open_card
    assert open_card.control.take_findings() == []


@pytest.fixture(params=[True, False], ids=["mapped", "segments"])
def allocator(request, card):
    with Allocator(mapping=request.param) as allocator:
        yield allocator


def test_the_self_check_falls_back_only_where_it_must(card, caplog):
    with Allocator(mapping=True) as allocator:
        allocator.allocate(6 * MiB)
        assert allocator.heap(0).backing.maps_pages == (not VERDICT)
    assert VERDICT in caplog.text


def test_blocks_hold_their_bytes_and_their_memory_returns(card, allocator):
    driver, sizes = card.driver, random.Random(0)
    keeper = allocator.allocate(2 * MiB)
    before_bytes = driver.memory_info(0).free_bytes
    for _ in range(8):
        blocks = [allocator.allocate(sizes.choice([2, 3, 6, 10]) * MiB) for _ in range(4)]
        samples = [at for block in blocks for at in (block, block + MiB)]
        for mark, address in enumerate(samples, 1):
            driver.fill(address, mark, SAMPLE_BYTES)
        for mark, address in enumerate(samples, 1):
            assert card.read(address, SAMPLE_BYTES) == bytes([mark]) * SAMPLE_BYTES
        for block in blocks:
            allocator.free(block)
        driver.synchronize(0)
        allocator.trim()
        assert driver.memory_info(0).free_bytes >= before_bytes
    allocator.free(keeper)


def test_a_refusal_leaves_the_card_usable(card, allocator):
    allocator.allocate(16 * MiB)
    with pytest.raises(MemoryError):
        allocator.allocate(card.driver.memory_info(0).free_bytes + 4 * MiB)
    allocator.allocate(16 * MiB)


def test_an_emptied_allocator_can_grow_again_and_again(card, allocator):
    for _ in range(40):
        allocator.free(allocator.allocate(2 * MiB))
        card.driver.synchronize(0)
        allocator.trim()


def test_weights_stream_beside_a_second_gpu(card, allocator):
    card.driver.memory_info(1)
    size_bytes, offloader = 18 * MiB, Offloader(allocator, headroom_bytes=4 * MiB)
    weights = mmap.mmap(-1, 3 * size_bytes)
    start = ctypes.addressof(ctypes.c_char.from_buffer(weights))
    for index in range(3):
        weights[index * size_bytes] = index + 1
    groups = [Group([HostRange(start + index * size_bytes, size_bytes)]) for index in range(3)]
    try:
        model = offloader.load(groups, budget_bytes=2 * size_bytes)
        model.begin_step()
        for index in range(3):
            with model.use(index, 0) as (address,):
                assert card.read(address, 1) == bytes([index + 1])
    finally:
        offloader.close()
