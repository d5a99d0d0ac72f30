"""Group offloading of a model that is entered by `decode`, declared as diffusers' own are."""

from typing import Any

from vramlab.targets.adapters.diffusers.groups import plain


def offload(model: Any, device: Any) -> Any:
    model._group_offload_block_modules = ["stem", "head"]
    return plain("block_level", model, device, async_copies=False)


offload.accepts = ["other-entry"]
offload.declines = ["training"]
