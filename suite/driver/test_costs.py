"""What memory costs. No source gives these figures, so each is recorded beside the assumed one."""

import pytest

from vramlab.gpu.abi import (
    GRANULARITY_MINIMUM,
    POOL_RELEASE_THRESHOLD,
    POOL_RESERVED_CURRENT,
    STREAM_NON_BLOCKING,
)
from vramlab.harness.gauge import Gauge
from vramlab.harness.raw import OUT_SIZE
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.offering("bare-calls")


def measured(lab):
    gauge = Gauge(lab.driver, 0)
    gauge.calibrate(exclusive=lab.conditions.exclusive, has_ledger=False)
    return gauge


@pytest.mark.parametrize(
    ("size", "count", "assumed"),
    [(256 * KiB, 64, 16 * MiB), (MiB + 1, 16, 32 * MiB), (3 * MiB, 8, 32 * MiB)],
    ids=["shared-granule", "just-over-1MiB", "3MiB"],
)
def test_blocks_cost_at_least_their_size(lab, observe, size, count, assumed):
    """Blocks show in the driver's figure of free memory, and leave it when they are freed."""
    if measured(lab).chunk_bytes:
        assumed = None  # how a driver packs its chunks is its own affair
    before = lab.used(0)
    blocks = [lab.get("allocate", size) for _ in range(count)]
    cost = lab.used(0) - before
    lab.expect(cost >= count * size - lab.slack_bytes, "the driver counts every block")
    observe(f"the cost of {count} blocks of {size} bytes", cost, assumed)
    for block in blocks:
        lab.do("free", block)
    observe("what the driver keeps after they are freed", lab.growth(0, before), 0)


def test_destroyed_streams_cost_nothing(lab, case_details):
    """What a stream takes of the card comes back when it is destroyed (S: clr's virtual GPUs)."""
    gauge = measured(lab)  # which also lets the driver make the queues that it keeps
    case_details["observations"] = {
        "the chunk by which small blocks are counted": gauge.chunk_bytes,
        "the cost of a stream": gauge.stream_bytes,
    }
    before = lab.used(0)
    for _ in lab.rounds(lab.above_noise(32)):
        lab.do("destroy_stream", lab.get("create_stream", STREAM_NON_BLOCKING))
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "a destroyed stream leaves nothing")


def test_a_pool_returns_what_is_idle(lab, memory, observe):
    """A pool covers its blocks, and holds nothing after a trim once they are freed (D; S)."""
    memory.require_pools()
    pool = lab.get("default_pool", 0)

    def reserved():
        return lab.output(lab.do("pool_get", pool, POOL_RESERVED_CURRENT, OUT_SIZE))

    lab.do("pool_trim", pool, 0)
    block = lab.get("allocate_async", MiB, None)
    growth = reserved()
    lab.expect(growth >= MiB, "the pool covers its block")
    observe("a pool's first growth", growth, 32 * MiB)
    lab.do("free_async", block, None)
    lab.do("synchronize")
    lab.do("pool_trim", pool, 0)
    lab.expect(reserved() == 0, "a trim returns everything that is idle")


def test_a_new_pool_heeds_its_release_threshold(lab, memory):
    """A pool keeps idle memory up to a threshold set before its use (D; R: rocm-systems#11690)."""
    size = 128 * MiB  # HIP 7 grows a pool by 32 MiB, and may keep that much anyway
    memory.require_pools()
    lab.require_free(0, 2 * size)
    pool = lab.get("create_pool", lab.struct("pool_properties", 0))
    lab.do("pool_set", pool, POOL_RELEASE_THRESHOLD, lab.struct("threshold", 0))
    lab.do("free_async", lab.get("allocate_from_pool", size, pool, None), None)
    lab.do("synchronize")
    kept = lab.output(lab.do("pool_get", pool, POOL_RESERVED_CURRENT, OUT_SIZE))
    lab.expect(kept >= size, "a pool keeps what is freed, up to its release threshold")


def test_the_granularity_can_be_mapped(lab, memory, observe):
    """The smallest size that the driver names for a mapping is one that it takes."""
    memory.page_bytes()
    properties = lab.struct("allocation", 0)
    size = lab.get("granularity", properties, GRANULARITY_MINIMUM, out=OUT_SIZE)
    observe("the granularity of mappings", size)
    address = memory.reserve(size)
    memory.drop(address, size, memory.map_fresh(address, size))
