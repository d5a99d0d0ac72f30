"""accelerate's Big Model Inference. It neither pins nor copies ahead."""

from typing import Any

import accelerate
import torch


def weights(model: Any, device: Any) -> Any:
    return accelerate.cpu_offload(model, execution_device=device)


def weights_and_buffers(model: Any, device: Any) -> Any:
    return accelerate.cpu_offload(model, execution_device=device, offload_buffers=True)


def dispatched(model: Any, device: Any, *, budget_bytes: int) -> Any:
    lists = [each for each in model.modules() if isinstance(each, torch.nn.ModuleList)]
    device_map = accelerate.infer_auto_device_map(
        model,
        max_memory={device.index: budget_bytes, "cpu": "1024GiB"},
        # Its manual says not to split a module that has a residual connection.
        no_split_module_classes=[type(blocks[0]).__name__ for blocks in lists],
    )
    return accelerate.dispatch_model(model, device_map, main_device=device.index, force_hooks=True)
