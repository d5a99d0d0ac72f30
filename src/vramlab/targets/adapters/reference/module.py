"""`vramlab.offload` as a target."""

from collections.abc import Sequence
from typing import Any

import vramlab
from vramlab.reference.backing import PAGE_BYTES
from vramlab.targets.adapters.pytorch.layers import Stack, TorchModel, TorchOffloader


class ReferenceTorch(TorchOffloader):
    granularity_bytes = PAGE_BYTES

    def load(
        self, weights: Sequence[bytearray], *, budget_bytes: int, **options: Any
    ) -> TorchModel:
        stack = Stack(weights)
        handle = vramlab.offload(stack, budget=budget_bytes, **options)
        return TorchModel(stack, options["device"], handle.remove)
