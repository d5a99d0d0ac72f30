"""A driver call that fails under an allocator, whichever call it is."""

import pytest

from vramlab.harness import DRIVER_SLACK_BYTES, sweep
from vramlab.sizes import KiB, MiB

pytestmark = [
    pytest.mark.allocator,
    pytest.mark.exact,
    pytest.mark.only(platform="linux"),
    pytest.mark.parametrize("persistent", [False, True], ids=["once", "from-then-on"]),
]

HOLDINGS = ("device_bytes", "handles", "mappings")


def on_fresh_targets(new_lab, persistent, operation):
    """Give each failure a fresh target, and check the same things after each."""
    for injection in sweep(persistent=persistent):
        lab, nth = new_lab(), injection.nth
        lab.start()
        stream = lab.stream(0)
        lab.write(lab.allocate(4 * KiB, stream))
        lab.settle()
        held = {entry: lab.ledger(entry) for entry in HOLDINGS}
        counted = lab.counted(0) if lab.offers("counted_bytes") else None

        operation(lab, stream, injection)

        again = lab.allocate(5 * MiB, stream)
        lab.write(again)
        lab.synchronize(stream)
        lab.synchronize()
        lab.expect(lab.damage() == 0, f"blocks are intact after call {nth} failed")
        lab.free(again)
        lab.settle()
        if counted is not None:
            lab.expect(lab.counted(0) == counted, f"the books balance after call {nth} failed")
        if lab.offers("trim"):
            lab.expect_no_more_than(held, f"nothing is lost when call {nth} fails")
        lab.finish()


def test_a_fault_while_allocating_does_no_harm(new_lab, worker, persistent):
    """Whichever driver call fails under an allocation, data, books and further use are intact."""

    def allocate(lab, stream, injection):
        nth = injection.nth
        size = 7 * MiB if worker.depth == "quick" else 25 * MiB
        if not lab.offers("trim"):  # it must not find the size in its cache from the last round
            size += (2 * nth + 16 * persistent) * MiB
        before = lab.ledger("device_bytes")
        with injection.during(lab):
            block = lab.allocate_under_injection(size, stream)
        if block.address is None and not lab.offers("trim"):  # the others are judged after a trim
            kept = lab.ledger("device_bytes") - before
            lab.expect(kept <= DRIVER_SLACK_BYTES, f"nothing is lost when call {nth} fails")
        lab.write(block)
        lab.expect(lab.damage(block) == 0, f"a block is whole although call {nth} failed")
        lab.free(block)

    on_fresh_targets(new_lab, persistent, allocate)


def test_a_fault_while_freeing_does_no_harm(new_lab, persistent):
    """If a free cannot mark the streams that use its block, the block is still not reused early."""

    def free(lab, stream, injection):
        lab.require("record_stream")
        block, other = lab.allocate(5 * MiB, stream), lab.stream(0)
        lab.wait(other, stream)
        lab.gate(other)
        lab.write(block, other)
        lab.record_stream(block, other)
        with injection.during(lab):
            lab.free(block)

    on_fresh_targets(new_lab, persistent, free)
