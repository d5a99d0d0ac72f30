"""The target's own figures, against the driver's."""

import pytest

from vramlab.harness import DRIVER_SLACK_BYTES
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator

SIZES = [1, 777, 100 * KiB, MiB + 1, 5 * MiB, 33 * MiB - 1]
# The driver rounds a large request up to 2 MiB without saying so, and no books can count that.
NEARLY_WHOLE_PAGES = [1, 777, 100 * KiB, 2 * MiB - 1, 6 * MiB, 34 * MiB - 1]


def test_the_books_balance_after_reuse(lab):
    """Whatever was rounded, split or reused, each free takes off what its allocation put on."""
    lab.require("counted_bytes")
    stream = lab.stream(0)
    before = lab.counted(0)
    for sizes in (SIZES, [size * 2 // 3 + 1 for size in reversed(SIZES)]):
        blocks = [lab.allocate(size, stream) for size in sizes]
        lab.expect(lab.counted(0) - before >= sum(sizes), "the books count every live byte")
        lab.free_each(blocks)
    lab.settle()
    lab.expect(lab.counted(0) == before, "the books return to where they started")


def test_reserved_bytes_agree_with_the_driver(lab):
    """What the target says it has taken from the driver is what the driver has given it."""
    lab.require("reserved_bytes", "trim")
    stream = lab.stream(0)
    lab.free(lab.allocate(MiB, stream))  # first use may set up more than it hands out
    lab.settle()
    unexplained = lab.used(0) - lab.reserved(0)

    def expect_agreement(when):
        gap = lab.growth(0, unexplained + lab.reserved(0))
        lab.expect(gap <= DRIVER_SLACK_BYTES, f"the books miss nothing {when}")
        lab.expect(gap >= -DRIVER_SLACK_BYTES, f"the books invent nothing {when}")

    blocks = [lab.allocate(size, stream) for size in NEARLY_WHOLE_PAGES]
    expect_agreement("after allocating")
    lab.free_each(blocks[1:])
    lab.settle()
    expect_agreement("after trimming")
