"""The target's own figures, against the driver's."""

import functools

import pytest

from vramlab.sizes import GiB, KiB, MiB, round_up

pytestmark = pytest.mark.allocator

SIZES = [1, 777, 100 * KiB, MiB + 1, 5 * MiB, 33 * MiB - 1]
# The driver rounds a large request up to 2 MiB without saying so, and no books can count that.
NEARLY_WHOLE_PAGES = [1, 777, 100 * KiB, 2 * MiB - 1, 6 * MiB, 34 * MiB - 1, 300 * MiB]


def test_the_books_balance_after_reuse(lab, draws):
    """Whatever was rounded, split or reused, each free takes off what its allocation put on."""
    lab.require("counted_bytes")
    stream, other = lab.stream(0), lab.stream(0)
    before = lab.counted(0)
    drawn = [draws.between(1, 400 * MiB) for _ in range(8)]
    smaller = [size * 2 // 3 + 1 for size in reversed(SIZES)]
    for sizes, user in ((SIZES, stream), (smaller, stream), (SIZES, other), ([0, *drawn], stream)):
        blocks = [lab.allocate(size, user) for size in sizes]
        lab.expect(lab.counted(0) - before >= sum(sizes), "the books count every live byte")
        for block in blocks[::2]:  # these cannot go straight back to the cache
            lab.write(block)
            if lab.offers("record_stream"):
                lab.record_stream(block, lab.stream(0))
        lab.free_each(blocks)
        lab.synchronize()
    lab.settle()
    lab.expect(lab.counted(0) == before, "the books return to where they started")


@pytest.mark.fills
@pytest.mark.only(platform="linux")
def test_the_books_count_past_4_gib(lab):
    """Neither figure passes through 32 bits."""
    figures = [
        getattr(lab, name) for name in ("counted", "reserved") if lab.offers(f"{name}_bytes")
    ]
    if not figures:
        lab.require("counted_bytes")
    lab.require_free(0, 9 * GiB)
    stream = lab.stream(0)
    before = lab.counted(0) if lab.offers("counted_bytes") else None
    for allocate in (functools.partial(lab.allocate, 4 * GiB + MiB), lab.allocate_most_of_the_card):
        block = allocate(stream)
        for figure in figures:
            lab.expect(figure(0) >= lab.granted(block), "the books count every live byte")
        lab.free(block)
        lab.settle()
    if before is not None:
        lab.expect(lab.counted(0) == before, "the books return to where they started")


def test_reserved_bytes_agree_with_the_driver(lab):
    """What the target says it has taken from the driver is what the driver has given it."""
    lab.require("reserved_bytes")
    for owner in dict.fromkeys([0, lab.devices[-1]]):
        stream = lab.stream(owner)
        lab.free(lab.allocate(MiB, stream))  # first use may set up more than it hands out
        lab.settle()
        unexplained = lab.used(owner) - lab.reserved(owner)
        expect_agreement = functools.partial(lab.expect_true_books, owner, unexplained)
        small_count = lab.above_noise(128)
        for _ in range(2):
            blocks = [lab.allocate(size, stream) for size in NEARLY_WHOLE_PAGES]
            blocks.append(lab.allocate_many(small_count, 512 * KiB, stream))
            lab.synchronize()
            expect_agreement("after allocating")
            lab.free_each(blocks[1:])
            lab.synchronize()
            # Four such blocks share a page of the driver's, and one that is kept holds all of it.
            stranded_bytes = small_count * 512 * KiB * 3 // 4
            expect_agreement("after freeing", missing_bytes=lab.slack_bytes + stranded_bytes)
        lab.settle()
        expect_agreement("after trimming")


@pytest.mark.fills
@pytest.mark.only(platform="linux")
def test_reserved_bytes_follow_heavy_traffic(lab, draws):
    """What a target gives back unasked, once gigabytes lie idle, comes off its books too."""
    lab.require("reserved_bytes")
    stream = lab.stream(0)
    lab.free(lab.allocate(MiB, stream))  # first use may set up more than it hands out
    lab.settle()
    unexplained = lab.used(0) - lab.reserved(0)
    share = lab.driver.memory_info(0).free_bytes * 7 // 8 // 32
    sizes = [round_up(draws.randint(share * 7 // 8, share) + 1, 2 * MiB) for _ in range(32)]
    blocks = [lab.allocate(size, stream, may_refuse=True) for size in sizes]
    lab.expect_true_books(0, unexplained, "after allocating")
    lab.free_each(blocks)
    lab.synchronize()
    lab.free(lab.allocate(2 * MiB, stream))  # a target may shed only when it is next called
    lab.expect_true_books(0, unexplained, "after freeing")
    lab.settle()
    lab.expect_true_books(0, unexplained, "after trimming")
