"""From this folder: vramlab run --vendor cuda --target my_offloader:offload"""

import functools

import torch
from torch.utils.checkpoint import checkpoint


def offload(model, device):
    def linear(layer, weight, x):
        return torch.nn.functional.linear(x, weight.to(device), layer.bias)

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and not layer.weight.requires_grad:
            run = functools.partial(linear, layer, layer.weight.detach())
            del layer.weight  # so that it stays on the host
            # Backward uploads it again. Without this, autograd would keep every upload.
            layer.forward = functools.partial(checkpoint, run, use_reentrant=False)
    return model.to(device)
