"""Memory that queued work still uses is not given to anyone who could overtake that work.

Each test holds a write behind a gate and frees its block. If the target hands the memory on too
soon, the late write lands in the next owner's block. A target may also just wait for the stream.
"""

import functools
import itertools

import pytest

from vramlab.sizes import GiB, KiB, MiB

pytestmark = [pytest.mark.allocator, pytest.mark.races]
sizes = pytest.mark.parametrize("size", [4 * KiB, 24 * MiB], ids=["small", "large"])

MANY_STREAMS = 64
# Who allocates, records, frees, and asks next. A number is a thread that lives on, and 0 is the
# test's own. An e is a new thread, which ends when the turn passes on.
CASTS = ["eee1", "eee0", "0110", "0012", "10e3", "0e11", "1200"]


def streams_of_the_last_device(lab, count=2, *, default=False):
    owner = lab.devices[-1]
    lab.set_device(owner)
    return [lab.stream(owner, default=default and number == 0) for number in range(count)]


@pytest.fixture
def pair(draws):
    """A small size and a large one."""
    return [draws.between(256, 512 * KiB), draws.between(11 * MiB, 40 * MiB)]


def free_while_busy(lab, *blocks):
    for stream in dict.fromkeys(block.stream for block in blocks):
        lab.gate(stream)
    for block in blocks:
        lab.write(block)
    lab.free_each(blocks)


def lend_while_busy(lab, block, stream):
    lab.wait(stream, block.stream)
    lab.gate(stream)
    lab.write(block, stream)
    lab.record_stream(block, stream)
    lab.free(block)


def expect_no_late_write(lab, streams, sizes, *, times=3, may_refuse=False):
    """The block just freed need not be first in line, so each size is asked for several times."""
    successors = [
        lab.allocate(size, stream, may_refuse=may_refuse)
        for stream in streams
        for size in sizes * times
    ]
    for block in successors:
        lab.write(block)
    for stream in streams:
        lab.synchronize(stream)
    lab.synchronize()
    lab.expect(lab.damage() == 0, "work queued before a free does not reach the next owner")
    return successors


@pytest.mark.axes("current_device")
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
def test_a_busy_block_is_not_given_to_another_stream(lab, draws, default):
    """A block freed while its stream still uses it is not handed to another stream yet."""
    sizes = [256, 20 * KiB, 1500 * KiB, 24 * MiB, 130 * MiB, draws.between(512, 64 * MiB)]
    busy, other, idle = streams_of_the_last_device(lab, 3, default=default)
    blocks = [lab.allocate(size, busy) for size in sizes]
    lab.stand_for(busy.device)
    free_while_busy(lab, *blocks)
    expect_no_late_write(lab, [other], sizes)
    if lab.offers("record_stream"):  # an idle recorded stream does not speak for the block's own
        blocks = [lab.allocate(size, busy) for size in sizes[1:4]]
        for block in blocks:
            lab.record_stream(block, idle)
        free_while_busy(lab, *blocks)
        lab.synchronize(idle)
        expect_no_late_write(lab, [idle, other], sizes[1:4])


@pytest.mark.fills
@pytest.mark.only(platform="linux")
def test_a_huge_busy_block_waits_too(lab, draws):
    """The path that blocks of 256 MiB and more take does not skip the wait."""
    busy, other = streams_of_the_last_device(lab)
    lab.require_free(busy.device, 9 * GiB)
    for size in (draws.between(257 * MiB, 512 * MiB), 4 * GiB + 2 * MiB):
        free_while_busy(lab, lab.allocate(size, busy))
        lab.free_each(expect_no_late_write(lab, [other], [size], times=1, may_refuse=True))
        if lab.offers("record_stream"):
            lend_while_busy(lab, lab.allocate(size, other, may_refuse=True), busy)
            lab.free_each(expect_no_late_write(lab, [other], [size], times=1, may_refuse=True))
        lab.settle()


@pytest.mark.parametrize("next_owner", ["first-stream", "default-stream"])
def test_a_block_that_changed_streams_follows_its_new_one(lab, pair, next_owner):
    """What makes a reused block safe is its latest stream and its latest free, not its first."""
    first, second = streams_of_the_last_device(lab)
    third = first if next_owner == "first-stream" else lab.stream(first.device, default=True)
    for earlier in (first, second):  # the second time, only the free is a new one
        lab.free_each([lab.allocate(size, earlier) for size in pair])
        lab.synchronize()
        free_while_busy(lab, *[lab.allocate(size, second) for size in pair])
        expect_no_late_write(lab, [third], pair)


def test_a_third_stream_waits_too(lab, pair):
    """When one stream has taken a busy stream's block, the rest are still not free for a third."""
    busy, second, third = streams_of_the_last_device(lab, 3)
    for hands_back in (False, True):  # unused, and so with the first stream's work still due
        free_while_busy(lab, *[lab.allocate(size, busy) for size in pair * 3])
        taken = [lab.allocate(size, second) for size in pair]
        lab.free_each(taken if hands_back else [])
        expect_no_late_write(lab, [third], pair)


@pytest.mark.fills
@pytest.mark.only(platform="linux")
def test_a_search_for_room_keeps_busy_blocks_busy(lab, pair):
    """Free lists that are merged to serve a large request are no safer for a third stream."""
    busy, second, third = streams_of_the_last_device(lab, 3)
    lab.free_each([lab.allocate(size, second) for size in pair])  # which may mark that stream
    lab.synchronize()
    blocks = [lab.allocate(size, busy) for size in pair * 2]
    size = lab.beyond_the_slabs_of(blocks)
    free_while_busy(lab, *blocks)
    lab.allocate(size, second, may_refuse=True)
    expect_no_late_write(lab, [third], pair, times=6)


@pytest.mark.parametrize("recorded", [False, True], ids=["own-stream", "recorded-stream"])
def test_blocks_may_finish_in_any_order(lab, pair, recorded):
    """That one freed block's work is done says nothing of those freed before it or after it."""
    if recorded:
        lab.require("record_stream")
    slow, quick, own = streams_of_the_last_device(lab, 3)
    users = [slow, quick, slow, quick, slow, quick]
    blocks = [[lab.allocate(size, own if recorded else user) for size in pair] for user in users]
    lab.synchronize()
    for turn, user in enumerate(users):
        for block in blocks[turn]:
            lab.write(block, user)
            if recorded:
                lab.record_stream(block, user)
            lab.free(block)
        if turn == 0:
            lab.synchronize(slow)
            lab.gate(slow)
    lab.synchronize(quick)
    expect_no_late_write(lab, [own], pair, times=len(users))


@pytest.mark.fills
@pytest.mark.only(platform="linux")
def test_dozens_of_streams_are_kept_apart(lab, draws):
    """However many streams have freed a busy block, none is taken for another."""
    slow, *streams = streams_of_the_last_device(lab, draws.past(MANY_STREAMS))
    size = draws.between(256, 512 * KiB)
    # A target may give each stream a slab of its own, and so run out.
    blocks = [lab.allocate(size, stream, may_refuse=True) for stream in streams]
    lab.gate(slow)
    for block in blocks:
        lab.wait(block.stream, slow)
        lab.write(block)
    lab.free_each(blocks)
    newcomer = lab.stream(slow.device)
    for stream in [newcomer, *draws.sample(streams, len(streams)), newcomer]:
        lab.write(lab.allocate(size, stream, may_refuse=True))
    expect_no_late_write(lab, [newcomer], [])


@pytest.mark.only(platform="linux")
@pytest.mark.parametrize("recorded", [False, True], ids=["own-stream", "recorded-stream"])
def test_hundreds_of_blocks_can_be_busy(lab, draws, effort, recorded):
    """However many freed blocks are waiting for their stream, none is let go early."""
    if recorded:
        lab.require("record_stream")
    busy, other = streams_of_the_last_device(lab)
    for wanted in (draws.past(256), effort(draws.past(4096))):
        size = draws.between(64, 512)
        count = lab.affordable(wanted, size, other, shares=2)
        ends = min(count // 2, 128)
        first, middle, last = batches = [
            lab.allocate_many(part, size, other if recorded else busy)
            for part in (ends, count - 2 * ends, ends)
        ]
        lab.wait(busy, other)
        lab.gate(busy)
        # A stream has room for about a thousand writes. More would end the gate, which only a
        # race's clocks can do without.
        for blocks in batches if lab.conditions.exact or len(middle) < 128 else (first, last):
            lab.write(blocks, busy)
        for blocks in batches if recorded else ():
            lab.record_stream(blocks, busy)
        lab.free_each(batches)
        lab.write(successors := lab.allocate_many(count, size, other))
        expect_no_late_write(lab, [other], [])
        lab.free(successors)


def test_the_rest_of_a_split_block_stays_busy(lab):
    """When a stream reuses a part of a busy block, the other part is still not free."""
    busy, other, third = streams_of_the_last_device(lab, 3)
    for whole, splitter in itertools.product((32 * MiB + 256, 16 * KiB), (busy, third)):
        piece = whole * 3 // 8
        free_while_busy(lab, lab.allocate(whole, busy))
        lab.allocate(piece, splitter)
        expect_no_late_write(lab, [other], [piece])


@pytest.mark.axes("current_device")
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
@sizes
def test_a_recorded_stream_delays_reuse(lab, draws, size, default):
    """A block is not reused, even on its own stream, while a recorded stream still uses it."""
    lab.require("record_stream")
    own, slow = lab.stream(0), lab.stream(0, default=default)
    quick = lab.able_to_overtake(slow, [lab.stream(0) for _ in range(draws.past(MANY_STREAMS))])
    middle = draws.between(2, len(quick) // 2)
    lab.stand_for(0)
    # Neither the first few nor the last are enough, and a stream may be named twice.
    for recorded in ([slow], [*quick, slow], [slow, *quick], [*quick[:middle], slow, own, slow]):
        earlier = lab.allocate(size, own)  # what it leaves in the cache must not count again
        lab.record_stream(earlier, slow)
        lab.free(earlier)
        lab.synchronize()
        block = lab.allocate(size, own)
        lab.wait(slow, own)
        lab.gate(slow)
        lab.write(block, slow)
        for stream in recorded:
            lab.record_stream(block, stream)
        lab.write(block, slow)  # the use lasts until the free
        lab.free(block)
        expect_no_late_write(lab, [own, quick[0]], [size], times=2)


@pytest.mark.only(platform="linux")
@pytest.mark.races(briefly=True)
@pytest.mark.parametrize("recorded", [False, True], ids=["own-stream", "recorded-stream"])
def test_a_busy_block_stays_busy_across_threads(lab, draws, recorded):
    """A busy block waits whichever threads allocate, record and free it, even if they then end."""
    if recorded:
        lab.require("record_stream")
    own, slow, other = (lab.stream(0) for _ in range(3))
    user = slow if recorded else own
    sizes = [draws.between(256, 512 * KiB), draws.between(2 * MiB, 6 * MiB)]
    blocks = []

    def allocate():
        blocks[:] = [lab.allocate(size, own) for size in sizes]

    def use():
        lab.wait(user, own)
        lab.gate(user)
        for block in blocks:
            lab.write(block, user)
            if recorded:
                lab.record_stream(block, user)

    def take_turn(parts):
        for part in parts:
            part()

    for *cast, asker in CASTS:
        parts = zip(cast, (allocate, use, lambda: lab.free_each(blocks)), strict=True)
        for thread, its_parts in itertools.groupby(parts, key=lambda part: part[0]):
            turn = functools.partial(take_turn, [part for _, part in its_parts])
            if thread == "e":
                lab.switch_thread(0)
                lab.together(turn)
            else:
                lab.switch_thread(int(thread))
                turn()
        lab.switch_thread(int(asker))
        expect_no_late_write(lab, [own, other] if recorded else [other], sizes, times=2)
    lab.switch_thread(0)


def test_a_busy_block_is_not_merged_into_an_idle_one(lab):
    """Freeing a neighbour, idle or busy on another stream, does not make a busy block available."""
    busy, other, third = streams_of_the_last_device(lab, 3)
    for size, owners, order, asker in (
        (24 * MiB, (other, busy, other), "<B>", other),
        (24 * MiB, (busy, busy, busy), "<B>", other),
        (8 * KiB, (busy, busy, busy), "<>B", other),
        (12 * MiB, (busy, busy, busy), "><B", other),
        (8 * KiB, (other, busy, other), "B<>", other),
        (8 * KiB, (other, busy, other), "<>B", other),
        (12 * MiB, (other, busy, other), "B<>", third),
        (12 * MiB, (other, busy, other), "<>B", third),
    ):
        lab.free(lab.allocate(4 * size, busy))  # so that a target that splits has one run to split
        lab.synchronize()
        row = dict(zip("<B>", [lab.allocate(size, stream) for stream in owners], strict=True))
        for name in order:
            if name == "B" or asker is third:
                free_while_busy(lab, row[name])
            else:
                lab.free(row[name])
        expect_no_late_write(lab, [asker], [3 * size, size], times=2)


@pytest.mark.crash_prone
@pytest.mark.axes("current_device")
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
def test_trimming_waits_for_queued_work(lab, default):
    """Memory is not returned to the driver while its device's queued work still uses it."""
    lab.require("trim")
    busy, other, sizes = lab.stream(0, default=default), lab.stream(0), [24 * MiB, 4 * KiB]
    for is_lent in (False, True)[: 1 + lab.offers("record_stream")]:
        for pins_its_slab in (False, True):  # then a trim can only move the block within the cache
            blocks = [lab.allocate(size, other if is_lent else busy) for size in sizes]
            neighbours = [lab.allocate(size, blocks[0].stream) for size in sizes * pins_its_slab]
            if is_lent:
                for block in blocks:
                    lend_while_busy(lab, block, busy)
            else:
                free_while_busy(lab, *blocks)
            lab.stand_for(0)
            lab.trim()
            lab.free_each([*expect_no_late_write(lab, [other], sizes), *neighbours])
            lab.settle()
