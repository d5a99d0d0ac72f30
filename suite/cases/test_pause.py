"""Case 4: a pause unmaps memory that queued work still uses (sgl-project/sglang#37932).

torch_memory_saver's first example pauses straight after it has queued a fill, with no wait.

The report is from an H200 and 0.0.9.post1.
"""

import pytest

from vramlab.sizes import MiB

pytestmark = pytest.mark.offering("pausing")
SIZE_BYTES = 64 * MiB


@pytest.mark.axes("current_device")
def test_an_idle_block_can_be_paused_and_resumed(lab):
    """A pause returns a live block's memory, and after resuming its address works again."""
    stream = lab.stream(0)
    before = lab.used(0)
    block = lab.allocate(SIZE_BYTES, stream)
    lab.write(block)
    lab.synchronize()
    lab.stand_for(0)
    lab.pause()
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "a pause returns the memory")
    lab.resume()
    lab.write(block)
    lab.expect(lab.owner(block) == 0, "a resumed block is on its own device")
    lab.expect(lab.damage(block) == 0, "a resumed block holds what is written to it")


@pytest.mark.crash_prone
@pytest.mark.races
def test_pausing_waits_for_queued_work(lab):
    """Memory is not unmapped while queued work still uses it."""
    busy, other = lab.stream(0, default=True), lab.stream(0)
    block = lab.allocate(SIZE_BYTES, busy)
    lab.gate(busy)
    lab.write(block)
    lab.pause()
    lab.resume()  # at once, so that a late write lands where it can be seen, and does not fault
    lab.write(block, other)
    lab.synchronize(other)
    lab.synchronize()
    lab.expect(lab.damage(block) == 0, "work queued before a pause has ended by then")
