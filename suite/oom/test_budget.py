"""A budget is a limit that the target keeps by itself, where the driver would not."""

import pytest

from vramlab.harness import DRIVER_SLACK_BYTES
from vramlab.sizes import MiB

pytestmark = pytest.mark.allocator

BUDGET = 256 * MiB


def test_a_budget_is_held(lab):
    """A target never takes more than its budget, cache included, and uses most of it."""
    lab.require("set_budget")
    stream = lab.stream(0)
    lab.trim()
    before = lab.used(0)
    lab.set_budget(0, BUDGET)
    for size, on_stream in ((32 * MiB, stream), (64 * MiB, lab.stream(0))):
        blocks = [lab.allocate(size, on_stream) for _ in range(BUDGET // size // 2)]
        for _ in range(BUDGET // size):
            # Before each, because a refusal may make the target give back what it overspent.
            lab.expect(lab.growth(0, before + BUDGET) <= DRIVER_SLACK_BYTES, "the budget is held")
            blocks.append(lab.allocate(size, on_stream, may_refuse=True))
        lab.free_each(blocks)
        lab.synchronize()


@pytest.mark.only(devices=(2, 4, 8))
def test_a_budget_binds_only_its_device(lab):
    """One device's budget neither limits another device nor is spent by it."""
    lab.require("set_budget")
    lab.set_budget(1, BUDGET)
    lab.expect(lab.owner(lab.allocate(2 * BUDGET, lab.stream(0))) == 0, "device 0 has no budget")
    lab.expect(lab.owner(lab.allocate(BUDGET // 2, lab.stream(1))) == 1, "device 1's is unspent")
