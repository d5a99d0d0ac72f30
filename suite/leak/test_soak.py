"""The same cycle for as long as the matrix says, judged by the trend of its memory.

A cache grows and then stops, and a driver takes a granule now and then; a leak goes on. So the
first quarter of the run is ignored, and memory must not rise in every later quarter.
"""

import itertools
import time

import pytest

from vramlab.harness.trends import expect_only_delay
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.depth("soak")

READINGS = 40
QUARTERS = (9, 19, 29, 39)


def soak(lab, cycle, cycles_at_least, duration_s, series, allocates_on=None):
    """The cycles between two readings are counted, not timed, so that the record replays."""
    allowed_per_quarter = {"device": lab.slack_bytes, "pinned": 0, "host": 4 * MiB}
    started_s = time.monotonic()
    trial_cycles = max(1, lab.above_noise(cycles_at_least) // READINGS)
    for _ in lab.rounds(trial_cycles):
        cycle()
    cycles = max(
        trial_cycles, trial_cycles * duration_s / (time.monotonic() - started_s) / READINGS
    )

    readings = {name: [] for name in allowed_per_quarter}
    for _ in range(READINGS):
        for _ in lab.rounds(int(cycles)):
            cycle()
        readings["device"].append(lab.used(0))
        readings["host"].append(lab.host_bytes())
        if lab.conditions.exact:
            readings["pinned"].append(lab.ledger("pinned_bytes"))
        series.setdefault("time_s", []).append(round(time.monotonic() - started_s, 2))
    for name, taken in readings.items():
        if taken:
            series[f"{name}_bytes"] = [reading.value for reading in taken]

    def another_quarter():
        for _ in lab.rounds(int(cycles) * READINGS // len(QUARTERS)):
            cycle()

    for name, taken in readings.items():
        if taken:
            rises = [taken[end] - taken[start] for start, end in itertools.pairwise(QUARTERS)]
            least = min(rises, key=lambda rise: rise.value)
            allowed, rule = allowed_per_quarter[name], f"{name} memory stops growing"
            if name == "device" and allocates_on and least.value > allowed:
                expect_only_delay(lab, allocates_on, taken[QUARTERS[-2]], another_quarter, rule)
            else:
                lab.expect(least <= allowed, rule)


@pytest.mark.allocator
@pytest.mark.axes("current_device")
def test_an_allocator_shows_no_trend(lab, worker, case_details):
    """No device, pinned or host memory is lost, not even one block in a thousand cycles."""
    # Each is large enough to show through the driver's slack, whichever of them a target loses.
    sizes = [6 * MiB + KiB, 21 * MiB, 9 * MiB]
    own, other = lab.stream(0), lab.stream(0)
    lab.stand_for(0)

    def cycle():
        for block in [lab.allocate(size, own) for size in [*sizes, *[700] * 4]]:
            if lab.offers("record_stream"):
                lab.record_stream(block, other)
            lab.free(block)
        lab.synchronize()

    soak(lab, cycle, 12_000, worker.duration_s, case_details.setdefault("series", {}), own)


@pytest.mark.offloader
@pytest.mark.axes("pinned")
def test_an_offloader_shows_no_trend(lab, new_model, worker, case_details):
    """No device, pinned or host memory is lost over many cycles of loading and unloading."""
    stream, model = lab.stream(0), new_model((1,) * 4, unit_bytes=lab.unit_bytes(2 * MiB))

    def cycle():
        lab.run(model, stream)
        lab.unload(model)
        lab.synchronize()

    soak(lab, cycle, 200, worker.duration_s, case_details.setdefault("series", {}))
