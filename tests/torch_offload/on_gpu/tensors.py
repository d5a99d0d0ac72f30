"""`Allocator.empty`."""

import gc
import re
from pathlib import Path

import pytest
import torch

import vramlab
from vramlab.sizes import GiB, MiB


@pytest.fixture(params=[True, False], ids=["mapped", "segments"])
def allocator(request):
    with vramlab.Allocator(mapping=request.param) as allocator:
        yield allocator


def test_a_block_lasts_as_long_as_any_view(allocator):
    gc.disable()
    try:
        tensor = allocator.empty((4, 256), dtype=torch.bfloat16, device="cuda:1").fill_(3)
        assert (tensor.shape, tensor.device.index) == ((4, 256), 1)
        row = tensor[2].detach()
        del tensor
        allocator.empty(1024, dtype=torch.bfloat16, device=1).zero_()
        assert allocator.stats(1).allocated_bytes == 2048
        assert row.sum() == 768
        del row
        assert allocator.stats(1).allocated_bytes == 0
    finally:
        gc.enable()
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("named", [False, True])
def test_a_block_is_not_reused_under_another_stream(allocator, named):
    side = torch.cuda.Stream()
    tensor = allocator.empty(MiB, streams=[side] if named else None).fill_(1)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**6)
        seen = torch.empty(MiB, pin_memory=True).copy_(tensor, non_blocking=True)
    del tensor
    allocator.empty(MiB).fill_(2)
    assert not (named and side.query()), "naming the streams avoids the wait"
    torch.cuda.synchronize()
    assert seen.unique().tolist() == [1]


def test_a_loop_does_not_grow(allocator):
    for _ in range(20):
        allocator.empty(12 * MiB, dtype=torch.uint8)
    assert allocator.stats(0).peak_reserved_bytes == 12 * MiB


def test_an_oom_is_pytorchs_and_its_cache_is_tried_first(allocator):
    with pytest.raises(torch.OutOfMemoryError, match="requested 1 GiB"):
        allocator.empty(GiB, dtype=torch.uint8)
    torch.empty(200 * MiB, dtype=torch.uint8, device="cuda")
    assert allocator.empty(200 * MiB, dtype=torch.uint8).is_cuda


def test_only_the_tensor_frees_its_block(allocator, control):
    before = control.ledger().device_bytes
    tensor = allocator.empty(MiB)
    with pytest.raises(ValueError, match="belongs to a tensor"):
        allocator.free(tensor.data_ptr())
    allocator.close()
    assert tensor.fill_(1)[-1].item() == 1
    del tensor
    assert control.ledger().device_bytes == before


@pytest.mark.parametrize("subject", ["vramlab.offload(", "allocator.empty("])
def test_the_manuals_example_runs(subject):
    text = (Path(__file__).parents[3] / "docs" / "offload.md").read_text()
    examples = re.findall(r"```python\n(import torch\n.*?)```", text, re.DOTALL)
    (example,) = [each for each in examples if subject in each]
    exec(example, names := {})
    if allocator := names.get("allocator"):
        allocator.close()


def test_empty_shapes_and_bad_arguments(allocator):
    assert allocator.empty((0, 3)).shape == (0, 3)
    assert allocator.empty(()).fill_(2).item() == 2
    with pytest.raises(ValueError, match="negative"):
        allocator.empty((-2, -2))
    with pytest.raises(TypeError, match=r"torch\.dtype"):
        allocator.empty(2, dtype="float32")
    with pytest.raises(ValueError, match="Stream of cuda:0"):
        allocator.empty(2, streams=[torch.cuda.Stream(1)])
