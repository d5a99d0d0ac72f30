"""Many blocks, streams and threads at once. Contents are checked before every free."""

import functools
import sys

import pytest

from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.allocator


@pytest.fixture
def eager_thread_switches():
    """Python changes thread every 5 ms, so most calls of a Python target would never interleave."""
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval_s)


def churn(lab, draws, streams, steps, *, largest=16 * MiB, most_live=24):
    live = []
    for _ in range(steps):
        if len(live) < draws.randrange(most_live):
            live.append(lab.allocate_and_inspect(draws.between(1, largest), draws.choice(streams)))
        elif live:
            block = live.pop(draws.randrange(len(live)))
            lab.expect(lab.damage(block) == 0, "a live block keeps its contents")
            user = draws.choice(streams)
            if user.device == block.stream.device and lab.offers("record_stream"):
                lab.record_stream(block, user)
            else:
                user = block.stream
            lab.write(block, user)  # still queued at the free
            lab.free_and_inspect(block)
        if draws.random() < 0.02:
            lab.trim()


@pytest.mark.axes("current_device")
def test_blocks_survive_churn_across_streams_and_devices(lab, draws, effort):
    """Random allocations, frees and trims on several streams never disturb a live block."""
    streams = [lab.stream(d, default=default) for d in lab.devices for default in (0, 0, 1)]
    churn(lab, draws, streams, effort(300))
    churn(lab, draws, streams[:3], effort(300), largest=32 * KiB, most_live=draws.between(8, 128))
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")


@pytest.mark.only(platform="linux")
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
    shared = lab.stream(0)
    bodies = [
        functools.partial(
            churn,
            lab,
            type(draws)(draws.random()),
            [shared, lab.stream(thread % len(lab.devices))],
            effort(100),
            largest=4 * MiB,
        )
        for thread in range(4)
    ]
    lab.together(*bodies)
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.expect(lab.damage() == 0, "live blocks keep their contents")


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
