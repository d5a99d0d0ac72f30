"""torchtune's offloading of activations."""

from typing import Any

from torchtune.training import OffloadActivations


def offload(model: Any, device: Any, *, pinned: bool, async_copies: bool) -> Any:
    model.to(device)
    return OffloadActivations(use_pin_memory=pinned, use_streams=async_copies)
