"""What is offloaded leaves the device, and nothing piles up there or on the host."""

import pytest

from vramlab.outcomes import NotRun, Unsupported
from vramlab.sizes import MiB

pytestmark = pytest.mark.model

HEAVY_WEIGHTS = {"blocks": 12, "width": 1024, "rows": 4}  # 104 MiB, and next to no activations
HEAVY_ACTIVATIONS = {"blocks": 16, "width": 64, "rows": 4096}  # 1 MiB each
HEAVY_STATE = {"blocks": 5, "width": 768, "rows": 4}
HOST_SLACK_BYTES = 8 * MiB


@pytest.fixture
def baseline(lab, offload, use, what_is_offloaded):
    """Reads the device, for a target that offloads this, once PyTorch has made its workspaces."""

    def read(what, stream, sizes):
        if what not in (offloads := what_is_offloaded(stream)):
            raise Unsupported(f"the target offloads {' and '.join(offloads)} only")
        # A real card loads kernels by the sizes that they are called with.
        sizes = {} if lab.conditions.exact else sizes | {"blocks": 4}
        warm_up = offload(stream=stream, resident=True, compared=False, **sizes)
        use(warm_up)
        lab.discard(warm_up)
        lab.collect_garbage()
        lab.most_in_tensors(0)
        return lab.in_use(0)

    return read


def heavy_weights(lab, offload, stream):
    """A model, and the most that it may take. A target that takes no budget has a lenient one."""
    percent = 75 if "budget_bytes" in lab.target.ignores else 33
    before = lab.in_tensors(0)
    trainee = offload(stream=stream, budget_percent=percent, **HEAVY_WEIGHTS)
    if trainee.frozen_bytes * (100 - percent) // 100 < 2 * lab.budget_slack_bytes(0):
        raise NotRun("the card's readings are too coarse to show whether weights left it")
    # What trains comes with gradients and two moments, and the outputs are kept for comparing.
    others_bytes = 4 * trainee.trained_bytes + MiB + lab.budget_slack_bytes(0)
    most_bytes = trainee.frozen_bytes * percent // 100 + others_bytes
    rule = "weights leave the device, from the start, unless `offloads` names something else"
    lab.expect(lab.most_in_tensors(0) - before <= most_bytes, rule)
    return trainee, most_bytes


@pytest.mark.axes("async")
def test_the_forward_pass_stays_in_budget(lab, offload, new_stream, baseline, expect_right):
    """From loading on, weights stay within the budget, or else a quarter of them are away."""
    before = baseline("weights", stream := new_stream(), HEAVY_WEIGHTS)
    trainee, most_bytes = heavy_weights(lab, offload, stream)
    for _ in lab.rounds(3):
        graph = lab.forward(trainee, trains=False, measure=True)
        lab.expect(lab.most_in_use(graph) - before <= most_bytes, "weights leave the device")
    expect_right(trainee)


@pytest.mark.axes("async")
@pytest.mark.parametrize("checkpointing", ["no-checkpointing", "checkpointed-blocks"])
def test_the_backward_pass_stays_in_budget(
    lab, offload, new_stream, baseline, train, expect_right, checkpointing
):
    """The same holds in training: neither the graph nor the backward pass gathers the weights."""
    lab.require_welcome("training", checkpointing)
    before = baseline("weights", stream := new_stream(), HEAVY_WEIGHTS)
    trainee, most_bytes = heavy_weights(lab, offload, stream)
    for read in (False, True):
        graph = train(trainee, checkpointing, read=read, measure=True)
        lab.expect(lab.most_in_use(graph) - before <= most_bytes, "a step stays in budget")
    expect_right(trainee)


@pytest.mark.axes("async")
def test_activations_leave_the_device(lab, offload, new_stream, baseline, train, expect_right):
    """In a deep model, a step takes at most a third of what its activations would."""
    lab.require_welcome("training", "no-checkpointing")
    before = baseline("activations", stream := new_stream(), HEAVY_ACTIVATIONS)
    resident = offload(stream=stream, resident=True, compared=False, **HEAVY_ACTIVATIONS)
    resident_bytes = int(lab.most_in_use(train(resident, measure=True)) - before)
    lab.discard(resident)
    lab.collect_garbage()
    lab.most_in_tensors(0)
    trainee = offload(stream=stream, **HEAVY_ACTIVATIONS)
    taken = lab.most_in_use(train(trainee, read=True, measure=True)) - before
    most_bytes = resident_bytes // 3 + lab.budget_slack_bytes(0)
    lab.expect(taken <= most_bytes, "activations leave the device")
    expect_right(trainee)


def test_optimizer_state_leaves_the_device(lab, offload, new_stream, baseline, train, expect_right):
    """Between steps, at most half of AdamW's two moments are on the device."""
    lab.require_welcome("training")
    before = baseline("optimizer", stream := new_stream(), HEAVY_STATE)
    trainee = offload("trained-weights", stream=stream, **HEAVY_STATE)
    for _ in lab.rounds(3):
        train(trainee)
    most_bytes = trainee.frozen_bytes + 2 * trainee.trained_bytes + lab.budget_slack_bytes(0)
    lab.expect(lab.in_use(0) - before <= most_bytes, "the optimizer's state leaves the device")
    expect_right(trainee)


def expect_no_growth(lab, stretch, rule):
    """A cache may grow in some stretches of the same work. A leak does in every one."""
    gauges = [
        (lambda: lab.in_tensors(0), 0),
        (lambda: lab.in_use(0), lab.slack_bytes),
        (lab.host_bytes, HOST_SLACK_BYTES),
    ]
    if lab.conditions.exact:
        gauges += [(lambda: lab.ledger("pinned_bytes"), 0), (lambda: lab.ledger("events"), 0)]

    def work_and_read():
        stretch()
        lab.settle()
        return [read() for read, _ in gauges]

    before, undecided = work_and_read(), set(range(len(gauges)))
    for stretches_left in (2, 1, 0):
        after = work_and_read()
        for number in sorted(undecided):
            claim = after[number] - before[number] <= gauges[number][1]
            if claim.holds or not stretches_left:
                lab.expect(claim, rule)
                undecided.remove(number)
        if not undecided:
            return
        before = after


@pytest.mark.axes("async")
@pytest.mark.parametrize("work", ["steps", "evaluation", "abandoned-graph"])
def test_repeated_steps_do_not_grow(lab, offload, train, usual_checkpointing, effort, work):
    """Steps, passes and abandoned graphs take no more device, pinned or host memory as they go."""
    lab.require_welcome(*[work] * (work == "abandoned-graph"))
    how = {"trains": False} if work == "evaluation" else {"checkpointing": usual_checkpointing()}
    trainee = offload(compared=False, blocks=6, width=256, rows=128)

    def stretch():
        for _ in lab.rounds(max(3, effort(6))):
            if work == "steps":
                train(trainee)
            else:
                lab.abandon(lab.forward(trainee, **how))

    expect_no_growth(lab, stretch, "the same work does not grow")


@pytest.mark.axes("async")
@pytest.mark.parametrize("ending", ["backward", "abandoned-graph"])
def test_a_finished_graph_lets_its_activations_go(lab, offload, usual_checkpointing, ending):
    """Once a graph has been run backward or dropped, and the device is idle, they are freed."""
    lab.require_welcome(*[ending] * (ending == "abandoned-graph"))
    checkpointing = usual_checkpointing()
    graph = lab.forward(offload(compared=False), checkpointing=checkpointing, measure=True)
    if ending == "backward":
        lab.backward(graph, measure=True)
    else:
        lab.abandon(graph)
    lab.settle()
    lab.expect(lab.kept_activations(graph) == 0, "a finished graph keeps no activation")


@pytest.mark.axes("async")
def test_discarded_models_are_given_back(lab, offload, new_stream, use):
    """Offloading, using and deleting one model after another does not grow."""
    stream = new_stream()

    def stretch():
        for _ in lab.rounds(2):
            trainee = offload(stream=stream, compared=False, blocks=6, width=384, seed=0)
            use(trainee)
            lab.discard(trainee)

    expect_no_growth(lab, stretch, "a deleted model is given back")


@pytest.mark.only(devices=(2, 4, 8))
@pytest.mark.axes("current_device", "async")
def test_a_model_keeps_to_its_device(lab, offload, new_stream, use):
    """A model on one device puts no tensor on another, and leaves the current device as found."""
    stream = new_stream(1)
    lab.most_in_tensors(0)
    current, before = lab.current_device(), lab.in_tensors(0)
    used_before = lab.used(0)
    trainee = offload(stream=stream, compared=False, width=256)
    for _ in lab.rounds(2):
        use(trainee)
    lab.expect(lab.current_device() == current, "the current device is left as found")
    lab.expect(lab.most_in_tensors(0) <= before, "device 0 is left alone")
    lab.expect(lab.growth(0, used_before) <= lab.slack_bytes, "device 0 is left alone")


@pytest.mark.exact
@pytest.mark.axes("async")
def test_a_model_pins_nothing_when_pinning_is_off(lab, offload, use):
    """A target that takes `pinned` pins no host memory without it, not even for a moment."""
    lab.require_heeded("pinned")
    lab.settle()
    lab.reset_peaks()
    before = lab.ledger("pinned_bytes")
    use(offload(pinned=False, compared=False))
    lab.expect(lab.ledger("peak_pinned_bytes") <= before, "no pinned memory is taken")
