"""A user's program on `vramlab.offload` and `Allocator.empty`, for two CUDA GPUs."""

import copy
import inspect

import torch

import vramlab

MiB = 1 << 20
WEIGHT_BYTES = 11 * MiB
DEFAULTS = {
    "device": None,
    "budget": None,
    "pinned": True,
    "async_copies": True,
    "blocks": None,
    "priority": 0,
}

parameters = inspect.signature(vramlab.offload).parameters
assert {name: parameters[name].default for name in DEFAULTS} == DEFAULTS

layers = [torch.nn.Linear(512, 512, bias=False) for _ in range(12)]
model = torch.nn.Sequential(*layers).requires_grad_(False)
model[0].requires_grad_(True)
on_host = copy.deepcopy(model)
on_host(torch.ones(512)).sum().backward()

with vramlab.offload(model, "cuda:1", "6 MiB") as handle:
    model(torch.ones(512, device="cuda:1")).sum().backward()
    stats = handle.stats()
torch.testing.assert_close(model[0].weight.grad, on_host[0].weight.grad)
assert (stats.budget_bytes, stats.kept_bytes) == (6 * MiB, MiB)
assert stats.resident_bytes + stats.streamed_bytes == WEIGHT_BYTES
assert min(stats.buffer_bytes, stats.pinned_bytes, stats.copied_bytes, stats.misses) > 0
assert (stats.evicted_bytes, stats.copied_back_bytes) == (0, 0)

handle = vramlab.offload(
    model=model,
    device="cuda:0",
    budget=6 * MiB,
    pinned=False,
    async_copies=False,
    blocks=[["1", "2"], model[3]],
    priority=1,
)
model(torch.ones(512, device="cuda:0"))
assert handle.stats().pinned_bytes == 0
handle.remove()
assert {weight.device.type for weight in model.parameters()} == {"cpu"}

allocator = vramlab.Allocator()
tensor = allocator.empty((4, 1024), dtype=torch.bfloat16, device="cuda:1", streams=())
assert (tensor.shape, tensor.dtype, tensor.device.index) == ((4, 1024), torch.bfloat16, 1)
assert allocator.stats(1).allocated_bytes == 8192
del tensor
assert allocator.stats(1).allocated_bytes == 0
