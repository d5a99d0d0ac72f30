"""After a failure in the middle of a step, the next step is right.

The OOM is PyTorch's own, under a memory fraction of nearly zero, so no card is filled.
"""

import pytest

pytestmark = pytest.mark.model


@pytest.mark.axes("async")
@pytest.mark.parametrize("early", [False, True], ids=["in-the-model", "in-the-target"])
def test_an_oom_in_backward_leaves_the_model_usable(
    lab, offload, draws, train, usual_checkpointing, expect_right, early
):
    """An OOM halfway through the backward pass reaches the caller, and a retry is as before."""
    checkpointing = usual_checkpointing()
    trainee = offload(blocks=6, **{"width": 640, "rows": 4} if early else {})
    train(trainee)
    lab.settle()  # as before the second reading, or a real card's workspaces would hide a rise
    before = lab.in_tensors(0)
    ways = [checkpointing, *lab.welcome(["checkpointed-blocks"]), checkpointing]
    for at_block, way in zip((draws.randint(3, 4), draws.randint(1, 2)), ways, strict=False):
        lab.backward_out_of_memory(lab.forward(trainee, checkpointing=way), at_block, early=early)
        train(trainee, read=True)
    lab.settle()
    lab.expect(
        lab.in_tensors(0) - before <= trainee.frozen_bytes // 2, "an OOM leaves little behind"
    )
    expect_right(trainee)


@pytest.mark.axes("async")
def test_an_exception_in_a_block_leaves_the_model_usable(
    lab, offload, draws, use, usual_checkpointing, expect_right
):
    """An exception halfway through the forward pass reaches the caller, and a retry is right."""
    trains = lab.welcome(["training"])
    how = {"checkpointing": usual_checkpointing()} if trains else {"trains": False}
    trainee = offload(blocks=6)
    for at_block in (draws.randint(1, 4), 5, draws.randint(1, 4)):
        lab.interrupted_forward(trainee, at_block, **how)
        use(trainee)
    expect_right(trainee)


@pytest.mark.fills
@pytest.mark.only(platform="wsl")
@pytest.mark.axes("async")
def test_a_model_runs_when_pinned_memory_is_used_up(lab, offload, use, expect_right):
    """A target that can do without pinned memory does so when there is none left."""
    lab.require_heeded("pinned")
    lab.settle()
    lab.use_up_pinned()
    trainee = offload(blocks=6, width=640, rows=512)
    use(trainee)
    expect_right(trainee)
