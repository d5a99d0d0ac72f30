"""PyTorch's own offloading of activations."""

from typing import Any

import torch


def save_on_cpu(model: Any, device: Any, *, pinned: bool) -> Any:
    model.to(device)
    return torch.autograd.graph.save_on_cpu(pin_memory=pinned)
