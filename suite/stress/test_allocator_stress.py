"""Many blocks, streams and threads at once. Contents are checked before every free."""

import functools
import random
import sys

import pytest

from vramlab.sizes import MiB

pytestmark = pytest.mark.allocator


@pytest.fixture
def steps(effort):
    return 100 * effort


@pytest.fixture
def eager_thread_switches():
    """Python changes thread every 5 ms, so most calls of a Python target would never interleave."""
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval_s)


def churn(lab, rng, streams, steps, largest=16 * MiB):
    live = []
    for _ in range(steps):
        if len(live) < rng.randrange(24):
            size = int(largest ** rng.random())  # as many of each order of magnitude
            live.append(lab.allocate_and_inspect(size, rng.choice(streams)))
        elif live:
            block = live.pop(rng.randrange(len(live)))
            lab.expect(lab.damage(block) == 0, "a live block keeps its contents")
            lab.write(block)  # still queued at the free
            lab.free_and_inspect(block)
        if rng.random() < 0.02:
            lab.trim()


@pytest.mark.axes("current_device")
def test_blocks_survive_churn_across_streams_and_devices(lab, worker, steps):
    """Random allocations, frees and trims on several streams never disturb a live block."""
    streams = [lab.stream(d, default=default) for d in lab.devices for default in (0, 0, 1)]
    churn(lab, random.Random(worker.seed), streams, 2 * steps)
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")


@pytest.mark.only(platform="linux")
def test_a_long_run_changes_nothing(lab, effort):
    """No counter wraps: blocks are as good after thousands of requests as they were at first."""
    stream = lab.stream(0)
    oldest = lab.allocate_and_inspect(512, stream)
    for _ in lab.rounds(70 if effort == 1 else 1100):  # past 2**12 requests, or past 2**16
        blocks = lab.allocate_many(61, 512, stream)
        lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
        lab.expect(lab.misaligned() == 0, "every block is aligned")
        lab.free(blocks)
    lab.allocate_and_inspect(512, stream)
    lab.expect(lab.damage(oldest) == 0, "the oldest block keeps its contents")


@pytest.mark.usefixtures("eager_thread_switches")
def test_blocks_survive_concurrent_threads(lab, worker, steps):
    """Threads that allocate, free and trim at once never get each other's memory."""
    shared = lab.stream(0)
    bodies = [
        functools.partial(
            churn,
            lab,
            random.Random(f"{worker.seed}/{thread}"),
            [shared, lab.stream(thread % len(lab.devices))],
            steps // 2,
            largest=4 * MiB,
        )
        for thread in range(4)
    ]
    lab.together(*bodies)
    lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
    lab.expect(lab.damage() == 0, "live blocks keep their contents")


@pytest.mark.usefixtures("eager_thread_switches")
def test_threads_contending_for_one_cache_get_distinct_blocks(lab, steps):
    """Threads that want the same size on the same stream are never given the same block."""
    stream = lab.stream(0)
    counted = lab.counted(0) if lab.offers("counted_bytes") else None

    def contend():
        for _ in lab.rounds(steps // 2):
            blocks = lab.allocate_many(8, 512, stream)
            lab.expect(lab.overlaps() == 0, "live blocks do not overlap")
            lab.free(blocks)

    lab.together(*[contend] * 4)
    if counted is not None:
        lab.settle()
        lab.expect(lab.counted(0) == counted, "no update of the books is lost")
