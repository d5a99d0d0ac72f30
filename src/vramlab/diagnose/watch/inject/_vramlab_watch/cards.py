"""What a recording says of one card, whether it is read inside the application or outside."""

from __future__ import annotations

import contextlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def read_card(smi: Any, address: str) -> dict[str, Any]:
    """`smi` is an `Nvml` or an `AmdSmi`."""
    if smi.vendor == "rocm":
        return {"total_bytes": smi.total_bytes(address), "used_bytes": smi.used_bytes(address)}
    # NVML refuses some of these under MIG, under WSL or in a container, and answers the rest.
    card: dict[str, Any] = {"name": ""}
    processes = {}
    with contextlib.suppress(OSError):
        card["name"] = smi.card_name(address)
    with contextlib.suppress(OSError):
        # What the driver reserves counts as used here, since `explain` takes the rest for free.
        total_bytes = smi.total_bytes(address)
        card.update(total_bytes=total_bytes, used_bytes=total_bytes - smi.free_bytes(address))
    for kind in ("Compute", "Graphics"):
        with contextlib.suppress(OSError, AttributeError):
            processes.update(smi.processes(address, kind))
    card["processes"] = {pid: used for pid, used in processes.items() if used is not None}
    return card
