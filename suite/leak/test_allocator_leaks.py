"""Repeating the same work takes no more of anything than doing it the first few times did."""

import pytest

from vramlab.harness import DRIVER_OBJECTS, DRIVER_SLACK_BYTES
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator

WARM_UP_ROUNDS = 5


def repeat(lab, times, sizes, stream, second_stream=None):
    for _ in lab.rounds(times):
        for block in [lab.allocate(size, stream) for size in sizes]:
            if second_stream and lab.offers("record_stream"):
                lab.record_stream(block, second_stream)
            lab.free(block)
        lab.synchronize()


@pytest.mark.axes("current_device")
@pytest.mark.parametrize(
    ("sizes", "times"),
    [
        # Seventeen of them, so that "every hundredth" does not always fall on the same size.
        pytest.param([MiB - KiB] * 6 + [4 * KiB] * 10 + [48 * KiB], 150, id="small"),
        pytest.param([3 * MiB, 6 * MiB, 17 * MiB, 33 * MiB, 70 * MiB], 105, id="large"),
    ],
)
def test_device_memory_does_not_grow(lab, sizes, times, effort):
    """An identical workload does not grow on the device, by even one free in a hundred."""
    stream = lab.stream(lab.devices[-1])
    lab.set_device(stream.device)
    lab.empty_cache(sizes, stream)
    lab.stand_for(stream.device)
    repeat(lab, WARM_UP_ROUNDS * effort, sizes, stream)
    before = lab.used(stream.device)
    repeat(lab, times * effort, sizes, stream)
    growth = lab.growth(stream.device, before)
    lab.expect(growth <= DRIVER_SLACK_BYTES, "device memory does not grow")


@pytest.mark.depth("full")
@pytest.mark.only(platform="linux")
def test_a_rare_loss_adds_up(lab):
    """An identical workload does not grow on the device, by even one block in a thousand cycles."""
    sizes, stream = [5 * MiB, 9 * MiB, 21 * MiB], lab.stream(0)
    lab.empty_cache(sizes, stream)
    repeat(lab, 50, sizes, stream)
    before = lab.used(0)
    repeat(lab, 5000, sizes, stream)
    lab.expect(lab.growth(0, before) <= DRIVER_SLACK_BYTES, "device memory does not grow")


def test_blocks_freed_while_busy_come_back(lab):
    """A block that could not be reused at once is reused later, not forgotten."""
    own, other = lab.stream(0), lab.stream(0)
    lab.empty_cache([90 * MiB], own)
    user = other if lab.offers("record_stream") else own

    def cycle():
        blocks = lab.allocate_many(3, 90 * MiB, own)
        lab.wait(user, own)
        lab.gate(user)
        lab.write(blocks, user)
        for block in [lab.take(blocks) for _ in range(3)]:
            if user is other:
                lab.record_stream(block, other)
            lab.free(block)
        lab.free(lab.allocate(90 * MiB, other))  # the target looks, and finds them busy
        lab.synchronize()

    lab.expect_no_trend(0, cycle, 2, "busy blocks are not lost")


def test_threads_that_end_leave_nothing_behind(lab):
    """What a thread has freed serves other threads once it is gone."""
    stream = lab.stream(0)
    lab.empty_cache([64 * MiB], stream)

    def work():
        lab.set_device(0)
        lab.free(lab.allocate(64 * MiB, stream))
        lab.synchronize(stream)

    lab.expect_no_trend(0, lambda: lab.together(work), 8, "an ended thread strands nothing")


@pytest.mark.only(platform="linux")
def test_thousands_of_blocks_can_be_live(lab, effort):
    """No table or free list overflows: thousands of blocks are distinct, and all come back."""
    stream = lab.stream(0)
    lab.empty_cache([], stream)
    # A target may give each block a 2 MiB page of its own.
    fitting = lab.driver.memory_info(0).free_bytes * 3 // 4 // (2 * MiB)

    def cycle():
        blocks = lab.allocate_many(min(1500 * effort, fitting), 16 * KiB, stream)
        lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
        lab.expect(lab.misaligned() == 0, "every block is aligned")
        lab.free(blocks)

    lab.expect_no_trend(0, cycle, 1, "no block is lost")


@pytest.mark.axes("current_device")
def test_trimming_returns_idle_memory(lab):
    """With no live block, a trim gives the driver back all that the target took."""
    lab.require("trim")
    for owner in lab.devices:
        streams = lab.stream(owner), lab.stream(owner)
        lab.set_device(owner)
        repeat(lab, 1, [KiB], *streams)
        lab.trim()
        before = lab.used(owner)
        repeat(lab, 1, [KiB, *[MiB - KiB] * 12, 7 * MiB, 90 * MiB], *streams)
        lab.stand_for(owner)
        lab.trim()
        lab.expect(lab.growth(owner, before) <= DRIVER_SLACK_BYTES, "idle memory is returned")


@pytest.mark.exact
def test_driver_objects_do_not_pile_up(lab, effort):
    """An identical workload leaves no more events, handles, ranges or pinned memory behind."""
    sizes = [300, 300 * KiB, 5 * MiB]
    streams = lab.stream(0), lab.stream(0)
    lab.empty_cache(sizes, streams[0])

    def work(times):
        for _ in lab.rounds(times):
            repeat(lab, effort, sizes, *streams)
            repeat(lab, effort, sizes, *reversed(streams))  # blocks may change streams
            lab.trim()

    work(2 * effort)
    before = {entry: lab.ledger(entry) for entry in DRIVER_OBJECTS}
    work(6 * effort)
    lab.expect_no_more_than(before, "driver objects do not pile up")


@pytest.mark.only(platform="linux")
def test_host_memory_does_not_grow(lab, effort):
    """An identical workload does not grow in host memory."""
    sizes = [512] * 8
    stream = lab.stream(0)
    repeat(lab, 50, sizes, stream)
    before = lab.host_bytes()
    repeat(lab, 400 * effort, sizes, stream)
    lab.expect(lab.host_bytes() - before <= 2 * MiB, "host memory does not grow")
