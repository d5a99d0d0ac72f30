"""Case 1: a free is booked on the wrong GPU (Comfy-Org/comfy-aimdo#99).

Reported on Windows with two Radeon RX 9070 XT. The report's three rows are three cells:

    2 devices, the other one current at the free    the books drift
    2 devices, the owner current                    control
    1 device                                        control
"""

import pytest

from vramlab.sizes import MiB


@pytest.mark.allocator
@pytest.mark.axes("current_device")
def test_three_blocks_freed_leave_the_books_clear(lab):
    """Three 64 MiB blocks of device 0, once freed, are off device 0's books."""
    lab.require("counted_bytes")
    stream = lab.stream(0, default=True)
    before = lab.counted(0)
    blocks = [lab.allocate(64 * MiB, stream) for _ in range(3)]
    lab.expect(lab.counted(0) - before >= 192 * MiB, "the books count the three blocks")

    lab.stand_for(0)
    lab.free_each(blocks)
    lab.trim()  # under PyTorch, this is when the driver sees the frees

    lab.expect(lab.counted(0) - before == 0, "the frees are booked on the owner")
