"""What a caller may assume about a block."""

import functools
import itertools

import pytest

from vramlab.harness.trends import expect_no_trend, holds_steady
from vramlab.sizes import GiB, KiB, MiB

pytestmark = pytest.mark.allocator


def around(*boundaries):
    return [size for boundary in boundaries for size in (boundary - 1, boundary, boundary + 1)]


@pytest.fixture(params=["small", "large"])
def sizes(request, draws):
    """Both sides of the sizes at which allocators change pool, rounding or page, and others."""
    if request.param == "small":
        drawn = [draws.between(1, MiB) for _ in range(8)]
        return [1, 3, *around(256, 512, 4 * KiB, 64 * KiB), *drawn]
    drawn = [draws.between(MiB, 64 * MiB) for _ in range(4)]
    return [*around(MiB, 2 * MiB, 10 * MiB, 20 * MiB, 64 * MiB), *drawn]


def allocate_fresh_then_reused(lab, sizes):
    """Blocks of these sizes, of which the later ones come from whatever the target has cached."""
    stream = lab.stream(0)
    blocks = [lab.allocate(size, stream) for size in sizes]
    yield from blocks
    lab.free_each(blocks[::2])
    lab.synchronize()
    yield from (lab.allocate(size, stream) for size in sizes)
    lab.free_each(blocks[1::2])
    lab.synchronize()
    yield from (lab.allocate(size // 3 + 1, stream) for size in sizes[1::2] * 2)  # split off


def test_blocks_are_aligned(lab, sizes):
    """Every block starts on a multiple of 256 bytes."""
    for block in allocate_fresh_then_reused(lab, sizes):
        lab.expect(lab.address(block) % 256 == 0, f"a block of {block.size_bytes} B is aligned")


def test_live_blocks_do_not_overlap(lab, sizes):
    """No two live blocks share an address."""
    for _ in allocate_fresh_then_reused(lab, sizes):
        lab.expect(lab.overlaps() == 0, "live blocks do not overlap")


def test_blocks_hold_every_byte_asked_for(lab, sizes):
    """A block keeps what is written to it, from its first byte to its last."""
    for block in allocate_fresh_then_reused(lab, sizes):
        lab.write(block)
    lab.expect(lab.damage() == 0, "live blocks keep their contents")


def test_every_size_is_served_whole(lab, draws):
    """From 8 bytes to 192 MiB, no size class gives a short, misplaced or misaligned block."""
    stream = lab.stream(lab.devices[-1])
    lab.set_device(stream.device)
    lab.require_free(stream.device, 3 * GiB)  # enough for a cache that reuses no size for another
    # Upwards, so that the cache always holds a block that is nearly large enough.
    for power in range(3, 28):
        eighths = range(9, 16) if power < 24 else (12,)
        sizes = [2**power, 2**power + 1, *(2**power * eighth // 8 - 1 for eighth in eighths)]
        for size in sorted({*sizes, draws.randrange(2**power, 3 * 2 ** (power - 1))}):
            pair = [lab.allocate_and_inspect(size, stream) for _ in range(2 if power < 25 else 1)]
            lab.expect(lab.damage() == 0, "live blocks keep their contents")
            lab.free_each(pair)


@pytest.mark.fills
def test_a_block_above_4_gib_is_whole(lab, cell):
    """A size that does not fit in 32 bits is served in full."""
    lab.require_free(0, 9 * GiB)  # enough for a target that rounds up to a power of two
    stream = lab.stream(0)
    small = lab.allocate(3 * MiB, stream)
    lab.free(small)  # bait, for a target that keeps only the low bits of a size

    def expect_whole(block):
        lab.write(block)
        lab.write(lab.allocate(64 * MiB, stream))
        lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
        lab.expect(lab.damage() == 0, "live blocks keep their contents")
        lab.free(block)
        lab.settle()

    expect_whole(lab.allocate(4 * GiB + 3 * MiB, stream))
    if cell.platform == "linux":  # elsewhere one that is rounded up would spill
        expect_whole(lab.allocate_most_of_the_card(stream))


@pytest.mark.fills
@pytest.mark.only(platform="linux")  # elsewhere a cache of these would spill into the host's memory
@pytest.mark.axes("current_device")
def test_huge_blocks_are_whole_and_reused(lab, draws):
    """Blocks of 256 MiB and more, which often take a path of their own, keep the same promises."""
    stream = lab.stream(0 if lab.conditions.mismatch else lab.devices[-1])
    lab.require_free(stream.device, 9 * GiB)

    def use_once(size):
        block = lab.allocate_and_inspect(size, stream)
        lab.expect(lab.damage(block) == 0, "a live block keeps its contents")
        lab.free_and_inspect(block)

    def is_prompt_below(size):
        """What piles up only once its size outgrows 31 bits is misfiled, and not put off."""
        return size > 2 * GiB and holds_steady(lab, stream.device, lambda: use_once(GiB + MiB))

    for size in (4 * GiB + MiB, 2 * GiB + MiB, GiB + MiB, draws.between(257 * MiB, GiB)):
        cycle, is_prompt = (functools.partial(each, size) for each in (use_once, is_prompt_below))
        expect_no_trend(lab, stream, cycle, 1, "a huge block is not lost", is_prompt=is_prompt)
    lab.settle()
    largest = lab.allocate_most_of_the_card(stream)
    lab.free(largest)
    lab.synchronize()
    if largest.address is not None:
        lab.allocate_and_inspect(largest.size_bytes, stream)


def test_an_empty_block_is_harmless(lab):
    """Zero bytes can be asked for and freed. The address may be NULL."""
    stream = lab.stream(0)
    first_empty = lab.allocate(0, stream)
    lab.write(lab.allocate(512, stream))
    second_empty = lab.allocate(0, stream)
    lab.write(lab.allocate(1, stream))
    for empty in (first_empty, second_empty):
        lab.free(empty)
        lab.write(lab.allocate_many(2, 1, stream))
    lab.write(lab.allocate(512, stream))
    lab.expect(lab.damage() == 0, "the blocks beside an empty one keep their contents")


def test_trimming_spares_live_blocks(lab, sizes):
    """Returning idle memory leaves the live blocks around it as they were."""
    lab.require("trim")
    stream = lab.stream(0)
    blocks = [lab.allocate(size, stream) for size in sizes]
    for block in blocks:
        lab.write(block)
    lab.free_each(blocks[::2])
    lab.settle()
    for size in sizes[::2]:
        lab.write(lab.allocate(size, stream))
    lab.expect(lab.damage() == 0, "live blocks keep their contents through a trim")


def expect_no_harm(lab, size, stream):
    lab.switch_thread(1)  # which a lock that the refusal kept would stop
    lab.write(lab.allocate_many(4, size, stream))
    lab.switch_thread(0)
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.expect(lab.damage() == 0, "live blocks keep their contents")


def test_a_double_free_is_refused(lab):
    """A second free of a block raises, and does not put the block in the cache twice."""
    lab.require("rejects_bad_frees")
    stream, other = lab.stream(0), lab.stream(0)
    for size, settles in itertools.product((MiB, 512, 24 * MiB, 130 * MiB), (False, True)):
        first, lent, last = (lab.allocate(size, stream) for _ in range(3))
        if lab.offers("record_stream"):
            lab.wait(other, stream)
            lab.write(lent, other)
            lab.record_stream(lent, other)
        lab.free_each([first, lent, last])
        if settles:
            lab.settle()
        for block in (last, first, lent):
            lab.expect(lab.free_wrongly(block) == 1, "a double free raises")
        expect_no_harm(lab, min(size, 24 * MiB), stream)


def test_a_foreign_free_is_refused(lab):
    """A free of an address that was never handed out raises, and frees nothing."""
    lab.require("rejects_bad_frees")
    stream = lab.stream(0)
    for size in (MiB, 4 * KiB, 24 * MiB):
        block = lab.allocate(size, stream)
        lab.write(block)
        counted = lab.counted(0) if lab.offers("counted_bytes") else None
        for offset in (512, 1, 256, size // 2, size - 1):
            lab.expect(lab.free_wrongly(block, offset) == 1, "a free inside a block raises")
        lab.expect(lab.free_wrongly(block, 2**56) == 1, "a free far from any block raises")
        if counted is not None:
            lab.expect(lab.counted(0) == counted, "a refused free leaves the books alone")
        expect_no_harm(lab, size, stream)
        lab.free(block)
