"""`vramlab.offload` as a target."""

from collections.abc import Sequence

import vramlab
from vramlab.reference.backing import PAGE_BYTES
from vramlab.targets.adapters.pytorch.layers import Stack, TorchModel, TorchOffloader


class ReferenceTorch(TorchOffloader):
    granularity_bytes = PAGE_BYTES

    def load(
        self,
        weights: Sequence[bytearray],
        *,
        device: int,
        budget_bytes: int,
        pinned: bool,
        async_copies: bool,
    ) -> TorchModel:
        stack = Stack(weights)
        handle = vramlab.offload(
            stack, device=device, budget=budget_bytes, pinned=pinned, async_copies=async_copies
        )
        return TorchModel(stack, device, handle.remove)
