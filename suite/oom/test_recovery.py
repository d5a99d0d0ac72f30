"""Running out of memory is an ordinary event, after which everything still works.

Ballast leaves ROOM free, and the target is then asked for more until it refuses.
"""

import pytest

from vramlab.harness import DRIVER_SLACK_BYTES
from vramlab.sizes import GiB, KiB, MiB

pytestmark = [pytest.mark.allocator, pytest.mark.fills]

ROOM = 2 * GiB
BLOCK = 128 * MiB
SMALL_ROOM = 4 * BLOCK  # quicker to fill, where it does not matter how much was granted


def fill_the_card(lab, stream):
    lab.trim()
    ballast = lab.leave_free(stream.device, ROOM)
    blocks = lab.exhaust(BLOCK, stream)
    lab.expect(lab.granted(blocks) >= ROOM // 2, "a refusal comes only when the card is filling up")
    return ballast, blocks


@pytest.mark.axes("current_device")
def test_a_refusal_leaves_the_thread_as_found(lab):
    """An OOM leaves no error pending, and does not change the current device."""
    stream = lab.stream(0)
    current = lab.stand_for(0)
    fill_the_card(lab, stream)
    lab.expect(lab.current_device() == current, "a refusal keeps the current device")
    if not lab.offers("may_leave_error"):
        lab.expect(lab.pending_error() == 0, "a refusal leaves no error for the next call to find")


def test_a_refusal_spares_live_blocks(lab):
    """Whatever the target does to find room, live blocks keep their contents."""
    stream = lab.stream(0)
    blocks = [lab.allocate(size, stream) for size in (512, 512, 3 * MiB, 3 * MiB, 50 * MiB) * 2]
    for block in blocks:
        lab.write(block)
    lab.free_each(blocks[::2])
    _, filling = fill_the_card(lab, stream)
    lab.write(filling)
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.expect(lab.damage() == 0, "live blocks keep their contents through an OOM")


def test_a_refusal_keeps_nothing(lab):
    """A request that is refused takes no memory and is not counted."""
    stream = lab.stream(0)
    _, blocks = fill_the_card(lab, stream)
    for _ in range(3):  # room for part of the request, which tempts a target to take that part
        lab.free(lab.take(blocks))
    lab.settle()
    used = lab.used(0)
    counted = lab.counted(0) if lab.offers("counted_bytes") else None

    refused = lab.allocate(8 * BLOCK, stream, may_refuse=True)
    lab.expect(lab.granted(refused) == 0, "a request that cannot fit is refused")
    lab.expect(lab.growth(0, used) <= DRIVER_SLACK_BYTES, "a refused request takes no memory")
    if counted is not None:
        lab.expect(lab.counted(0) == counted, "a refused request is not counted")


@pytest.mark.parametrize("freed_by", ["the-caller", "someone-else"])
def test_a_retry_succeeds_once_there_is_room(lab, freed_by):
    """A refusal is not remembered: when memory comes back, the same request is granted."""
    stream = lab.stream(0)
    ballast, blocks = fill_the_card(lab, stream)
    if freed_by == "the-caller":
        lab.free(lab.take(blocks))
        lab.free(lab.take(blocks))
    else:
        lab.require_held(ballast, 2 * BLOCK)
        lab.release(ballast)
    block = lab.allocate(BLOCK, stream)
    lab.write(block)
    lab.expect(lab.damage(block) == 0, "the block of a retry can be used")


@pytest.mark.axes("current_device")
@pytest.mark.parametrize(
    ("size", "same_stream"),
    # The other stream's size differs too, so that taking over whole blocks is not enough.
    [(4 * BLOCK, True), (BLOCK // 4, True), (2 * BLOCK, False)],
    ids=["larger", "smaller", "other-stream"],
)
def test_idle_memory_is_used_before_refusing(lab, size, same_stream):
    """A target does not refuse while its own cache could serve, whatever the size or stream."""
    owner = lab.devices[-1]
    stream = lab.stream(owner)
    _, blocks = fill_the_card(lab, stream)
    current = lab.stand_for(owner)
    lab.free(blocks)
    lab.synchronize()
    asking = stream if same_stream else lab.stream(owner)
    again = lab.exhaust(size, asking)
    lab.expect(lab.granted(again) * 2 >= lab.granted(blocks), "idle memory serves new requests")
    # These blocks came by the path that frees the cache and tries again, which little else takes.
    lab.expect(lab.current_device() == current, "making room keeps the current device")
    lab.expect(lab.misaligned() == 0, "every block is aligned")
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.write(again)
    lab.expect(lab.damage(again) == 0, "live blocks keep their contents")


@pytest.mark.only(platform="linux")
def test_another_threads_idle_memory_is_used_before_refusing(lab):
    """What one thread has freed serves another that is short, while the first lives on."""
    stream = lab.stream(0)
    _, blocks = fill_the_card(lab, stream)
    lab.switch_thread(1)
    lab.free(blocks)
    lab.switch_thread(0)
    lab.synchronize()
    again = lab.allocate(ROOM // 4, stream, may_refuse=True)
    lab.expect(lab.granted(again) == ROOM // 4, "idle memory serves new requests")


@pytest.mark.only(platform="linux")
def test_making_room_leaves_no_trace(lab):
    """A request that is granted at the second try leaves no error pending, and true books."""
    judges_errors, has_books = not lab.offers("may_leave_error"), lab.offers("reserved_bytes")
    if not judges_errors:
        lab.require("reserved_bytes")
    stream = lab.stream(0)
    lab.trim()
    lab.leave_free(0, SMALL_ROOM)
    lab.free(lab.exhaust(BLOCK // 2, stream))
    lab.synchronize()
    lab.pending_error()  # the refusal's, which another test judges
    unexplained = lab.used(0) - lab.reserved(0) if has_books else None
    block = lab.allocate(2 * BLOCK, stream, may_refuse=True)
    if block.address is not None and judges_errors:
        lab.expect(lab.pending_error() == 0, "a granted request leaves no error pending")
    if has_books:
        gap = lab.growth(0, unexplained + lab.reserved(0))
        lab.expect(gap <= DRIVER_SLACK_BYTES, "the books miss nothing after making room")
        lab.expect(gap >= -DRIVER_SLACK_BYTES, "the books invent nothing after making room")


@pytest.mark.only(platform="linux")
def test_what_fitted_once_fits_again(lab):
    """Memory that was cut up for smaller blocks serves large ones again once they are freed."""
    stream = lab.stream(0)
    _, large = fill_the_card(lab, stream)
    lab.free(large)
    lab.free(lab.exhaust(6 * MiB, stream))
    lab.synchronize()
    again = lab.exhaust(BLOCK, stream)
    lab.expect(lab.granted(again) * 2 >= lab.granted(large), "freed pieces join up again")


@pytest.mark.only(platform="linux")
def test_repeated_refusals_lose_nothing(lab):
    """The card holds as much after several OOMs as it did after the first."""
    stream = lab.stream(0)
    lab.free(fill_the_card(lab, stream)[1])
    granted = []
    for _ in range(4):
        # At the refusal, the target has live blocks and idle ones, side by side and apart.
        live = lab.allocate_many(48, MiB - KiB, stream)
        lab.free(lab.allocate_many(48, MiB - KiB, stream))
        lab.free(lab.allocate(48 * MiB, stream))
        blocks = lab.exhaust(BLOCK // 4, stream)
        granted.append(lab.granted(blocks))
        lab.free(blocks)
        lab.free(live)
        lab.synchronize()
    lab.expect(granted[-1] + BLOCK // 2 >= granted[0], "a refusal loses no memory")


@pytest.mark.exact
@pytest.mark.only(platform="linux")
def test_refusals_leave_no_driver_objects(lab):
    """Emptying the cache and refusing, over and over, leaves no more events or ranges behind."""
    own, other = lab.stream(0), lab.stream(0)
    lab.trim()
    lab.leave_free(0, SMALL_ROOM)

    def run_out(times):
        for _ in lab.rounds(times):
            blocks = lab.allocate_many(4, 3 * MiB, own)
            if lab.offers("record_stream"):
                lab.wait(other, own)
                lab.write(blocks, other)
                lab.record_stream(blocks, other)
            lab.free(blocks)
            lab.free(lab.allocate(2 * ROOM, own, may_refuse=True))
            lab.free(lab.exhaust(2 * BLOCK, own))
            lab.settle()
        return [lab.ledger(e) for e in ("address_ranges", "streams", "events", "pinned_bytes")]

    for before, after in zip(run_out(2), run_out(2), strict=True):
        lab.expect(after <= before, "driver objects do not pile up")


@pytest.mark.only(platform="linux")
@pytest.mark.axes("current_device")
def test_a_refusal_changes_nothing_afterwards(lab):
    """After an OOM, blocks are still placed, guarded and reused as they were before it."""
    busy, other = lab.stream(lab.devices[-1]), lab.stream(lab.devices[-1])
    lab.stand_for(busy.device)
    ballast, blocks = fill_the_card(lab, busy)
    lab.free(blocks)
    lab.release(ballast)
    lab.synchronize()
    sizes = (700, 300 * KiB, 3 * MiB, 100 * MiB)
    lab.empty_cache(sizes[2:], busy)

    def cycle():
        for block in [lab.allocate_and_inspect(size, busy) for size in sizes]:
            lab.free_and_inspect(block)  # with its pattern still queued
        successors = [lab.allocate_and_inspect(size, other) for size in sizes]
        lab.synchronize(other)
        lab.synchronize()
        for block in successors:
            lab.expect(lab.damage(block) == 0, "a live block keeps its contents")
            lab.free_and_inspect(block)

    lab.expect_no_trend(busy.device, cycle, 3, "freed memory is still reused")


@pytest.mark.crash_prone
def test_pressure_does_not_release_a_busy_block(lab):
    """With the card full, a block that queued work still uses is waited for, or left alone."""
    busy, other = lab.stream(0), lab.stream(0)
    _, blocks = fill_the_card(lab, busy)
    block = lab.take(blocks)
    lab.gate(busy)
    lab.write(block)
    lab.free(block)
    successor = lab.allocate(BLOCK, other, may_refuse=True)
    lab.write(successor)
    lab.synchronize(other)
    lab.synchronize()
    lab.expect(
        lab.damage(successor) == 0, "work queued before a free does not reach the next owner"
    )


@pytest.mark.only(devices=(2, 4, 8))
def test_a_full_device_does_not_affect_another(lab):
    """While one device is full its requests are refused, not moved, and the other's are granted."""
    _, blocks = fill_the_card(lab, lab.stream(0))
    lab.expect(lab.owner(lab.take(blocks)) == 0, "the last block is on the device asked for")
    lab.expect(lab.owner(lab.allocate(BLOCK, lab.stream(1))) == 1, "the other device still serves")


@pytest.mark.only(platform="linux")  # elsewhere a target that tries would fill the host's memory
@pytest.mark.parametrize("size", [2**50, 2**63 - 1], ids=["1PiB", "largest"])
def test_an_impossible_request_is_refused(lab, size):
    """A request beyond any card is refused, and the next one is served."""
    stream = lab.stream(0)
    lab.leave_free(0, ROOM)  # bounds a target that maps page after page until it fails
    refused = lab.allocate(size, stream, may_refuse=True)
    lab.expect(lab.granted(refused) == 0, "a request beyond the card is refused")
    lab.write(lab.allocate(BLOCK, stream))
    lab.expect(lab.damage() == 0, "the next block can be used")
