"""Loading, running and unloading, over and over."""

from functools import partial

import pytest

from vramlab.harness import DRIVER_OBJECTS
from vramlab.sizes import KiB, MiB

pytestmark = pytest.mark.offloader

LAYERS = 4


@pytest.fixture
def new_model(lab, new_model):
    """With layers so large that losing one in each cycle shows through the slack."""
    return lambda: new_model((1,) * LAYERS, unit_bytes=lab.unit_bytes(2 * MiB))


def cycle(lab, stream, times, next_model, passes=1):
    for _ in lab.rounds(times):
        for use in lab.ways_to_use_a_model(stream):
            model = next_model()
            for _ in range(passes):
                use(model)
            lab.unload(model)
    lab.settle()


@pytest.mark.axes("current_device", "async")
def test_unloading_returns_device_memory(lab, new_model):
    """Cycles of loading and unloading leave the device as the first one left it."""
    stream, model = lab.stream(0), new_model()
    lab.stand_for(0)
    cycle(lab, stream, 1, lambda: model)
    before = lab.used(0)
    cycle(lab, stream, lab.above_noise(3), lambda: model)
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "device memory does not grow")


@pytest.mark.only(platform="linux")
@pytest.mark.axes("current_device", "async")
def test_trimming_returns_what_unloaded_models_held(lab, cell):
    """With no model loaded, a trim gives the driver back the device memory that models took."""
    lab.require("trim")
    stream, slack = lab.stream(0), lab.budget_slack_bytes(0)
    lab.stand_for(0)

    def use_once(size, budget):
        options = {"budget_bytes": budget, "pinned": True, "async_copies": cell.async_copies}
        model = lab.model([size] * LAYERS, device=0, **options)
        lab.run(model, stream)
        lab.unload(model)
        lab.settle()

    unit = lab.unit_bytes(2 * slack)
    use_once(KiB, 3 * unit)  # first use may set up more than a model takes
    before = lab.used(0)
    use_once(unit, 3 * unit)
    lab.expect(lab.growth(0, before) <= slack, "idle memory is returned")


@pytest.mark.exact
@pytest.mark.axes("pinned", "async")
def test_unloading_returns_pinned_memory_and_driver_objects(lab, new_model):
    """Cycles of loading and unloading leave no more pinned memory, events or handles behind."""
    stream, model = lab.stream(0), new_model()
    cycle(lab, stream, 2, lambda: model, passes=2)
    before = {entry: lab.ledger(entry) for entry in DRIVER_OBJECTS}
    cycle(lab, stream, 2, lambda: model, passes=2)
    lab.expect_no_more_than(before, "driver objects do not pile up")


@pytest.mark.only(platform="linux")
@pytest.mark.axes("pinned")
def test_unloading_returns_host_memory(lab, new_model):
    """An unloaded model's weights are not kept alive in host memory."""
    stream, cycles = lab.stream(0), 4
    cycle(lab, stream, 1, new_model)
    lab.collect_garbage()
    before = lab.host_bytes()
    cycle(lab, stream, cycles, new_model)
    lab.collect_garbage()
    # The C library keeps some freed memory, so only growth in step with the cycles counts.
    a_third_of_the_models = cycles * LAYERS * lab.unit_bytes(2 * MiB)
    lab.expect(lab.host_bytes() - before <= a_third_of_the_models, "host memory does not grow")


@pytest.mark.only(platform="linux")
def test_a_loaded_model_does_not_grow(lab, new_model):
    """Pass after pass takes no more of anything, not even what unloading would give back."""
    stream, model = lab.stream(0), new_model()
    gauges = [
        (lambda: lab.used(0), lab.slack_bytes, "device memory does not grow"),
        (lab.host_bytes, 4 * MiB, "host memory does not grow"),
    ]
    if lab.conditions.exact:
        gauges += [
            (partial(lab.ledger, e), 0, "driver objects do not pile up") for e in DRIVER_OBJECTS
        ]

    def readings_after_a_stretch():
        for _ in lab.rounds(lab.above_noise(8)):
            lab.run(model, stream)
            lab.run(model, stream, interrupt_at=1)
            lab.synchronize()
        return [read() for read, _, _ in gauges]

    stretches = [readings_after_a_stretch() for _ in range(3)]
    for (_, slack, rule), first, second, third in zip(gauges, *stretches, strict=True):
        # A cache may grow in one stretch; a leak does in both.
        lab.expect(min(second - first, third - second, key=lambda rise: rise.value) <= slack, rule)
