"""What Linux's amdgpu driver tells every user through sysfs. AMD SMI reads the same files."""

import contextlib
from pathlib import Path

SYSFS = Path("/sys")
_FUNCTION_BITS = 3


def knows(pci_address: str) -> bool:
    return (_card(pci_address) / "mem_info_vram_total").exists()


def driver_version() -> str:
    """Only AMD's own build of the module has one; that of a stock kernel does not."""
    return (SYSFS / "module/amdgpu/version").read_text().strip()


def total_bytes(pci_address: str) -> int:
    return int((_card(pci_address) / "mem_info_vram_total").read_text())


def used_bytes(pci_address: str) -> int:
    return int((_card(pci_address) / "mem_info_vram_used").read_text())


def drives_display(pci_address: str) -> bool:
    connectors = _card(pci_address).glob("drm/card*/card*-*/enabled")
    return any(connector.read_text().strip() == "enabled" for connector in connectors)


def processes(pci_address: str) -> dict[int, int | None]:
    """Bytes by the host's id of each compute process that holds some, whoever owns it.

    A partitioned card counts as a whole, so no figure is given for what may be another partition.
    """
    gpu_ids = _gpu_ids(pci_address)
    holders: dict[int, int | None] = {}
    for process in (SYSFS / "class/kfd/kfd/proc").iterdir():
        if not process.name.isdigit():
            continue
        for gpu_id in gpu_ids:
            # The process has ended, or may not use this card.
            with contextlib.suppress(FileNotFoundError):
                if size_bytes := int((process / f"vram_{gpu_id}").read_text()):
                    holders[int(process.name)] = size_bytes if len(gpu_ids) == 1 else None
    return holders


def _card(pci_address: str) -> Path:
    return SYSFS / "bus/pci/devices" / pci_address


def _gpu_ids(pci_address: str) -> list[int]:
    """The compute driver's numbers for a card: one for each partition."""
    domain, bus, slot, _ = (int(part, 16) for part in pci_address.replace(".", ":").split(":"))
    gpu_ids = []
    for node in (SYSFS / "class/kfd/kfd/topology/nodes").iterdir():
        with contextlib.suppress(PermissionError):  # a card that this container was not given
            lines = (node / "properties").read_text().splitlines()
            facts = {name: int(value) for name, value in map(str.split, lines)}
            # A partition's number stands in for the PCI function, or lies above the bus.
            location = (facts["location_id"] & 0xFFFF) >> _FUNCTION_BITS
            gpu_id = int((node / "gpu_id").read_text())  # 0 is a CPU
            if gpu_id and (facts["domain"], location) == (domain, bus << 5 | slot):
                gpu_ids.append(gpu_id)
    if not gpu_ids:
        raise OSError(f"the kernel has no compute node at {pci_address}")
    return gpu_ids
