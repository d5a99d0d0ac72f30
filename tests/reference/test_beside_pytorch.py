"""With segments, the reference needs no more than PyTorch's native allocator, on any trace."""

import random

import pytest

from vramlab.diagnose.replay.job import Job, bare_card, refusal, run_job
from vramlab.diagnose.replay.trace import DeviceTrace
from vramlab.sizes import MiB
from vramlab.targets.registry import resolve
from vramlab.virtual.machines import load_machine

pytestmark = pytest.mark.slow


def any_size(rng):
    """Often on or beside a size at which some rule changes."""
    if rng.random() < 0.3:
        return rng.choice([1, 2, 9, 10, 19, 20]) * MiB + rng.choice([-512, 0, 1])
    return round(2 ** rng.uniform(rng.choice([9, 19]), 26))


def churn(rng, trace, stream_count=1, size_at=None):
    live = []
    for block in range(300):
        size_bytes = size_at(block) if size_at else any_size(rng)
        trace.allocate(block, size_bytes, rng.randrange(stream_count))
        live.append(block)
        while len(live) > rng.randint(20, 60):
            trace.free(live.pop(rng.randrange(len(live))))
        if rng.random() < 0.005:
            trace.trim()


def streams(rng, trace):
    churn(rng, trace, stream_count=3)


def growing(rng, trace):
    churn(rng, trace, size_at=lambda block: round(MiB * 1.012**block * rng.uniform(0.5, 1)))


def training(rng, trace):
    layers = [any_size(rng) for _ in range(20)]
    for layer, size_bytes in enumerate(layers):
        trace.allocate(("weight", layer), size_bytes)
    for _ in range(3):
        batch = rng.uniform(0.5, 2)
        for layer, size_bytes in enumerate(layers):
            trace.allocate("scratch", any_size(rng))
            trace.allocate(("saved", layer), round(batch * size_bytes))
            trace.free("scratch")
        for layer in reversed(range(len(layers))):
            trace.allocate(("gradient", layer), layers[layer])
            trace.free(("saved", layer))
        for layer in range(len(layers)):
            trace.free(("gradient", layer))


def compare(seeds):
    card, traces = bare_card(load_machine("rtx5090")), []
    specs = [resolve("reference-segments"), resolve("torch")]
    if reason := refusal(specs[1], card):
        pytest.skip(str(reason))
    for seed in seeds:
        for shape in (churn, streams, growing, training):
            traces.append(DeviceTrace())
            shape(random.Random(seed), traces[-1])
    return zip(*(run_job(Job(spec, card, traces, steps=3)) for spec in specs), strict=True)


def test_segments_tie_with_room_to_spare_and_need_no_larger_card():
    for number, (ours, native) in enumerate(compare(range(4))):
        assert ours.peak_reserved_bytes == native.peak_reserved_bytes, number
        assert ours.calls_by_step == native.calls_by_step, number
        assert ours.smallest_card_bytes <= native.smallest_card_bytes, number
