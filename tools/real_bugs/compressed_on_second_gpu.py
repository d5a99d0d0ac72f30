"""compressed-tensors' offloading, with another GPU as the place where weights wait."""

from typing import Any

import torch
from compressed_tensors.offload import offload_module


def offload(model: Any, device: Any) -> Any:
    other = torch.device("cuda", 1 - device.index)
    for module in model.modules():
        offload_module(module, onload_device=device, offload_device=other)
    return model


offload.declines = ["training"]  # it serves calibration and inference
