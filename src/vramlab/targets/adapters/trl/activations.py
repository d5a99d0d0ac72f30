"""trl's activation offloading, set up as its trainers do it."""

from typing import Any

from trl.models.activation_offloading import get_act_offloading_ctx_manager


def offload(model: Any, device: Any, *, pinned: bool, async_copies: bool) -> Any:
    return get_act_offloading_ctx_manager(
        model.to(device), use_pin_memory=pinned, use_streams=async_copies, warn_if_no_head=False
    )
