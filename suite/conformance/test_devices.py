"""A block belongs to its device, whichever device is current and whichever thread asks."""

import itertools

import pytest

from vramlab.harness.trends import expect_no_trend
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator
by_current_device = pytest.mark.axes("current_device")
sizes = pytest.mark.parametrize("size", [4 * KiB, 64 * MiB], ids=["small", "large"])
EACH_PATH = [20 * KiB, 1500 * KiB, 67 * MiB, 300 * MiB]  # allocators have a path for each


def free_past_the_cache(lab, block):
    lab.free(block)
    lab.settle()


@by_current_device
def test_a_block_is_on_the_device_asked_for(lab):
    """A block is on the device that was named, even when another device's is idle in the cache."""
    streams = [lab.stream(owner, default=True) for owner in lab.devices]
    for owner in [*lab.devices, 0]:
        lab.stand_for(owner)
        for block in [lab.allocate(size, streams[owner]) for size in EACH_PATH]:
            lab.expect(lab.owner(block) == owner, "the block is on the device asked for")
            lab.write(block)
            lab.expect(lab.damage(block) == 0, "the block can be used on that device")
            lab.free(block)
        lab.synchronize()


@by_current_device
def test_the_current_device_is_left_as_found(lab):
    """Allocating, freeing and trimming do not change the calling thread's device."""
    for owner in lab.devices:
        stream = lab.stream(owner, default=True)
        current = lab.stand_for(owner)
        if lab.offers("set_budget"):
            lab.set_budget(owner, lab.driver.memory_info(owner).total_bytes)
        for name in ("counted", "reserved"):
            if lab.offers(f"{name}_bytes"):
                getattr(lab, name)(owner)
        lab.expect(lab.current_device() == current, "the books keep the current device")
        other = lab.stream(owner)
        # From the driver, from the cache, and from another stream's cache.
        for size, user in itertools.product([0, *EACH_PATH], (stream, stream, other)):
            block = lab.allocate(size, user)
            lab.expect(lab.current_device() == current, "allocating keeps the current device")
            if user is other and lab.offers("record_stream"):
                lab.record_stream(block, stream)
                lab.expect(lab.current_device() == current, "recording keeps the current device")
            lab.free(block)
            lab.expect(lab.current_device() == current, "freeing keeps the current device")
        lab.trim()
        lab.expect(lab.current_device() == current, "trimming keeps the current device")


@by_current_device
@sizes
def test_an_allocation_is_booked_on_its_owner(lab, size):
    """A block is counted on its own device's books, and on no other's."""
    lab.require("counted_bytes")
    for owner in lab.devices:
        stream = lab.stream(owner, default=True)
        before = [lab.counted(device) for device in lab.devices]
        lab.stand_for(owner)
        lab.allocate(size, stream)
        lab.expect(lab.counted(owner) - before[owner] >= size, "the owner's books count the block")
        for other in set(lab.devices) - {owner}:
            lab.expect(lab.counted(other) == before[other], "other devices' books do not move")


@by_current_device
@sizes
def test_a_free_is_booked_on_its_owner(lab, size):
    """A free debits the device that owns the block, whichever device is current."""
    lab.require("counted_bytes")
    for owner in lab.devices:
        lab.set_device(owner)
        before = [lab.counted(device) for device in lab.devices]
        block = lab.allocate(size, lab.stream(owner, default=True))
        lab.expect(lab.counted(owner) - before[owner] >= size, "the owner's books count the block")
        lab.stand_for(owner)
        free_past_the_cache(lab, block)
        for device in lab.devices:
            lab.expect(lab.counted(device) == before[device], "the free is booked on the owner")


@by_current_device
def test_freed_memory_returns_to_its_owner(lab):
    """After a free, the driver has the memory back or the target serves it again."""
    for owner in lab.devices:
        stream = lab.stream(owner, default=True)
        lab.set_device(owner)

        def cycle(stream=stream):
            lab.set_device(stream.device)
            block = lab.allocate(64 * MiB, stream)
            lab.stand_for(stream.device)
            lab.free(block)
            lab.synchronize()

        expect_no_trend(lab, stream, cycle, 8, "nothing is stranded")


@by_current_device
def test_a_thread_new_to_the_gpu_can_free(lab):
    """A block can be freed by a thread that has never chosen a device, as a collector's is."""
    owner = lab.devices[-1] if lab.conditions.mismatch else 0  # a new thread starts on device 0
    stream = lab.stream(owner, default=True)
    lab.set_device(owner)
    counted = lab.counted(owner) if lab.offers("counted_bytes") else None

    def cycle(free=lab.free):
        block = lab.allocate(64 * MiB, stream)
        lab.switch_thread(1)
        free(block)
        lab.switch_thread(0)
        lab.synchronize()

    if counted is not None:
        cycle(lambda block: free_past_the_cache(lab, block))
        lab.expect(lab.counted(owner) == counted, "the free is booked on the owner")
    expect_no_trend(lab, stream, cycle, 8, "nothing is stranded")


def test_a_thread_new_to_the_gpu_can_allocate(lab):
    """A thread that has never chosen a device gets a block on the device that it names."""
    owner = lab.devices[-1]
    stream = lab.stream(owner, default=True)
    lab.set_device(owner)  # for this thread only
    for thread, size in zip((1, 0, 2, 3, 4, 5), [71 * MiB, 3 * MiB, *EACH_PATH], strict=True):
        lab.switch_thread(thread)
        block = lab.allocate(size, stream)
        lab.expect(lab.owner(block) == owner, "the block is on the device asked for")
        lab.switch_thread(0)
        lab.free(block)  # so that the next thread finds a cache to look through


def test_a_thread_new_to_the_gpu_can_trim(lab):
    """A thread that has never chosen a device can return what other threads left idle."""
    lab.require("trim")
    lab.require_giving_back()
    stream = lab.stream(lab.devices[-1])
    lab.set_device(stream.device)
    free_past_the_cache(lab, lab.allocate(KiB, stream))
    before = lab.used(stream.device)
    lab.free_each([lab.allocate(size, stream) for size in EACH_PATH])
    lab.synchronize()
    lab.switch_thread(1)
    lab.trim()
    lab.switch_thread(0)
    lab.expect(lab.growth(stream.device, before) <= lab.slack_bytes, "idle memory is returned")


@pytest.mark.isolated
@pytest.mark.only(devices=(2, 4, 8), platform="linux")
def test_an_unused_device_gets_no_context(new_lab):
    """Work on the last device takes no memory on the first."""
    lab = new_lab()
    lab.require_no_company()
    before = lab.used_by_smi(0)
    lab.start(lab.devices[-1])
    stream = lab.stream(lab.devices[-1])
    for size in (64 * MiB, 4 * KiB):
        block = lab.allocate(size, stream)
        if lab.offers("record_stream"):
            lab.record_stream(block, lab.stream(stream.device))
        free_past_the_cache(lab, block)
    if lab.may_fill_card:
        lab.leave_room(stream, 256 * MiB)  # bounds a target that maps page after page
        lab.allocate(2**40, stream, may_refuse=True)
    lab.expect(lab.used_by_smi(0) - before <= 64 * MiB, "device 0 stays untouched")
