"""`vramlab.offload` as a function that offloads a model."""

from collections.abc import Iterator
from typing import Any

import vramlab


def offload(
    model: Any, device: Any, *, budget_bytes: int, pinned: bool, async_copies: bool
) -> Iterator[Any]:
    with vramlab.offload(model, device, budget_bytes, pinned=pinned, async_copies=async_copies):
        yield model
