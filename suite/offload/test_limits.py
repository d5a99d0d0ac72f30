"""An offloader within its budget, on a full card, and short of pinned memory."""

import pytest

from vramlab.harness import Sweeps
from vramlab.sizes import MiB, round_up

pytestmark = pytest.mark.offloader


@pytest.mark.axes("async")
def test_the_budget_is_held(lab, new_model, draws):
    """Weights and transfer buffers together stay within the budget, so some weights are evicted."""
    lab.require_heeded("budget_bytes")
    stream, slack = lab.stream(0), lab.budget_slack_bytes(0)
    unit = lab.unit_bytes(round_up(slack * 5 // 2, 2 * MiB))  # so that half of one too many shows
    lab.trim()
    empty = before = lab.used(0)
    # From the smallest up, so that nothing which is left in a cache could serve the next.
    for room_for in (1, 2):
        budget = room_for * unit + draws.randrange(0, unit // 2, 2 * MiB)
        model = new_model([unit] * (room_for + 2), budget, unit_bytes=1)
        result = lab.run(model, stream, measure=True, may_refuse=True)
        lab.expect(lab.peak_used(result) - before <= budget + slack, "a tight budget is held")
        lab.expect(lab.wrong_weights(result) == 0, "every layer finds its own weight")
        lab.unload(model)
        lab.settle()
        before = lab.used(0)
    layers, budget = [1, 1, 1.5, 1, 1, 1, *[1] * draws.randrange(4)], 4
    model = new_model(layers, budget, unit_bytes=unit)
    for interrupt_at in (None, None, 2, 4, 3, None):
        if interrupt_at == 3:  # a target that takes more rather than wait would now be tempted
            lab.gate(stream)
        result = lab.run(model, stream, measure=True, interrupt_at=interrupt_at)
        peak, least = lab.peak_used(result), unit - lab.witness.noise_bytes
        lab.expect(peak - empty >= least, "the weights in use are on the device")
        lab.expect(peak - before <= budget * unit + slack, "the budget is held")
        # Right weights from less memory than they fill prove that something was evicted.
        lab.expect(lab.wrong_weights(result) == 0, "every layer finds its own weight")


@pytest.mark.only(devices=(2, 4, 8))
@pytest.mark.axes("current_device")
def test_other_devices_are_left_alone(lab, new_model):
    """A model on one device takes no memory on another."""
    stream = lab.stream(1)
    lab.stand_for(1)
    before = lab.used(0)
    lab.run(new_model(device=1, unit_bytes=lab.unit_bytes(lab.above_noise(6 * MiB))), stream)
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "device 0 is left alone")


@pytest.mark.fills
@pytest.mark.axes("async")
def test_a_model_recovers_from_an_oom(lab, new_model):
    """A weight that the card has no room for is a MemoryError, and a retry with room succeeds."""
    stream = lab.stream(0)
    model = new_model((0.03, 1, 0.03), budget=4, unit_bytes=lab.unit_bytes(72 * MiB))
    lab.trim()
    ballast = lab.leave_free(0, 64 * MiB)
    failed = lab.run(model, stream, may_refuse=True)
    lab.expect(lab.refused(failed) == 1, "a weight larger than the free memory is refused")
    lab.expect(lab.current_device() == 0, "a refusal keeps the current device")
    lab.release(ballast)
    lab.expect(lab.wrong_weights(lab.run(model, stream)) == 0, "the retry finds every weight")
    lab.unload(model)
    lab.synchronize()
    lab.expect(lab.pinned_weights(model) == 0, "the caller's weights are no longer pinned")


@pytest.mark.axes("async")
def test_nothing_is_pinned_when_pinning_is_off(lab, cell):
    """With pinning off no host memory is pinned, not even for a moment."""
    stream, unit = lab.stream(0), lab.unit_bytes()
    model = lab.model(
        [unit] * 5, device=0, budget_bytes=3 * unit, pinned=False, async_copies=cell.async_copies
    )
    if lab.conditions.exact:
        lab.trim()
        lab.reset_peaks()
        before = lab.ledger("pinned_bytes")
    lab.run(model, stream)
    lab.expect(lab.pinned_weights(model) == 0, "the caller's weights are not pinned")
    if lab.conditions.exact:
        lab.unload(model)
        lab.expect(lab.ledger("peak_pinned_bytes") <= before, "no pinned memory is taken")


@pytest.mark.fills
@pytest.mark.only(platform="wsl")
@pytest.mark.axes("async")
def test_a_failed_pin_falls_back_to_pageable_memory(lab, new_model):
    """With no pinned memory left, the model still runs, and no error is left pending."""
    stream = lab.stream(0)
    lab.require_heeded("pinned")
    lab.trim()
    lab.use_up_pinned()
    result = lab.run(new_model(), stream)
    lab.expect(lab.pending_error() == 0, "a failed pin leaves no error for the next call to find")
    lab.expect(lab.wrong_weights(result) == 0, "every layer finds its own weight")


@pytest.mark.exact
@pytest.mark.only(platform="linux")
@pytest.mark.axes("async")
@pytest.mark.parametrize("persistent", [False, True], ids=["once", "from-then-on"])
def test_a_fault_while_offloading_does_no_harm(lab, new_model, effort, persistent):
    """Whichever driver call fails in a load or a pass, the next pass is right, and none leaks."""
    stream = lab.stream(0)
    model = new_model((0.02, 1, 0.02, 1, 1, 1), budget=3)
    lab.run(model, stream)
    lab.unload(model)
    lab.settle()
    held = {entry: lab.ledger(entry) for entry in ("device_bytes", "pinned_bytes")}
    sweeps = Sweeps(persistent=persistent)
    for injection in sweeps.another(effort(128)):
        with injection.during(lab):
            result = lab.run_under_injection(model, stream)
        rule = f"weights are right after call {injection.nth} failed"
        for each in (result, lab.run(model, stream)):
            lab.expect(lab.wrong_weights(each) == 0, rule)
        lab.unload(model)
        lab.settle()
        lab.expect_no_more_than(held, f"nothing is lost when call {injection.nth} fails")
    sweeps.require_a_failed_call()
