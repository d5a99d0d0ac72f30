"""ai-toolkit's layer offloading, which uploads each linear or convolution layer as it is used."""

from collections.abc import Iterator
from typing import Any

import torch
from toolkit.memory_management import MemoryManager, sync_grad_transfers
from torch.optim.optimizer import register_optimizer_step_pre_hook


def offload(model: Any, device: Any) -> Iterator[Any]:
    # Its models name the tensors that are in no standard layer, and `to` then moves those.
    loose_tensors = [
        tensor
        for module in model.modules()
        if not type(module).__module__.startswith(torch.nn.__name__)
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False))
    ]
    MemoryManager.attach(model, device, ignore_modules=loose_tensors)
    model.to(device)
    # Its trainer makes this call before every update.
    joining = register_optimizer_step_pre_hook(lambda *_: sync_grad_transfers())
    yield model
    joining.remove()
    MemoryManager.detach(model)
