"""An offloaded model gives what the same model gives after `.to(device)`.

Values are compared, because an overwrite that is properly ordered is no race. On virtual GPUs an
operator runs when it is called, so there a weight that is overwritten too soon shows only as a race
finding. Reading gradients takes a wait, so the tests about races leave them to later outputs.
"""

import pytest

from vramlab.targets.functions import CHECKPOINTING, EXTRA_SHAPES, HABITS, SHAPES, TRAINING_SHAPES

pytestmark = pytest.mark.model

PASSES = 4  # an order may be learnt in the first, broken in the second, and resumed in the third


def each_of(*names):
    """A plus joins shapes that only together take a path of their own."""
    mixtures = [[], *(name.split("+") for name in names)]
    return pytest.mark.parametrize("shapes", mixtures, ids=["plain", *names])


@pytest.mark.axes("async")
@each_of(*SHAPES, *EXTRA_SHAPES, "buffers+skipped-later")
def test_outputs_equal_the_resident_models(lab, offload, expect_right, shapes):
    """Pass after pass without gradients, a model of any shape gives the resident one's outputs."""
    trainee = offload(*shapes)
    for _ in lab.rounds(PASSES):
        lab.forward(trainee, trains=False)
    expect_right(trainee)


@pytest.mark.axes("async")
@each_of(*SHAPES, *TRAINING_SHAPES, *EXTRA_SHAPES, "trained-weights+tied")
def test_gradients_equal_the_resident_models(lab, offload, train, expect_right, shapes):
    """Step after step, a model of any shape gets the resident one's gradients and updates."""
    lab.require_welcome("training")
    trainee = offload(*shapes)
    for _ in lab.rounds(PASSES - 1):
        train(trainee, read=True)
    if lab.welcome(["evaluation"]):  # which alone shows running statistics
        lab.forward(trainee, trains=False)
    else:
        train(trainee)
    expect_right(trainee)


@pytest.mark.axes("async")
@each_of("saved-slices", "dropout")
@pytest.mark.parametrize("checkpointing", CHECKPOINTING[1:])
def test_gradients_are_right_under_checkpointing(
    lab, offload, train, expect_right, checkpointing, shapes
):
    """Blocks that are run again inside the backward pass find their weights and their inputs."""
    lab.require_welcome("training", checkpointing)
    trainee = offload(*shapes)
    for _ in lab.rounds(2):
        train(trainee, checkpointing, read=True)
    expect_right(trainee)


@pytest.mark.axes("current_device", "pinned", "async")
@pytest.mark.parametrize("side", [False, True], ids=["default-stream", "side-stream"])
def test_steps_that_never_wait_are_right(lab, offload, new_stream, use, expect_right, side):
    """On any stream, with any device current, the host may queue many steps ahead."""
    trainee = offload(stream=new_stream(lab.devices[-1], side=side))
    for _ in lab.rounds(PASSES):
        use(trainee)
    expect_right(trainee)


@pytest.mark.races
@pytest.mark.axes("pinned", "async")
def test_no_weight_is_read_after_its_release(
    lab, offload, new_stream, usual_checkpointing, expect_right
):
    """However slow the compute stream is, what it has yet to read is not overwritten or freed."""
    trains, stream = bool(lab.welcome(["training"])), new_stream()
    how = {"checkpointing": usual_checkpointing()} if trains else {"trains": False}
    trainee = offload(stream=stream, width=256)
    for _ in lab.rounds(3):
        lab.gate(stream)
        graph = lab.forward(trainee, **how)
        if trains:
            lab.gate(stream)
            lab.backward(graph)
            lab.update(trainee)
    expect_right(trainee)


def practise(lab, trainee, habit, checkpointing):
    """What a trainer does between two updates, other than one forward and one backward pass."""
    graph = lab.forward(trainee, checkpointing=checkpointing)
    if habit == "two-graphs":  # as with a reference pair, or two losses
        lab.backward(lab.forward(trainee, checkpointing=checkpointing))
    elif habit == "retained-graph":
        lab.backward(graph, retain=True)
    elif habit in ("accumulation", "abandoned-graph"):
        (lab.backward if habit == "accumulation" else lab.abandon)(graph)
        graph = lab.forward(trainee, checkpointing=checkpointing)
    lab.backward(graph, read=True)
    lab.update(trainee)
    if habit == "evaluation":
        lab.forward(trainee, trains=False)


@pytest.mark.axes("async")
@pytest.mark.parametrize("habit", HABITS)
def test_a_trainers_habits_are_safe(lab, offload, usual_checkpointing, expect_right, habit):
    """Forward and backward passes need not take turns, one each to a step."""
    lab.require_welcome(habit)
    checkpointing = usual_checkpointing()
    trainee = offload()
    for _ in lab.rounds(3):
        practise(lab, trainee, habit, checkpointing)
    expect_right(trainee)


@pytest.mark.axes("async")
def test_offloaded_models_do_not_mix(lab, offload, new_stream, use, expect_right):
    """Models of one architecture that take turns, on one device or two, keep their own weights."""
    lab.require_welcome("two-models")
    trainees = [
        (device, offload(stream=new_stream(device), blocks=6, width=64))
        for device in (0, 0, *lab.devices[1:2])
    ]
    for _ in lab.rounds(2):
        for device, trainee in trainees:
            lab.set_device(device)
            use(trainee)
    for _, trainee in trainees:
        expect_right(trainee)


def test_generated_models_are_right(lab, offload, draws, effort, expect_right):
    """Any mixture of shapes, checkpointing and habits gives the resident model's values."""
    ways = lab.welcome(CHECKPOINTING) if lab.welcome(["training"]) else []
    habits = lab.welcome(HABITS)
    choices = lab.welcome((*SHAPES, *(TRAINING_SHAPES if ways else ()), *EXTRA_SHAPES))
    for _ in range(effort(6)):
        trainee = offload(*draws.sample(choices, min(len(choices), draws.randint(2, 5))))
        for _ in range(3):
            if ways:
                practise(lab, trainee, draws.choice([None, *habits]), draws.choice(ways))
            else:
                lab.forward(trainee, trains=False)
        expect_right(trainee)
