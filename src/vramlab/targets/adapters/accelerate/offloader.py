"""Hugging Face accelerate's `cpu_offload`, which fetches each layer's weights as it is called."""

import gc
from collections.abc import Sequence

import accelerate
import torch
from accelerate.hooks import remove_hook_from_submodules

from vramlab.targets.adapters.pytorch.layers import Stack, TorchModel, TorchOffloader

gc.freeze()  # or every unload's collection would walk all that was just imported


class Accelerate(TorchOffloader):
    """It has no budget, and never pins or prefetches."""

    ignores = ("budget_bytes", "pinned", "async_copies")

    def load(self, weights: Sequence[bytearray], *, device: int, **_: object) -> TorchModel:
        stack = Stack(weights)
        accelerate.cpu_offload(stack, execution_device=torch.device("cuda", device))
        return TorchModel(stack, device, lambda: remove_hook_from_submodules(stack))
