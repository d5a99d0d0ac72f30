"""Repeating the same work takes no more of anything than doing it the first few times did."""

import functools

import pytest

from vramlab.harness import DRIVER_OBJECTS
from vramlab.harness.trends import expect_no_lasting_rise, expect_no_trend
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator


def use_once(lab, sizes, stream, *recorded):
    for block in [lab.allocate(size, stream) for size in sizes]:
        for other in recorded if lab.offers("record_stream") else ():
            lab.record_stream(block, other)
        lab.free(block)
    lab.synchronize()


def use_many(lab, count, size, stream):
    lab.free(lab.allocate_many(count, size, stream))
    lab.synchronize()


@pytest.mark.axes("current_device")
@pytest.mark.parametrize("size_class", ["small", "large"])
def test_device_memory_does_not_grow(lab, draws, effort, size_class):
    """An identical workload does not grow on the device, by even one free in a thousand."""
    # A prime number of them, so that "every hundredth" does not always fall on the same size.
    if size_class == "small":
        drawn = [draws.between(1, MiB) for _ in range(4)]
        sizes, times = [MiB - KiB] * 6 + [4 * KiB] * 3 + [0, 1, 500, 48 * KiB, *drawn], 48
    else:
        drawn = [draws.between(5 * MiB, 100 * MiB) for _ in range(2)]
        sizes, times = [3 * MiB, 6 * MiB, 17 * MiB, 33 * MiB, 70 * MiB, *drawn], 240
    stream = lab.stream(lab.devices[-1])
    lab.stand_for(stream.device)
    cycle = functools.partial(use_once, lab, sizes, stream)
    expect_no_trend(lab, stream, cycle, effort(times), "device memory does not grow")
    # By themselves too, because among larger blocks their loss would only fill holes.
    for size in (256, 4 * KiB) if size_class == "small" else ():
        cycle = functools.partial(use_many, lab, 32, size, stream)
        expect_no_trend(lab, stream, cycle, effort(16), "device memory does not grow")


@pytest.mark.only(platform="linux")
def test_a_rare_loss_adds_up(lab, worker, effort):
    """An identical workload does not grow on the device, by even one block in ten thousand."""
    stream, frees = lab.stream(0), effort(12_500 if worker.depth == "quick" else 25_000)

    def cycle():
        for size in (5 * MiB, 9 * MiB, 21 * MiB):
            lab.free(lab.allocate_many(7, size, stream))
        lab.synchronize()

    expect_no_trend(lab, stream, cycle, frees // 21, "device memory does not grow", is_rare=True)


def test_blocks_freed_while_busy_come_back(lab):
    """A block that could not be reused at once is reused later, not forgotten."""
    own, other = lab.stream(0), lab.stream(0)

    def cycle():
        for user in (own, other)[: 1 + lab.offers("record_stream")]:
            batches = [lab.allocate_many(3, 90 * MiB, own), lab.allocate_many(24, 400 * KiB, own)]
            lab.wait(user, own)
            lab.gate(user)
            for blocks in batches:
                lab.write(blocks, user)
                for recorded in (other, own, other) if user is other else ():
                    lab.record_stream(blocks, recorded)
                lab.free(blocks)
            for size in (90 * MiB, 400 * KiB):  # the target looks, and finds them busy
                lab.free(lab.allocate(size, other))
            lab.synchronize()

    expect_no_trend(lab, own, cycle, 2, "busy blocks are not lost")


def test_threads_that_end_leave_nothing_behind(lab):
    """What a thread has freed serves other threads once it is gone."""
    stream = lab.stream(0)

    def work():
        lab.set_device(0)
        lab.free_each([lab.allocate(size, stream) for size in (64 * MiB, 900 * KiB, 30 * KiB)])
        lab.synchronize(stream)

    expect_no_trend(lab, stream, lambda: lab.together(work), 8, "an ended thread strands nothing")


@pytest.mark.only(platform="linux")
def test_thousands_of_blocks_can_be_live(lab, draws, effort):
    """No table or free list overflows: thousands of blocks are distinct, and all come back."""
    stream = lab.stream(0)
    count = lab.affordable(effort(draws.past(2**14)), 16 * KiB, stream)

    def cycle():
        blocks = lab.allocate_many(count, 16 * KiB, stream)
        lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
        lab.expect(lab.misaligned() == 0, "every block is aligned")
        lab.shuffle(blocks, 0)  # or neighbours would merge, and the free list stay short
        lab.free(blocks)

    expect_no_trend(lab, stream, cycle, 1, "no block is lost")


@pytest.mark.axes("current_device")
def test_trimming_returns_idle_memory(lab, draws):
    """With no live block, a trim gives the driver back all that the target took."""
    lab.require("trim")
    lab.require_giving_back()
    repeated = [*[MiB - KiB] * 12, 7 * MiB] * lab.above_noise(1)
    sizes = [KiB, *repeated, 90 * MiB, draws.between(100 * MiB, 600 * MiB)]
    for owner in lab.devices:
        streams = lab.stream(owner), lab.stream(owner), lab.stream(owner, default=True)
        lab.set_device(owner)
        for stream in streams:
            use_once(lab, [KiB], stream, streams[1])
        lab.trim()
        before = lab.used(owner)
        lab.stand_for(owner)
        for stream, recorded in ((streams[0], streams[1:]), (streams[2], ())):
            use_once(lab, sizes, stream, *recorded)
            use_many(lab, draws.past(128), 3 * MiB, streams[1])
            lab.trim()
            lab.expect(lab.growth(owner, before) <= lab.slack_bytes, "idle memory is returned")


@pytest.mark.exact
def test_driver_objects_do_not_pile_up(lab, effort):
    """An identical workload leaves no more events, handles, ranges or pinned memory behind."""
    sizes, owner = [0, 300, 300 * KiB, 5 * MiB, 40 * MiB], lab.devices[-1]
    first, second, third = (lab.stream(owner) for _ in range(3))

    def work():
        for own, other in ((first, second), (second, first)):  # blocks may change streams
            use_once(lab, sizes, own, other, third)
            use_once(lab, sizes, own)
            for block in [lab.allocate(size, own) for size in sizes]:
                lab.write(block)
                lab.free(block)
            use_once(lab, sizes, other)  # the target looks, and finds them busy

    def ledger_after_a_stretch():
        for _ in lab.rounds(effort(8)):
            work()
            lab.together(work)  # on a thread that then ends
            lab.trim()
        return [lab.ledger(entry) for entry in DRIVER_OBJECTS]

    rule = "driver objects do not pile up"
    expect_no_lasting_rise(lab, ledger_after_a_stretch(), ledger_after_a_stretch, 0, rule)


@pytest.mark.only(platform="linux")
def test_host_memory_does_not_grow(lab, effort):
    """An identical workload does not grow in host memory."""
    stream, other = lab.stream(0), lab.stream(0)

    def host_bytes_after(rounds):
        for _ in lab.rounds(rounds):
            lab.free(lab.allocate_many(120, 512, stream))
            use_once(lab, [512, 512, 3 * MiB, 3 * MiB], stream, other)
        return [lab.host_bytes()]

    stretch = functools.partial(host_bytes_after, effort(256))
    expect_no_lasting_rise(lab, host_bytes_after(16), stretch, 2 * MiB, "host memory does not grow")
