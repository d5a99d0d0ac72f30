"""Many blocks, streams and threads at once."""

import functools
import itertools
import sys

import pytest

from vramlab.harness.churn import churn
from vramlab.harness.trends import expect_no_lasting_rise
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator

UNDER_PRESSURE = {"most_live": 48, "trim_share": 0, "may_refuse": True, "whole_pages": True}
SHARED_PAGES_BYTES = 16 * MiB  # that the driver's own small blocks may leave half empty


@pytest.fixture
def eager_thread_switches():
    """Python changes thread every 5 ms, so most calls of a Python target would never interleave."""
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval_s)


def three_streams(lab, device):
    return [lab.stream(device, default=default) for default in (False, False, True)]


def expect_intact(lab):
    lab.synchronize()
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.expect(lab.damage() == 0, "live blocks keep their contents")


@pytest.mark.axes("current_device")
def test_blocks_survive_churn_across_streams_and_devices(lab, draws, effort):
    """Random allocations, frees and trims on several streams never disturb a live block."""
    streams = [stream for device in lab.devices for stream in three_streams(lab, device)]
    churn(lab, draws, streams, effort(300))
    most_live = draws.between(8, 128)
    churn(lab, draws, streams[:3], effort(400), largest_bytes=32 * KiB, most_live=most_live)
    expect_intact(lab)


@pytest.mark.fills
@pytest.mark.crash_prone
@pytest.mark.only(platform="linux")
def test_blocks_survive_churn_on_a_full_card(lab, draws, effort):
    """However the target makes room, over and over, blocks stay intact and its books true."""
    streams = three_streams(lab, lab.devices[-1])
    lab.stand_for(device := streams[0].device)
    _, room = lab.leave_room(streams[0], 16 * MiB * draws.randrange(13, 25))
    unexplained = lab.used(device) - lab.reserved(device) if lab.offers("reserved_bytes") else None
    filling = lab.exhaust(room // 8, streams[0])  # an arena may be much larger than the room
    for _ in range(min(4, len(filling))):
        lab.free(lab.take(filling))
    for _ in range(4):
        live = churn(lab, draws, streams, effort(128), largest_bytes=room // 4, **UNDER_PRESSURE)
        expect_intact(lab)
        if unexplained is not None:
            missing = SHARED_PAGES_BYTES + lab.witness.noise_bytes
            lab.expect_true_books(device, unexplained, "under pressure", missing_bytes=missing)
        lab.free_each(live)


@pytest.mark.only(platform="linux")
def test_a_budget_holds_through_churn(lab, draws, effort):
    """Blocks that are busy, lent or in another stream's cache count against the budget too."""
    lab.require("set_budget")
    streams, budget = three_streams(lab, 0), 256 * MiB
    before = lab.used(0)
    lab.set_budget(0, budget)
    if lab.conditions.exact:
        lab.reset_peaks()
    allowed = budget + SHARED_PAGES_BYTES + lab.witness.noise_bytes
    for _ in range(3):
        live = churn(lab, draws, streams, effort(128), largest_bytes=budget // 2, **UNDER_PRESSURE)
        lab.expect(lab.growth(0, before) <= allowed, "the budget is held")
        if lab.conditions.exact:
            lab.expect(lab.ledger("peak_device_bytes") <= allowed, "the budget is held throughout")
        lab.free_each(live)


@pytest.mark.only(platform="linux")
def test_churn_leaves_nothing_behind(lab, draws, effort):
    """Whatever paths its blocks took, a target that is emptied holds no more than the last time."""
    if not lab.conditions.exact:
        lab.require("trim")
        lab.require_giving_back()
    streams = [stream for device in lab.devices[:2] for stream in three_streams(lab, device)]
    gives_back, seed = lab.offers("trim") and not lab.offers("keeps_memory"), draws.random()
    moves = lab.above_noise(effort(256))

    def stretch():
        lab.free_each(churn(lab, type(draws)(seed), streams, moves, trim_share=0.005))
        lab.settle()
        if not lab.conditions.exact:
            return [lab.used(device) for device in lab.devices[:2]]
        return [lab.ledger(e) for e in ("events", "streams", *["device_bytes"] * gives_back)]

    slack = 0 if lab.conditions.exact else lab.slack_bytes
    expect_no_lasting_rise(lab, stretch(), stretch, slack, "nothing piles up")


@pytest.mark.only(platform="linux")
@pytest.mark.races(briefly=True)
def test_a_long_run_changes_nothing(lab, draws, effort):
    """No counter wraps: blocks are as good after 2¹⁶ requests as they were at first."""
    stream, other = lab.stream(0), lab.stream(0)
    oldest = lab.allocate_and_inspect(512, stream)
    counted = lab.counted(0) if lab.offers("counted_bytes") else None
    for _ in lab.rounds(effort(draws.past(2**16)) // 251):
        blocks = lab.allocate_many(251, 512, stream)
        lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
        lab.expect(lab.misaligned() == 0, "every block is aligned")
        lab.free(blocks)
    blocks = lab.allocate_many(4, 512, stream)
    lab.gate(stream)
    lab.write(blocks)
    lab.free(blocks)
    lab.write(successors := lab.allocate_many(300, 512, other))
    lab.synchronize(other)
    lab.synchronize()
    lab.expect(lab.damage(successors) == 0, "a busy block is still kept from other streams")
    lab.expect(lab.damage(oldest) == 0, "the oldest block keeps its contents")
    lab.free(successors)
    if counted is not None:
        lab.settle()
        lab.expect(lab.counted(0) == counted, "the books have not drifted")


@pytest.mark.usefixtures("eager_thread_switches")
def test_blocks_survive_concurrent_threads(lab, draws, effort):
    """Threads that allocate, free and trim at once never get each other's memory."""
    shared = [lab.stream(0), lab.stream(0, default=True)]
    bodies = [
        functools.partial(
            churn,
            lab,
            type(draws)(draws.random()),
            [*shared, lab.stream(thread % len(lab.devices))],
            effort(100),
            largest_bytes=4 * MiB if thread % 2 else 32 * KiB,
            trim_share=0.5 if thread == 0 else 0.02,
        )
        for thread in range(4)
    ]
    lab.together(*bodies)
    expect_intact(lab)


@pytest.mark.crash_prone
@pytest.mark.usefixtures("eager_thread_switches")
@pytest.mark.races(briefly=True)
def test_a_trim_spares_what_is_freed_while_it_waits(lab):
    """A block that another thread frees during a trim is not covered by that trim's wait."""
    lab.require("trim")
    slow, busy, default = three_streams(lab, 0)

    def use_and_free(blocks, is_late):
        if is_late:
            lab.synchronize(busy)
        for block in blocks:
            lab.write(block)
            lab.free(block)

    for size, may_wait in itertools.product((4 * KiB, 2 * MiB), (False, True)):
        blocks = [lab.allocate(size, busy) for _ in range(96)]
        lab.gate(slow)
        # On busy cores the frees can be over before the trim begins. Exact gates end in turn, so
        # the frees can wait for one while the trim waits for two.
        if is_late := may_wait and lab.conditions.exact:
            lab.gate(busy)
            lab.gate(slow)
        # Every other block stays, or whole slabs would go back by a call that waits again.
        lab.together(lab.trim, functools.partial(use_and_free, blocks[::2], is_late))
        successors = [lab.allocate_many(48, size, stream) for stream in (default, slow)]
        for batch in successors:
            lab.write(batch)
        lab.synchronize(default)
        lab.synchronize(slow)
        expect_intact(lab)
        lab.free_each([*successors, *blocks[1::2]])


@pytest.mark.usefixtures("eager_thread_switches")
def test_threads_contending_for_one_cache_get_distinct_blocks(lab, effort):
    """Threads that want the same size on the same stream are never given the same block."""
    stream = lab.stream(0)
    counted = lab.counted(0) if lab.offers("counted_bytes") else None

    def contend():
        for _ in lab.rounds(effort(100)):
            blocks = lab.allocate_many(8, 512, stream)
            lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
            lab.free(blocks)

    lab.together(*[contend] * 4)
    if counted is not None:
        lab.settle()
        lab.expect(lab.counted(0) == counted, "no update of the books is lost")
