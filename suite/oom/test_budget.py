"""A budget or a capacity is a limit that the target keeps by itself, where the driver would not."""

import pytest

from vramlab.sizes import MiB

pytestmark = pytest.mark.allocator

BUDGET = 256 * MiB


def test_a_budget_is_held(lab, draws):
    """A target never takes more than its budget, cache included, and uses most of it."""
    lab.require("set_budget")
    stream, budget = lab.stream(0), BUDGET + 2 * MiB * draws.randrange(16)
    lab.trim()
    before = lab.used(0)
    lab.set_budget(0, budget)
    slack = lab.budget_slack_bytes(0)

    def ask_for_more(size, on_stream):
        # Before each, because a refusal may make the target give back what it overspent.
        lab.expect(lab.growth(0, before + budget) <= slack, "the budget is held")
        return lab.allocate(size, on_stream, may_refuse=True)

    for size, on_stream, trims in (
        (32 * MiB, stream, False),
        (64 * MiB, lab.stream(0), True),
        (32 * MiB, stream, True),  # neither a trim nor a refusal may have eaten into the budget
    ):
        blocks = [lab.allocate(size, on_stream) for _ in range(budget // size // 2)]
        blocks += [ask_for_more(size, on_stream) for _ in range(budget // size)]
        lab.free_each(blocks)
        lab.synchronize()
        if trims:
            lab.trim()
    if lab.offers("record_stream"):  # blocks that wait for a stream count too
        lent, other = lab.allocate_many(4, 32 * MiB, stream), lab.stream(0)
        lab.gate(other)
        lab.write(lent, other)
        lab.record_stream(lent, other)
        lab.free(lent)
        lab.free_each([lab.allocate(32 * MiB, stream, may_refuse=True) for _ in range(7)])
    lab.free(ask_for_more(2 * budget, stream))
    lab.allocate(budget // 4, stream)
    for _ in lab.rounds(budget // MiB):  # small blocks count too
        ask_for_more(MiB, stream)


def test_a_budget_can_be_changed(lab):
    """A raised budget can be used, and under one that is already spent nothing more is taken."""
    lab.require("set_budget")
    stream = lab.stream(0)
    lab.set_budget(0, BUDGET)
    lab.allocate(BUDGET // 4, stream)
    lab.free(lab.allocate(BUDGET, stream, may_refuse=True))
    lab.set_budget(0, 4 * BUDGET)
    lab.write(lab.allocate(BUDGET, stream))
    for budget in (BUDGET // 2, 2 * MiB):
        lab.set_budget(0, budget)
        before = lab.used(0)
        lab.allocate(BUDGET // 4, stream, may_refuse=True)
        lab.expect(lab.growth(0, before) <= lab.slack_bytes, "a lowered budget is held")
    lab.expect(lab.damage() == 0, "live blocks keep their contents")


@pytest.mark.only(devices=(2, 4, 8))
def test_a_budget_binds_only_its_device(lab):
    """One device's budget neither limits another device nor is spent by it."""
    lab.require("set_budget")
    lab.set_budget(1, BUDGET)
    lab.expect(lab.owner(lab.allocate(2 * BUDGET, lab.stream(0))) == 0, "device 0 has no budget")
    lab.expect(lab.owner(lab.allocate(BUDGET // 2, lab.stream(1))) == 1, "device 1's is unspent")
    before = lab.used(1)
    lab.allocate(2 * BUDGET, lab.stream(1), may_refuse=True)
    lab.expect(lab.growth(1, before) <= BUDGET, "device 1's is held")


@pytest.mark.fills
@pytest.mark.only(platform="linux")
def test_a_declared_capacity_is_true(lab):
    """A target that declares a capacity serves at least half of it, and never more than all."""
    lab.require("capacity_bytes")
    stream = lab.stream(0)
    capacity = lab.capacity_bytes(stream)
    lab.allocate(256, stream)
    free_bytes = lab.driver.memory_info(0).free_bytes
    granted = lab.granted(lab.exhaust(capacity // 32, stream))
    lab.expect(granted >= min(capacity, free_bytes) // 2, "half of the capacity is served")
    lab.expect(granted <= capacity, "the capacity is not exceeded")
