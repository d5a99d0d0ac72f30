"""Each layer finds its own weight on the device, however the offloader got it there."""

import pytest

from vramlab.sizes import GiB, MiB

pytestmark = pytest.mark.offloader
every_mode = pytest.mark.axes("current_device", "pinned", "async")
in_full = pytest.mark.depth("full")

UNEVEN = (1, 0.001, 1.4999, 0.3, 0.0001, 1, 0.7, 1.1)


def expect_right_weights(lab, *passes):
    for result in passes:
        lab.expect(lab.wrong_weights(result) == 0, "every layer finds its own weight")


@every_mode
@pytest.mark.parametrize("default", [False, True], ids=["side-stream", "default-stream"])
def test_every_layer_finds_its_weight(lab, new_model, draws, default):
    """Pass after pass, each layer reads the bytes that it would read from a resident model."""
    owner = lab.devices[-1]
    stream = lab.stream(owner, default=default)
    lab.stand_for(owner)
    drawn = [draws.between(1, 1400) / 1000 for _ in range(3)]
    model = new_model([*UNEVEN, *drawn], budget=5, device=owner)
    expect_right_weights(lab, *[lab.run(model, stream) for _ in range(3)])


@pytest.mark.only(platform="linux")
@pytest.mark.races(briefly=True)
def test_any_number_of_layers_will_do(lab, new_model, draws, effort):
    """A model may have one layer or thousands, fit its budget, or not divide among the buffers."""
    stream = lab.stream(0)
    shapes = [((1,) * count, 3) for count in (1, 2, 3, 4, 7)]
    shapes += [((1,) * 5, 4), ((1,) * draws.randrange(8, 13), draws.randrange(3, 8))]
    shapes += [((0.015,) * draws.past(256), 3)]
    for layers, budget in shapes:
        model = new_model(layers, budget)
        first = lab.run(model, stream)
        lab.gate(stream)  # where a pass ends, the next may begin in the same buffer
        passes = [first, lab.run(model, stream), lab.run(model, stream)]
        lab.synchronize()
        expect_right_weights(lab, *passes)
        lab.unload(model)
    model = new_model((500,) * effort(draws.past(4096)), lab.unit_bytes(6 * MiB) * 3, unit_bytes=1)
    expect_right_weights(lab, lab.run(model, stream))


@pytest.mark.only(platform="linux")
@pytest.mark.parametrize(
    ("least_bytes", "pinned"),
    [
        pytest.param(256 * MiB, True, id="256MiB"),
        pytest.param(256 * MiB, False, id="256MiB-pageable", marks=in_full),
        pytest.param(2 * GiB, True, id="2GiB", marks=in_full),
        pytest.param(4 * GiB, True, id="4GiB", marks=in_full),
    ],
)
def test_a_large_weight_arrives_whole(lab, draws, least_bytes, pinned):
    """A weight that is copied in pieces, or whose size outgrows 32 bits, is right to its end."""
    size, stream = least_bytes + draws.between(17 * MiB, 64 * MiB), lab.stream(0)
    lab.require_host_room(size)
    lab.require_free(0, 3 * size)
    options = {"budget_bytes": 3 * size, "pinned": pinned, "async_copies": pinned}
    model = lab.model([MiB, size, MiB], device=0, **options)
    expect_right_weights(lab, lab.run(model, stream))


@every_mode
@pytest.mark.races
def test_a_weight_outlasts_slow_compute(lab, new_model):
    """A weight is not overwritten or freed while the compute stream has yet to read it."""
    # The first pass may take a path of its own.
    for stream, warm_ups in ((lab.stream(0), 1), (lab.stream(lab.devices[-1], default=True), 0)):
        lab.stand_for(stream.device)
        model = new_model(device=stream.device)
        earlier = [lab.run(model, stream) for _ in range(warm_ups)]
        lab.gate(stream)
        delayed = lab.run(model, stream)
        lab.synchronize()
        expect_right_weights(lab, *earlier, delayed)


@pytest.mark.axes("async")
@pytest.mark.races
def test_a_pass_may_use_another_stream(lab, new_model):
    """The stream that counts is the one of the pass in hand, not the one of the first pass."""
    first, second = lab.stream(0), lab.stream(0)
    model = new_model()
    earlier = lab.run(model, first)
    lab.wait(second, first)
    lab.gate(second)
    later = lab.run(model, second)
    lab.wait(first, second)
    last = lab.run(model, first)
    lab.unload(model)
    successor = lab.run(new_model(), lab.stream(0))
    lab.synchronize()
    expect_right_weights(lab, earlier, later, last, successor)


@pytest.mark.axes("async")
def test_any_thread_may_load_run_and_unload(lab, new_model):
    """A thread that has never chosen a device can take each step in a model's life."""
    stream, model = lab.stream(lab.devices[-1]), new_model(device=lab.devices[-1])
    lab.switch_thread(1)
    lab.load(model)
    passes = []
    for thread in (2, 3):
        lab.switch_thread(thread)
        passes.append(lab.run(model, stream))
    lab.switch_thread(4)
    lab.unload(model)
    lab.switch_thread(0)
    expect_right_weights(lab, *passes)


@pytest.mark.crash_prone
@every_mode
@pytest.mark.races
def test_unloading_spares_queued_work(lab, new_model):
    """A pass that is still queued when its model is unloaded reads that model's weights."""
    stream = lab.stream(0)
    lab.stand_for(0)
    old, new = new_model(), new_model()
    lab.run(old, stream)
    lab.gate(stream)
    delayed = lab.run(old, stream)
    lab.unload(old)
    successor = lab.run(new, lab.stream(0))
    lab.synchronize()
    expect_right_weights(lab, delayed, successor)
    lab.gate(successor.stream)
    delayed = lab.run(new, successor.stream, interrupt_at=3)  # a pass that never reached its end
    lab.unload(new)
    successor = lab.run(old, stream)
    lab.synchronize()
    expect_right_weights(lab, delayed, successor)


@pytest.mark.crash_prone
@pytest.mark.only(platform="linux")
@pytest.mark.axes("current_device", "async")
@pytest.mark.races
def test_trimming_spares_loaded_models(lab, new_model):
    """A trim takes nothing from a model that is loaded, or from a pass that is still queued."""
    lab.require("trim")
    stream, other = lab.stream(0), lab.stream(0)
    lab.stand_for(0)
    streamed, resident = new_model(), new_model((1, 1), budget=4)
    passes = [lab.run(model, stream) for model in (streamed, resident)]
    lab.settle()
    for unloads in (False, True):
        lab.gate(stream)
        passes += [lab.run(model, stream) for model in (resident, streamed)]
        if unloads:
            lab.unload(streamed)
        lab.trim()
        passes.append(lab.run(new_model(), other))  # which would get whatever the trim took
        lab.synchronize()
    expect_right_weights(lab, *passes, lab.run(resident, stream))


@pytest.mark.axes("current_device", "async")
def test_a_model_recovers_from_an_exception(lab, new_model):
    """After an exception in a layer, however often, the next pass is whole and right."""
    stream = lab.stream(0)
    current = lab.stand_for(0)
    model = new_model()
    layers = range(len(model.weights))
    passes = [lab.run(model, stream, interrupt_at=layer) for layer in layers]
    lab.expect(lab.current_device() == current, "an exception keeps the current device")
    for layer in reversed(layers):
        passes += [lab.run(model, stream), lab.run(model, stream, interrupt_at=layer)]
    expect_right_weights(lab, *passes, lab.run(model, stream))


@pytest.mark.axes("async")
def test_models_do_not_mix(lab, new_model):
    """Models that take turns, on one device or on several, each keep their own weights."""
    owners = [0, 0, lab.devices[-1]]
    streams = {owner: lab.stream(owner) for owner in owners}
    models = [(new_model(device=owner), streams[owner]) for owner in owners]
    expect_right_weights(lab, *[lab.run(model, stream) for model, stream in models * 2])
    lab.unload(models.pop(0)[0])  # the others do not feel it, nor does a newcomer
    models.append((new_model(UNEVEN, budget=5), lab.stream(0)))
    expect_right_weights(lab, *[lab.run(model, stream) for model, stream in models * 2])


@pytest.mark.axes("async")
def test_models_may_share_weights(lab, new_model):
    """Two models over the same host memory do not pin it twice, or unpin it under each other."""
    stream, first = lab.stream(0), new_model()
    second = lab.twin(first)
    passes = [lab.run(first, stream), lab.run(second, stream)]
    lab.unload(first)
    passes += [lab.run(second, stream), lab.run(first, stream)]
    lab.unload(second)
    expect_right_weights(lab, *passes, lab.run(first, stream))
    lab.unload(first)
    lab.synchronize()
    lab.expect(lab.pinned_weights(second) == 0, "the caller's weights are no longer pinned")


@pytest.mark.only(platform="linux")
@pytest.mark.axes("pinned")
def test_a_reloaded_model_has_its_new_weights(lab, new_model):
    """Weights that changed in host memory while unloaded are not served from an old copy."""
    stream, model = lab.stream(0), new_model()
    lab.run(model, stream)
    expect_right_weights(lab, lab.run(lab.revise(model), stream))


@pytest.mark.axes("pinned", "async")
def test_the_callers_weights_are_left_as_found(lab, new_model):
    """Once a model is unloaded, its weights in host memory are unchanged and not pinned."""
    model = new_model()
    stream = lab.stream(0)
    for use in lab.ways_to_use_a_model(stream):
        use(model)
        lab.unload(model)
        lab.synchronize()
        lab.expect(lab.changed_weights(model) == 0, "the caller's weights are unchanged")
        lab.expect(lab.pinned_weights(model) == 0, "the caller's weights are no longer pinned")


@pytest.mark.axes("current_device", "async")
def test_offloading_leaves_the_current_device_as_found(lab, new_model):
    """Loading, running and unloading do not change the calling thread's device."""
    stream = lab.stream(0)
    current = lab.stand_for(0)
    model = new_model()
    lab.load(model)
    lab.expect(lab.current_device() == current, "loading keeps the current device")
    lab.run(model, stream)
    lab.expect(lab.current_device() == current, "running keeps the current device")
    lab.unload(model)
    lab.expect(lab.current_device() == current, "unloading keeps the current device")
