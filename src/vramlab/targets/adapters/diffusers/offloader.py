"""Hugging Face diffusers' group offloading, one block to a group.

The model has nothing outside its blocks, so diffusers does not prefetch for it.
"""

import gc
from collections.abc import Sequence

import torch
from diffusers.hooks import apply_group_offloading

from vramlab.sizes import MiB
from vramlab.targets.adapters.pytorch.layers import Stack, TorchModel, TorchOffloader

gc.freeze()  # or every unload's collection would walk all that was just imported


class Diffusers(TorchOffloader):
    """It has no budget: it holds the block in use and, with a stream, the next."""

    ignores = ("budget_bytes",)
    # For anything smaller PyTorch takes 20 MiB from the driver, which would blur the budget.
    granularity_bytes = 10 * MiB

    def load(
        self,
        weights: Sequence[bytearray],
        *,
        device: int,
        pinned: bool,
        async_copies: bool,
        **_: object,
    ) -> TorchModel:
        if async_copies and not pinned:
            raise NotImplementedError("diffusers always pins the weights that it streams")
        stack = Stack(weights)
        grouping = {"offload_type": "block_level", "num_blocks_per_group": 1}
        onto = torch.device("cuda", device)
        apply_group_offloading(stack, onload_device=onto, use_stream=async_copies, **grouping)
        return TorchModel(stack, device, lambda: None)  # there is no call that undoes it
