"""Memory that queued work still uses is not given to anyone who could overtake that work.

Each test holds a write behind a gate and frees its block. If the target hands the memory on too
soon, the late write lands in the next owner's block. A target may also just wait for the stream.
"""

import pytest

from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator
sizes = pytest.mark.parametrize("size", [4 * KiB, 24 * MiB], ids=["small", "large"])


def streams_of_the_last_device(lab, sizes, *, default=False):
    """Two streams. Idle blocks are put out of the way, or they would be handed out first."""
    owner = lab.devices[-1]
    first, second = lab.stream(owner, default=default), lab.stream(owner)
    lab.set_device(owner)
    lab.empty_cache(sizes, second)
    return first, second


def free_while_busy(lab, *blocks):
    lab.gate(blocks[0].stream)
    for block in blocks:
        lab.write(block)
    lab.free_each(blocks)


def expect_no_late_write(lab, stream, *sizes):
    for size in sizes * 3:  # the block just freed need not be first in line
        lab.write(lab.allocate(size, stream))
    lab.synchronize(stream)
    lab.synchronize()
    lab.expect(lab.damage() == 0, "work queued before a free does not reach the next owner")


@pytest.mark.axes("current_device")
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
def test_a_busy_block_is_not_given_to_another_stream(lab, default):
    """A block freed while its stream still uses it is not handed to another stream yet."""
    sizes = [256, 20 * KiB, 1500 * KiB, 24 * MiB, 130 * MiB]
    busy, other = streams_of_the_last_device(lab, sizes[1:], default=default)
    blocks = [lab.allocate(size, busy) for size in sizes]
    lab.stand_for(busy.device)
    free_while_busy(lab, *blocks)
    expect_no_late_write(lab, other, *sizes)


@pytest.mark.parametrize("next_owner", ["first-stream", "default-stream"])
def test_a_block_that_changed_streams_follows_its_new_one(lab, next_owner):
    """What makes a reused block safe is its latest stream and its latest free, not its first."""
    sizes = [20 * KiB, 24 * MiB]
    first, second = streams_of_the_last_device(lab, sizes)
    lab.free_each([lab.allocate(size, first) for size in sizes])
    lab.synchronize()
    free_while_busy(lab, *[lab.allocate(size, second) for size in sizes])
    third = first if next_owner == "first-stream" else lab.stream(first.device, default=True)
    expect_no_late_write(lab, third, *sizes)


def test_a_third_stream_waits_too(lab):
    """When one stream has taken a busy stream's block, the rest are still not free for a third."""
    sizes = [20 * KiB, 24 * MiB]
    busy, second = streams_of_the_last_device(lab, sizes)
    third = lab.stream(busy.device)
    free_while_busy(lab, *[lab.allocate(size, busy) for size in sizes * 3])
    for size in sizes:
        lab.allocate(size, second)
    expect_no_late_write(lab, third, *sizes)


@pytest.mark.only(platform="linux")
@pytest.mark.parametrize("recorded", [False, True], ids=["own-stream", "recorded-stream"])
def test_hundreds_of_blocks_can_be_busy(lab, recorded):
    """However many freed blocks are waiting for their stream, none is let go early."""
    if recorded:
        lab.require("record_stream")
    count, size = 300, 500  # one write each: a stream's queue has room for about a thousand
    busy, other = streams_of_the_last_device(lab, [size])
    blocks = lab.allocate_many(count, size, other if recorded else busy)
    lab.wait(busy, other)
    lab.gate(busy)
    lab.write(blocks, busy)
    if recorded:
        lab.record_stream(blocks, busy)
    lab.free(blocks)
    lab.write(lab.allocate_many(count, size, other))
    expect_no_late_write(lab, other)


def test_the_rest_of_a_split_block_stays_busy(lab):
    """When a stream reuses a part of its own busy block, the other part is still not free."""
    # With these sizes, a piece begins where the whole block's pattern has a window.
    whole, piece = 32 * MiB + 256, 12 * MiB
    busy, other = streams_of_the_last_device(lab, [whole, piece])
    free_while_busy(lab, lab.allocate(whole, busy))
    lab.allocate(piece, busy)
    expect_no_late_write(lab, other, piece)


@pytest.mark.axes("current_device")
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
@sizes
def test_a_recorded_stream_delays_reuse(lab, size, default):
    """A block is not reused, even on its own stream, while a recorded stream still uses it."""
    lab.require("record_stream")
    own, slow = lab.stream(0), lab.stream(0, default=default)
    quick = [lab.stream(0) for _ in range(16)]
    block = lab.allocate(size, own)
    lab.wait(slow, own)
    lab.gate(slow)
    lab.write(block, slow)
    lab.stand_for(0)
    for stream in (*quick[:8], slow, *quick[8:]):  # neither the first few nor the last are enough
        lab.record_stream(block, stream)
    lab.free(block)
    expect_no_late_write(lab, own, size)


def test_a_busy_block_is_not_merged_into_an_idle_one(lab):
    """Freeing an idle neighbour does not make a busy block's memory available with it."""
    busy, other = streams_of_the_last_device(lab, [24 * MiB])
    for owners in ((other, busy, other), (busy, busy, busy)):
        lab.free(lab.allocate(96 * MiB, busy))  # so that a target that splits has one run to split
        lab.synchronize()
        left, middle, right = (lab.allocate(24 * MiB, stream) for stream in owners)
        lab.free(left)
        free_while_busy(lab, middle)
        lab.free(right)
        expect_no_late_write(lab, other, 24 * MiB)


@pytest.mark.crash_prone
@pytest.mark.axes("current_device")
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
def test_trimming_waits_for_queued_work(lab, default):
    """Memory is not returned to the driver while its device's queued work still uses it."""
    lab.require("trim")
    busy = lab.stream(0, default=default)
    free_while_busy(lab, lab.allocate(24 * MiB, busy))
    lab.stand_for(0)
    lab.trim()
    expect_no_late_write(lab, lab.stream(0), 24 * MiB)
