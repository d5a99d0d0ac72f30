"""A second witness: NVML or AMD SMI, with every failure turned into a gap.

SMI numbers cards in its own order and ignores the visibility variables, so a card is always
looked up by PCI address. Whatever SMI cannot tell is None, and `gaps` says why.

On ROCm each question goes to the first source that can answer it: the library (memory, and in ROCm
7.0 also processes and the version, whose structures differ elsewhere); the `amdsmi` that came with
it; sysfs; an `amdsmi` that the user installed. sysfs lacks processes that only draw, a process's
own memory on a partitioned card or in a container, and the version of a stock kernel's driver.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vramlab.gpu import amdgpu, amdsmi_package, host
from vramlab.gpu.libraries import path_of
from vramlab.gpu.smi_binding import AmdSmi, Nvml

_T = TypeVar("_T")


@dataclass(frozen=True)
class CardReading:
    total_bytes: int | None = None
    # NVML's leaves out what the driver reserves for itself. AMD's includes it.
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
        return self._ask_in_turn(what, [question], *arguments)

    def _ask_in_turn(
        self, what: str, questions: list[Callable[..., _T]], *arguments: object
    ) -> _T | None:
        reasons = []
        for question in questions:
            try:
                return question(*arguments)
            # Packages and libraries of different releases fail in ways that neither declares.
            except Exception as error:
                reasons.append(_one_line(error))
        gap = f"{self.name} does not give {what}: {'; '.join(reasons)}"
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
    """Each question goes to the library, its own package and the kernel, until one answers."""

    name = "AMD SMI"

    def __init__(self) -> None:
        super().__init__()
        self._library: AmdSmi | None = None
        self._sources: list[Any] = []
        try:
            self._library = AmdSmi()
        except (OSError, AttributeError) as error:
            self.gaps.append(f"{self.name} is not available: {_one_line(error)}")
            return
        library_path = Path(path_of(self._library.library, "amdsmi_init"))
        if shipped := amdsmi_package.shipped_with(library_path):
            self._sources = [self._library, *self._package(shipped), amdgpu]
        else:  # one of unknown release may misread the structures, so it comes last
            self._sources = [self._library, amdgpu, *self._package(amdsmi_package.installed())]

    def driver_version(self) -> str | None:
        if not self._sources:
            return None
        questions = [source.driver_version for source in self._sources]
        return self._ask_in_turn("the driver's version", questions)

    def card(self, pci_address: str) -> CardReading:
        if self._library and self._ask("this card", self._library.card_handle, pci_address):
            sources = self._sources
        elif host.platform() == "linux" and amdgpu.knows(pci_address):
            sources = [amdgpu]
        else:
            return CardReading()

        def ask(what: str, method: str) -> Any:
            questions = [getattr(source, method) for source in sources if hasattr(source, method)]
            return self._ask_in_turn(what, questions, pci_address)

        return CardReading(
            total_bytes=ask("totals", "total_bytes"),
            used_bytes=ask("usage", "used_bytes"),
            processes=ask("a process list", "processes"),
            drives_display=ask("the display state", "drives_display"),
        )

    def _package(self, source: Path | None) -> list[amdsmi_package.AmdsmiPackage]:
        try:
            return [amdsmi_package.AmdsmiPackage(source)] if source else []
        except OSError as error:
            self.gaps.append(f"the amdsmi package does not fit this ROCm: {_one_line(error)}")
            return []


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
