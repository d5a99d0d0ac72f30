"""Making and training generated models, as every test here does."""

import math

import pytest

from vramlab.sizes import round_up
from vramlab.targets.functions import CHECKPOINTING


@pytest.fixture
def new_stream(lab, cell):
    """Makes the stream that a model computes on, and makes current what the cell asks for."""

    def make(device=0, *, side=False):
        lab.require_welcome(*["side-stream"] * side)
        lab.require_welcome(*["other-current"] * (cell.current_device == "other"))
        stream = lab.stream(device, default=not side)
        lab.stand_for(device)
        return stream

    return make


@pytest.fixture
def what_is_offloaded(lab, copy_options):
    """Unless the target declares that, it shows in what the target returns for a small model."""

    def find(stream):
        sample = lab.offload(stream, blocks=5, compared=False, **copy_options)
        lab.discard(sample)
        return lab.offloads(sample)

    return find


@pytest.fixture
def offload(lab, copy_options, draws, new_stream, what_is_offloaded):
    """Hands the target a new model with these shapes. What is not said is drawn from the seed."""

    def make(*shapes, stream=None, **told):
        lab.require_welcome(*shapes)
        drawn = {
            "blocks": draws.randint(5, 6),
            "width": draws.choice((64, 96, 128)),
            "seed": draws.randrange(1000),
            "rows": 16,
        }
        stream, told = stream or new_stream(), drawn | copy_options | told
        if least_bytes := lab.target.granularity_bytes:  # for half of a tensor, in bfloat16
            offloads = what_is_offloaded(stream)
            if offloads != ["activations"]:
                told["width"] = max(told["width"], round_up(math.isqrt(least_bytes) + 1, 32))
            if "activations" in offloads:
                told["rows"] = max(told["rows"], round_up(least_bytes // told["width"] + 1, 2))
        return lab.offload(stream, shapes=list(shapes), **told)

    return make


@pytest.fixture
def usual_checkpointing(lab):
    """Says how to train where a test is not about that: the first way that the target allows."""

    def choose():
        way = (lab.welcome(CHECKPOINTING) or CHECKPOINTING)[0]
        lab.require_welcome("training", way)
        return way

    return choose


@pytest.fixture
def train(lab, usual_checkpointing):
    """Takes one whole step. Unless it is to `read` the gradients, it never waits for the device."""

    def step(trainee, checkpointing=None, *, read=False, measure=False):
        checkpointing = checkpointing or usual_checkpointing()
        lab.require_welcome("training", checkpointing)
        graph = lab.forward(trainee, checkpointing=checkpointing, measure=measure)
        lab.backward(graph, read=read, measure=measure)
        lab.update(trainee)
        return graph

    return step


@pytest.fixture
def use(lab, train):
    """Takes a step of training or, for a target that declines that, makes a pass."""

    def step(trainee):
        return train(trainee) if lab.welcome(["training"]) else lab.forward(trainee, trains=False)

    return step


@pytest.fixture
def expect_right(lab):
    def expect(trainee):
        __tracebackhide__ = True
        lab.expect(lab.wrong_values(trainee) == 0, "values equal the resident model's")

    return expect
