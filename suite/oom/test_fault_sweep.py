"""A driver call that fails under an allocator, whichever call it is."""

import functools

import pytest

from vramlab.harness import Sweeps
from vramlab.sizes import KiB, MiB

pytestmark = [
    pytest.mark.allocator,
    pytest.mark.exact,
    pytest.mark.only(platform="linux"),
    pytest.mark.parametrize("persistent", [False, True], ids=["once", "from-then-on"]),
]

HOLDINGS = ("device_bytes", "handles", "mappings")


@pytest.fixture
def sweeps(persistent):
    return Sweeps(persistent=persistent)


@pytest.fixture
def on_fresh_targets(new_lab, sweeps):
    """Gives each failure a fresh target, and checks the same things after each."""

    def sweep(operation, *, is_first_use=False):
        for injection in sweeps.another(64):
            lab, nth = new_lab(), injection.nth
            lab.start()
            stream, held, books = lab.stream(0), {}, {}
            if not is_first_use:  # which may set up more than it hands out
                lab.write(lab.allocate(4 * KiB, stream))
                lab.settle()
                held = {entry: lab.ledger(entry) for entry in HOLDINGS}
            for name in ("counted", "reserved")[: 1 + bool(held)]:
                if lab.offers(f"{name}_bytes"):
                    books[name] = getattr(lab, name)(0)

            operation(lab, stream, injection)

            lab.expect(
                lab.current_device() == 0, f"the device is as it was after call {nth} failed"
            )
            lab.switch_thread(1)  # which a lock that the failure left held would stop
            again = lab.allocate(5 * MiB, stream)
            lab.switch_thread(0)
            lab.write(again)
            lab.synchronize(stream)
            lab.synchronize()
            lab.expect(lab.damage() == 0, f"blocks are intact after call {nth} failed")
            lab.free(again)
            lab.settle()
            gives_back = lab.offers("trim") and not lab.offers("keeps_memory")
            if gives_back:
                lab.expect_no_more_than(held, f"nothing is lost when call {nth} fails")
            for name, before in books.items():
                if name == "counted" or gives_back:
                    rule = f"the books balance after call {nth} failed"
                    lab.expect(getattr(lab, name)(0) == before, rule)
            lab.finish()

    return sweep


def test_a_fault_while_allocating_does_no_harm(on_fresh_targets, sweeps, worker):
    """Whichever driver call fails under an allocation, data, books and further use are intact."""

    def allocate(lab, stream, injection, size):
        with injection.during(lab):
            block = lab.allocate_under_injection(size, stream, may_refuse=True)
        lab.write(block)
        lab.synchronize(stream)
        rule = f"a block is whole although call {injection.nth} failed"
        lab.expect(lab.damage(block) == 0, rule)
        lab.free(block)
        return block

    def grow(lab, stream, injection):
        before = lab.ledger("device_bytes")
        size = (7 if worker.depth == "quick" else 25) * MiB
        if before.value > size and not lab.is_half_full():
            size += before.value  # or its slab would serve
        if allocate(lab, stream, injection, size).address is not None:
            return
        kept = lab.ledger("device_bytes")
        if kept.value - before.value > lab.slack_bytes:  # then that must serve a second try
            block = lab.allocate(size, stream, may_refuse=True)
            more = lab.ledger("device_bytes") - kept
            lab.expect(more <= size - 1, f"nothing is lost when call {injection.nth} fails")
            lab.free(block)

    def follow_a_busy_block(lab, stream, injection):
        block = lab.allocate(5 * MiB, lab.stream(0))
        lab.gate(block.stream)
        lab.write(block)
        lab.free(block)
        allocate(lab, stream, injection, 5 * MiB)

    on_fresh_targets(functools.partial(allocate, size=4 * KiB), is_first_use=True)
    on_fresh_targets(grow)
    on_fresh_targets(follow_a_busy_block)
    sweeps.require_a_failed_call()


def test_a_fault_while_freeing_does_no_harm(on_fresh_targets, sweeps):
    """If a free cannot mark the streams that use its block, the block is still not reused early."""

    def free_again(lab, block, asker):
        successors = [lab.allocate(block.size_bytes, on) for on in (block.stream, asker)]
        lab.expect(lab.overlaps() == 0, "a block whose free was refused is still live")
        lab.free(block)
        lab.write(last := lab.allocate(block.size_bytes, asker))
        lab.synchronize(asker)
        lab.synchronize()
        lab.expect(lab.damage(last) == 0, "work queued before a free does not reach the next owner")
        lab.free_each([*successors, last])

    def free(lab, stream, injection, busy_stream):
        lab.require("record_stream")
        block, streams = lab.allocate(5 * MiB, stream), [stream, lab.stream(0), lab.stream(0)]
        user = streams[busy_stream]
        lab.wait(user, stream)
        lab.gate(user)
        lab.write(block, user)
        for other in streams[1:]:
            lab.record_stream(block, other)
        with injection.during(lab):
            refused = lab.free_under_injection(block)
        if refused.value:
            free_again(lab, block, asker=lab.stream(0) if user is stream else stream)
        elif user is stream:
            lab.write(successor := lab.allocate(5 * MiB, lab.stream(0)))
            lab.free(successor)

    for busy_stream in (1, 2, 0):  # each recorded one, and the block's own
        on_fresh_targets(functools.partial(free, busy_stream=busy_stream))
    sweeps.require_a_failed_call()
