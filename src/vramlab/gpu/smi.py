"""A second witness: NVML or AMD SMI, with every failure turned into a gap.

SMI numbers cards in its own order and ignores the visibility variables, so a card is always
looked up by PCI address. Whatever SMI cannot tell is None, and `gaps` says why.
"""

import contextlib
import functools
import importlib
import io
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vramlab.gpu import host
from vramlab.gpu.smi_binding import AmdSmi, Nvml

_T = TypeVar("_T")


@dataclass(frozen=True)
class CardReading:
    total_bytes: int | None = None
    used_bytes: int | None = None
    # Bytes by process id; WDDM lists the processes but not their memory.
    processes: dict[int, int | None] | None = None
    drives_display: bool | None = None


class Smi:
    """The SMI of a machine that has none. Subclasses know more."""

    name = "SMI"

    def __init__(self, *gaps: str) -> None:
        self.gaps = list(gaps)

    def driver_version(self) -> str | None:
        return None

    def card(self, pci_address: str) -> CardReading:
        return CardReading()

    def _ask(self, what: str, question: Callable[..., _T], *arguments: object) -> _T | None:
        try:
            return question(*arguments)
        # Packages and libraries of different releases fail in ways that neither declares.
        except Exception as error:
            gap = f"{self.name} does not give {what}: {_one_line(error)}"
            if gap not in self.gaps:
                self.gaps.append(gap)
            return None


class _NvidiaSmi(Smi):
    name = "NVML"

    def __init__(self) -> None:
        super().__init__()
        self._nvml = Nvml()

    def driver_version(self) -> str | None:
        return self._ask("the driver's version", self._nvml.driver_version)

    def card(self, pci_address: str) -> CardReading:
        if self._ask("this card", self._nvml.card_handle, pci_address) is None:
            return CardReading()
        return CardReading(
            total_bytes=self._ask("memory totals", self._nvml.total_bytes, pci_address),
            used_bytes=self._ask("memory totals", self._nvml.used_bytes, pci_address),
            processes=self._ask("a process list", self._processes, pci_address),
            drives_display=self._ask("the display state", self._nvml.drives_display, pci_address),
        )

    def _processes(self, pci_address: str) -> dict[int, int | None]:
        # Under WSL the call can succeed and list nobody, while Windows has the card in use.
        if host.platform() == "wsl":
            raise RuntimeError("WSL does not see the processes of Windows")
        computing = self._nvml.processes(pci_address, "Compute")
        return computing | self._nvml.processes(pci_address, "Graphics")


class _RocmSmi(Smi):
    name = "AMD SMI"

    def __init__(self) -> None:
        super().__init__()
        # These two come in structures, whose layout only the package of that ROCm knows.
        self._package: Any = self._ask("a process list or the driver's version", _start_amdsmi)
        self._smi = AmdSmi()

    def driver_version(self) -> str | None:
        return self._ask("the driver's version", self._driver_version) if self._package else None

    def card(self, pci_address: str) -> CardReading:
        if self._ask("this card", self._smi.card_handle, pci_address) is None:
            return CardReading()
        return CardReading(
            total_bytes=self._ask("totals", self._smi.total_bytes, pci_address),
            used_bytes=self._ask("usage", self._smi.used_bytes, pci_address),
            processes=self._package and self._ask("a process list", self._processes, pci_address),
            drives_display=self._ask("the display state", _has_display, pci_address),
        )

    def _driver_version(self) -> str:
        card = self._package.amdsmi_get_processor_handles()[0]
        return str(self._package.amdsmi_get_gpu_driver_info(card)["driver_version"])

    def _processes(self, pci_address: str) -> dict[int, int | None]:
        card = self._package.amdsmi_get_processor_handle_from_bdf(pci_address)
        running = self._package.amdsmi_get_gpu_process_list(card)
        return {process["pid"]: process["memory_usage"]["vram_mem"] for process in running}


def _has_display(pci_address: str) -> bool:
    """AMD SMI has no call for this, but the kernel lists each card's connectors."""
    connectors = Path("/sys/bus/pci/devices", pci_address, "drm").glob("card*/card*-*/enabled")
    return any(connector.read_text().strip() == "enabled" for connector in connectors)


def _start_amdsmi() -> Any:
    package = _import_amdsmi()
    package.amdsmi_init()
    return package


def _import_amdsmi() -> Any:
    """The package is tied to its ROCm release, so the copy that ROCm ships comes first."""
    shipped = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "share", "amd_smi")
    # Without its library the package prints to stdout and raises KeyError.
    with contextlib.redirect_stdout(io.StringIO()):
        if (shipped / "amdsmi").is_dir():
            sys.path.insert(0, str(shipped))
            try:
                with contextlib.suppress(Exception):
                    return importlib.import_module("amdsmi")
            finally:
                sys.path.remove(str(shipped))
            for name in [name for name in sys.modules if name.startswith("amdsmi.")]:
                del sys.modules[name]
        try:
            return importlib.import_module("amdsmi")
        except KeyError:
            raise OSError("libamd_smi.so was not found") from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


@functools.cache
def open_smi(vendor: str) -> Smi:
    """The vendor's SMI. Where it cannot start, one that knows nothing and says why."""
    smi_class = _NvidiaSmi if vendor == "cuda" else _RocmSmi
    try:
        return smi_class()
    except Exception as error:
        return Smi(f"{smi_class.name} is not available: {_one_line(error)}")
