"""Running out of memory is an ordinary event, after which everything still works.

Ballast leaves ROOM free, and the target is then asked for more until it refuses. One with a smaller
capacity is full when that is.
"""

from typing import NamedTuple

import pytest

from vramlab.harness.trends import expect_no_lasting_rise, expect_no_trend, holds_steady
from vramlab.outcomes import NotRun, Unsupported
from vramlab.sizes import GiB, KiB, MiB

pytestmark = [pytest.mark.allocator, pytest.mark.fills]

ROOM = 2 * GiB
SMALL_ROOM = ROOM // 4  # quicker to fill, where it does not matter how much was granted


class FullCard(NamedTuple):
    ballast: object
    blocks: list
    size: int  # of each block: a sixteenth of the room


def fill_the_card(lab, stream):
    ballast, room = lab.leave_room(stream, ROOM)
    blocks = lab.exhaust(room // 16, stream)
    lab.expect(lab.granted(blocks) >= room // 2, "a refusal comes only when the card is filling up")
    return FullCard(ballast, blocks, room // 16)


def expect_served(lab, claim, slabs, size, granted):
    """An arena that gave all that its slabs hold could do better only by giving them back."""
    fitting_bytes = sum(len(slab) // size * size for slab in slabs)
    if not claim.holds and slabs and int(granted) >= fitting_bytes:
        raise NotRun("the target seems to be an arena; if it is, declare keeps_memory")
    lab.expect(claim, "idle memory serves new requests")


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
    lab.write(fill_the_card(lab, stream).blocks)
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.expect(lab.damage() == 0, "live blocks keep their contents through an OOM")


def test_a_refusal_keeps_nothing(lab):
    """A request that is refused takes no memory and is not counted."""
    stream = lab.stream(0)
    _, blocks, size = fill_the_card(lab, stream)
    for _ in range(3):  # room for part of the request, which tempts a target to take that part
        lab.free(lab.take(blocks))
    lab.settle()
    used = lab.used(0)
    counted = lab.counted(0) if lab.offers("counted_bytes") else None

    refused = lab.allocate(8 * size + lab.driver.memory_info(0).free_bytes, stream, may_refuse=True)
    lab.expect(lab.granted(refused) == 0, "a request that cannot fit is refused")
    if not lab.offers("keeps_memory"):
        if lab.offers("trim") and lab.growth(0, used).value > lab.slack_bytes:
            lab.settle()  # a pool may keep what it had gathered, as a cache
        lab.expect(lab.growth(0, used) <= lab.slack_bytes, "a refused request takes no memory")
    if counted is not None:
        lab.expect(lab.counted(0) == counted, "a refused request is not counted")
    lab.allocate(size, stream)  # what was freed is still there


@pytest.mark.parametrize("freed_by", ["the-caller", "someone-else"])
def test_a_retry_succeeds_once_there_is_room(lab, freed_by):
    """A refusal is not remembered: when memory comes back, the same request is granted."""
    stream = lab.stream(0)
    ballast, blocks, size = fill_the_card(lab, stream)
    lab.switch_thread(1)  # which a lock that the refusal left held would stop
    if freed_by == "the-caller":
        lab.free(lab.take(blocks))
        lab.free(lab.take(blocks))
        lab.synchronize()
    else:
        lab.require_held(ballast, 2 * size)
        lab.release(ballast)
    block = lab.allocate(size, stream)
    lab.write(block)
    lab.expect(lab.damage(block) == 0, "the block of a retry can be used")


@pytest.mark.only(platform="linux")
def test_the_first_request_may_be_refused(lab):
    """A target that found the card full at its first use works once there is room."""
    stream = lab.stream(0)
    ballast = lab.leave_free(0, 128 * MiB)
    lab.require_held(ballast, ROOM)
    lab.free(lab.allocate(200 * MiB, stream, may_refuse=True))
    lab.release(ballast)
    for size in (200 * MiB, 700):
        lab.allocate_and_inspect(size, stream)
    lab.expect(lab.damage() == 0, "the blocks of a retry can be used")


@pytest.mark.axes("current_device")
@pytest.mark.parametrize(
    ("factor", "same_stream"),
    # The other stream's size differs too, so that taking over whole blocks is not enough.
    [(4, True), (1 / 4, True), (2, False)],
    ids=["larger", "smaller", "other-stream"],
)
def test_idle_memory_is_used_before_refusing(lab, factor, same_stream):
    """A target does not refuse while its own cache could serve, whatever the size or stream."""
    owner = lab.devices[-1]
    stream, other = lab.stream(owner), lab.stream(owner)
    _, blocks, size = fill_the_card(lab, stream)
    if lab.offers("keeps_memory") and len(lab.slab_of(blocks[-1])) < 8 * size:
        if same_stream:
            raise Unsupported("the target keeps its memory, in pieces that suit one size")
        factor = 1
    size, slabs = int(factor * size), lab.arena_slabs(blocks)
    current = lab.stand_for(owner)
    lab.free(blocks)
    lab.synchronize()
    again = lab.exhaust(size, stream if same_stream else other)
    granted = lab.granted(again)
    expect_served(lab, granted * 2 >= lab.granted(blocks), slabs, size, granted)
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
    _, blocks, size = fill_the_card(lab, stream)
    size *= 1 if lab.offers("keeps_memory") else 4
    slabs = lab.arena_slabs(blocks)
    lab.switch_thread(1)
    lab.free(blocks)
    lab.switch_thread(0)
    lab.synchronize()
    granted = lab.granted(lab.allocate(size, stream, may_refuse=True))
    expect_served(lab, granted == size, slabs, size, granted)


@pytest.mark.only(platform="linux")
@pytest.mark.parametrize("idle", ["small-blocks", "lent-blocks"])
def test_what_a_trim_would_free_is_used_before_refusing(lab, idle):
    """A target does not refuse a request that it grants after a trim."""
    lab.require("trim", *["record_stream"] * (idle == "lent-blocks"))
    stream, other = lab.stream(0), lab.stream(0)
    _, room = lab.leave_room(stream, SMALL_ROOM)
    blocks = lab.exhaust(room // 16 if idle == "lent-blocks" else 512 * KiB, stream)
    if idle == "lent-blocks":
        lab.wait(other, stream)
        lab.write(blocks, other)
        lab.record_stream(blocks, other)
    lab.free(blocks)
    lab.synchronize()
    first_try = lab.allocate(room // 4, stream, may_refuse=True)
    lab.free(first_try)
    lab.settle()
    second_try = lab.allocate(room // 4, stream, may_refuse=True)
    lab.expect(lab.granted(first_try) >= lab.granted(second_try), "idle memory serves new requests")


@pytest.mark.only(platform="linux")
def test_making_room_leaves_no_trace(lab):
    """A request that is granted at the second try leaves no error pending, and true books."""
    judges_errors, has_books = not lab.offers("may_leave_error"), lab.offers("reserved_bytes")
    if not judges_errors:
        lab.require("reserved_bytes")
    stream = lab.stream(0)
    _, room = lab.leave_room(stream, SMALL_ROOM)
    blocks = lab.exhaust(room // 8, stream)
    lab.pending_error()  # the refusal's, which another test judges
    unexplained = lab.used(0) - lab.reserved(0) if has_books else None  # while nothing is freed
    lab.free(blocks)
    lab.synchronize()
    block = lab.allocate(room // 2, stream, may_refuse=True)
    if block.address is not None and judges_errors:
        lab.expect(lab.pending_error() == 0, "a granted request leaves no error pending")
    if has_books:
        lab.expect_true_books(0, unexplained, "after making room")


@pytest.mark.only(platform="linux")
def test_what_fitted_once_fits_again(lab, draws):
    """Memory that was cut up for smaller blocks serves large ones again once they are freed."""
    stream = lab.stream(0)
    _, large, size = fill_the_card(lab, stream)
    lab.free(large)
    pieces = lab.exhaust(size * 3 // 64, stream)
    lab.shuffle(pieces, draws.randrange(2**16))  # so that they have to merge on both sides
    lab.free(pieces)
    lab.synchronize()
    again = lab.exhaust(size, stream)
    lab.expect(lab.granted(again) * 2 >= lab.granted(large), "freed pieces join up again")


@pytest.mark.only(platform="linux")
def test_repeated_refusals_lose_nothing(lab):
    """The card holds as much after several OOMs as it did after the first."""
    stream = lab.stream(0)
    _, blocks, size = fill_the_card(lab, stream)
    lab.free(blocks)
    granted = []
    for _ in range(4):
        # At the refusal, the target has live blocks and idle ones, side by side and apart.
        live = lab.allocate_many(48, MiB - KiB, stream)
        lab.free(lab.allocate_many(48, MiB - KiB, stream))
        lab.free(lab.allocate(48 * MiB, stream))
        blocks = lab.exhaust(size // 4, stream)
        granted.append(lab.granted(blocks))
        lab.free(blocks)
        lab.free(live)
        lab.synchronize()
    lab.expect(granted[-1] + size // 2 >= granted[0], "a refusal loses no memory")


@pytest.mark.exact
@pytest.mark.only(platform="linux")
def test_refusals_leave_no_driver_objects(lab):
    """Emptying the cache and refusing, over and over, leaves no more events or ranges behind."""
    own, other = lab.stream(0), lab.stream(0)
    _, room = lab.leave_room(own, SMALL_ROOM)

    def run_out():
        for _ in lab.rounds(2):
            blocks = lab.allocate_many(4, 3 * MiB, own)
            if lab.offers("record_stream"):
                lab.wait(other, own)
                lab.write(blocks, other)
                lab.record_stream(blocks, other)
            lab.free(blocks)
            lab.free(lab.allocate(2 * ROOM, own, may_refuse=True))
            lab.free(lab.exhaust(room // 2, own))
            lab.settle()
        return [lab.ledger(e) for e in ("address_ranges", "streams", "events", "pinned_bytes")]

    expect_no_lasting_rise(lab, run_out(), run_out, 0, "driver objects do not pile up")


@pytest.mark.only(platform="linux")
@pytest.mark.axes("current_device")
def test_a_refusal_changes_nothing_afterwards(lab):
    """After an OOM, blocks are still placed, guarded and reused as they were before it."""
    busy, other = lab.stream(lab.devices[-1]), lab.stream(lab.devices[-1])
    lab.stand_for(busy.device)
    sizes = (700, 300 * KiB, 3 * MiB, 100 * MiB)

    def cycle():
        for block in [lab.allocate_and_inspect(size, busy) for size in sizes]:
            lab.free_and_inspect(block)  # with its pattern still queued
        successors = [lab.allocate_and_inspect(size, other) for size in sizes]
        lab.synchronize(other)
        lab.synchronize()
        for block in successors:
            lab.expect(lab.damage(block) == 0, "a live block keeps its contents")
            lab.free_and_inspect(block)

    was_steady = holds_steady(lab, busy.device, cycle)
    ballast, blocks, _ = fill_the_card(lab, busy)
    lab.free(blocks)
    lab.release(ballast)
    lab.settle()
    rule = "freed memory is still reused"
    expect_no_trend(lab, busy, cycle, 3, rule, is_prompt=lambda: was_steady)


@pytest.mark.crash_prone
@pytest.mark.races
def test_pressure_does_not_release_a_busy_block(lab):
    """With the card full, a block that queued work still uses is waited for, or left alone."""
    busy, other = lab.stream(0), lab.stream(0)
    _, blocks, size = fill_the_card(lab, busy)
    for user, asker in [(busy, other), (other, busy)][: 1 + lab.offers("record_stream")]:
        for wanted in (size, 2 * size):  # the very block, and its memory in another shape
            taken = [lab.take(blocks) for _ in range(wanted // size)]
            lab.wait(user, busy)
            lab.gate(user)
            for block in taken:
                lab.write(block, user)
                if user is other:
                    lab.record_stream(block, other)
                lab.free(block)
            successor = lab.allocate(wanted, asker, may_refuse=True)
            lab.write(successor)
            lab.synchronize(asker)
            lab.synchronize()
            rule = "work queued before a free does not reach the next owner"
            lab.expect(lab.damage(successor) == 0, rule)


@pytest.mark.only(devices=(2, 4, 8))
def test_a_full_device_does_not_affect_another(lab):
    """While one device is full its requests are refused, not moved, and the other's are granted."""
    other = lab.stream(1)
    lab.free(lab.allocate(128 * MiB, other))  # an idle block there is a temptation too
    _, blocks, size = fill_the_card(lab, lab.stream(0))
    lab.expect(lab.owner(lab.take(blocks)) == 0, "the last block is on the device asked for")
    lab.expect(lab.owner(lab.allocate(size, other)) == 1, "the other device still serves")


@pytest.mark.only(platform="linux")  # elsewhere a target that tries would fill the host's memory
@pytest.mark.parametrize("power", [50, 63], ids=["1PiB", "largest"])
def test_an_impossible_request_is_refused(lab, power):
    """A request beyond any card is refused, and the next one is served."""
    stream = lab.stream(0)
    _, room = lab.leave_room(stream, ROOM)  # bounds a target that maps page after page
    lab.free(lab.allocate(MiB, stream))  # bait, for one that keeps only the low bits of a size
    counted = lab.counted(0) if lab.offers("counted_bytes") else None
    for size in (min(2**power, 2**63 - 1), 2 ** (power - 1) + MiB):
        refused = lab.allocate(size, stream, may_refuse=True)
        lab.expect(lab.granted(refused) == 0, "a request beyond the card is refused")
    if counted is not None:
        lab.expect(lab.counted(0) <= counted, "a refused request is not counted")
    lab.write(lab.allocate(room // 16, stream))
    lab.expect(lab.damage() == 0, "the next block can be used")
