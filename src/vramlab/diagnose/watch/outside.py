"""What can be seen from outside the application: the host, and the cards of real machines."""

import contextlib
import os
from typing import Any

import psutil

from vramlab.diagnose.watch.inject._vramlab_watch import facts
from vramlab.diagnose.watch.inject._vramlab_watch.cards import read_card
from vramlab.diagnose.watch.inject._vramlab_watch.journal import Journal
from vramlab.diagnose.watch.windows_side import WindowsSide
from vramlab.gpu.smi import open_smi
from vramlab.gpu.smi_binding import AmdSmi, Nvml
from vramlab.sizes import MiB
from vramlab.virtual.launch import CONFIG_VARIABLE

# Host figures never rest. Without rounding, every sample would differ from the last.
_HOST_STEP_BYTES = 16 * MiB


class Outside:
    def __init__(self, journal: Journal, platform: str) -> None:
        self._journal = journal
        self.virtual = facts.virtual_machine(os.environ.get(CONFIG_VARIABLE))
        # A virtual GPU belongs to one process, and a virtual WSL has no Windows behind it.
        self._smis = {} if self.virtual else _addresses_by_smi()
        self._windows = WindowsSide() if platform == "wsl" and not self.virtual else None

    def driver_version(self) -> str | None:
        return next((open_smi(smi.vendor).driver_version() for smi in self._smis), None)

    def sample(self, pid: int | None) -> None:
        with self._journal.noting("the host could not be sampled"):
            memory = psutil.virtual_memory()
            host = {
                "host_total_bytes": memory.total,
                "host_available_bytes": memory.available,
                "resident_bytes": self._resident_bytes(pid) if pid else 0,
                **(self._windows.latest if self._windows else {}),
            }
            rounded = {name: size - size % _HOST_STEP_BYTES for name, size in host.items()}
            fields = {**rounded, "virtual": self.virtual, "cards": self._cards()}
            self._journal.write_if_changed("host", fields)
        if self._windows and self._windows.failed:
            self._journal.gap("Windows' memory could not be read through powershell.exe")

    def close(self) -> None:
        if self._windows:
            self._windows.close()

    def _resident_bytes(self, pid: int) -> int:
        total_bytes = 0
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(pid)
            for process in (root, *root.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    total_bytes += process.memory_info().rss
                    # The command may be `vramlab exec`.
                    config = process.environ().get(CONFIG_VARIABLE)
                    self.virtual = self.virtual or facts.virtual_machine(config)
        return total_bytes

    def _cards(self) -> list[dict[str, Any]]:
        cards = []
        for smi, addresses in self._smis.items():
            for address in addresses:
                with self._journal.noting("SMI did not answer"):
                    card = {"id": address, **read_card(smi, address)}
                    if "processes" not in card:
                        listed = open_smi(smi.vendor).card(address).processes or {}
                        card["processes"] = {pid: used for pid, used in listed.items() if used}
                    cards.append(card)
        return cards


def _addresses_by_smi() -> dict[Nvml | AmdSmi, list[str]]:
    addresses = {}
    for smi_class in (Nvml, AmdSmi):
        with contextlib.suppress(OSError, AttributeError, ValueError):
            smi = smi_class()
            addresses[smi] = smi.pci_addresses()
    return addresses
