"""ComfyUI's model patcher, which streams the layers that do not fit."""

from collections.abc import Iterator
from typing import Any

import torch
from comfy import cli_args, model_management, model_patcher, ops

_DEFAULT_STREAMS = model_management.NUM_STREAMS
_DEFAULT_PIN_LIMIT_BYTES = model_management.MAX_PINNED_MEMORY


def load_partly(
    model: Any, device: Any, *, budget_bytes: int, pinned: bool, async_copies: bool
) -> Iterator[Any]:
    patcher = new_patcher(model, device, pinned, async_copies)
    patcher.partially_load(device, budget_bytes)  # as load_models_gpu does with what is free
    place_other_tensors(model, device)
    yield model
    patcher.detach()
    model_management.reset_cast_buffers()


def new_patcher(model: Any, device: Any, pinned: bool, async_copies: bool) -> Any:
    # What --cuda-malloc, --disable-async-offload and --disable-pinned-memory set at the start.
    cli_args.args.cuda_malloc = torch.cuda.get_allocator_backend() == "cudaMallocAsync"
    model_management.NUM_STREAMS = _DEFAULT_STREAMS if async_copies else 0
    model_management.MAX_PINNED_MEMORY = _DEFAULT_PIN_LIMIT_BYTES if pinned else -1
    for layer in model.modules():  # its models are built from its own subclasses of torch's layers
        if subclass := getattr(ops.disable_weight_init, type(layer).__name__, None):
            layer.__class__ = subclass
            layer.reset_parameters()  # which finishes such a layer, and leaves its weights alone
    return model_patcher.ModelPatcher(model, device, torch.device("cpu"))


def place_other_tensors(model: Any, device: Any) -> None:
    """ComfyUI leaves it to a model's own code to bring what is in none of those layers."""
    for module in model.modules():
        if not isinstance(module, ops.CastWeightBiasOp):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                tensor.data = tensor.data.to(device)
