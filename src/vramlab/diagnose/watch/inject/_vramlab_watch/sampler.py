"""One sample of this process's GPU memory. It looks at torch only if the application uses it."""

from __future__ import annotations

import contextlib
import os
import sys

from . import facts
from .cards import read_card
from .runtime import Runtime
from .shared import smi_binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .journal import Journal


class Sampler:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._runtime = Runtime()
        self._smi: smi_binding.Nvml | smi_binding.AmdSmi | None = None
        self._smi_addresses: list[str] = []
        self._introduced_torch = False
        self.vendor: str | None = None
        # Sizes by address of what was pinned with cudaHostRegister, which torch does not count.
        self.registered: dict[int, int] = {}

    def sample(self, *, periodic: bool) -> dict[str, Any] | None:
        """None until the application has started on a GPU."""
        vendor = self.vendor or self._runtime.vendor()
        if vendor is None:
            return None
        torch = started_torch()
        if self.vendor is None:
            with self._journal.noting("SMI is not available inside the application"):
                self._smi = smi_binding.Nvml() if vendor == "cuda" else smi_binding.AmdSmi()
                self._smi_addresses = self._smi.pci_addresses()
        if self.vendor is None or (torch and not self._introduced_torch):
            self.vendor, self._introduced_torch = vendor, bool(torch)
            self.introduce()
        cards = self._cards_in_use(vendor, torch)
        for card in cards:
            if card["id"] in self._smi_addresses:
                with self._journal.noting("SMI did not answer"):
                    card.update(read_card(self._smi, card["id"]))
            if torch and "device" in card:
                with self._journal.noting("PyTorch's allocator gives no statistics"):
                    card.update(self._allocator_figures(torch, card["device"], periodic))
        return {"cards": cards, **self._pinned(torch)}

    def introduce(self) -> None:
        torch, packages = started_torch(), facts.packages()
        if torch:
            packages["torch"] = str(torch.__version__)  # with its build, such as +cu128
        driver_version = None
        if isinstance(self._smi, smi_binding.Nvml):
            with contextlib.suppress(OSError):
                driver_version = self._smi.driver_version()
        self._journal.write(
            "process",
            {
                "python": sys.version.split()[0],
                "virtual": facts.virtual_machine(os.environ.get("VRAMLAB_VIRTUAL")),
                "platform": os.environ.get("VRAMLAB_PLATFORM"),
                "driver": driver_version,
                "allocator": torch and _backend(torch),
                "environment": facts.environment(),
                "packages": packages,
            },
        )

    def _cards_in_use(self, vendor: str, torch: Any) -> list[dict[str, Any]]:
        addresses = self._runtime.addresses(vendor, hip_is_started=bool(torch))
        if not addresses:
            return [{"id": address} for address in self._smi_addresses]
        devices = [device for device in addresses if self._runtime.has_context(device)]
        return [{"id": addresses[device], "device": device} for device in devices or addresses]

    def _allocator_figures(self, torch: Any, device: int, periodic: bool) -> dict[str, int]:
        if self.vendor == "cuda" and not self._runtime.has_context(device):
            return {}
        if self.vendor == "cuda" and _backend(torch) == "cudaMallocAsync":
            return self._runtime.default_pool(device)
        # torch waits for the allocator's lock without releasing the GIL. These two call Python
        # from inside an allocation, so a second thread that asked could deadlock the process.
        if periodic and ("comfy_aimdo.control" in sys.modules or "VRAMLAB_CHECK" in os.environ):
            self._journal.gap(
                "beside comfy-aimdo or `exec --check`, PyTorch's allocator is read only at a "
                "failure and at exit"
            )
            return {}
        stats = torch._C._cuda_memoryStats(device)
        return {
            "allocated_bytes": stats["allocated_bytes"]["all"]["current"],
            "peak_allocated_bytes": stats["allocated_bytes"]["all"]["peak"],
            "reserved_bytes": stats["reserved_bytes"]["all"]["current"],
        }

    def _pinned(self, torch: Any) -> dict[str, int | None]:
        pinned: dict[str, int | None] = {"ledger_pinned_bytes": self._runtime.ledger_pinned_bytes()}
        if torch:
            cached_bytes = 0
            with self._journal.noting("this PyTorch does not count its pinned tensors"):
                stats = torch._C._cuda_hostMemoryStats()
                # Earlier releases call the total "reserved".
                cached_bytes = stats.get("reserved_bytes", stats["allocated_bytes"])["current"]
            pinned["pinned_bytes"] = cached_bytes + sum(list(self.registered.values()))
        return {name: value for name, value in pinned.items() if value is not None}


def started_torch() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return sys.modules.get("torch") if getattr(cuda, "_initialized", False) else None


def _backend(torch: Any) -> str:
    return str(getattr(torch._C, "_cuda_getAllocatorBackend", lambda: "native")())
