"""What the stream-ordered allocator promises about order."""

import pytest

from vramlab.gpu.abi import STREAM_NON_BLOCKING
from vramlab.sizes import MiB

pytestmark = pytest.mark.offering("bare-calls")


def test_a_pooled_block_waits_for_the_stream_that_freed_it(lab, memory):
    """A block freed on another stream does not go back to its first stream before that (D)."""
    size = 16 * MiB
    memory.require_pools()
    first, freeing = (lab.get("create_stream", STREAM_NON_BLOCKING) for _ in range(2))
    block = lab.get("allocate_async", size, first)
    lab.do("synchronize_stream", first)
    for _ in lab.rounds(32):  # so that on hardware the last is still queued
        lab.do("fill", block, 1, size, freeing)
    lab.do("free_async", block, freeing)
    successor = lab.get("allocate_async", size, first)
    lab.do("fill", successor, 2, size, first)
    lab.do("synchronize_stream", first)
    lab.do("synchronize_stream", freeing)
    wrong = memory.wrong_bytes(successor, size, 2)
    lab.expect(wrong == 0, "work queued before a free does not reach the next owner")
