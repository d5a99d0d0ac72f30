"""NVML and AMD SMI through ctypes, by calls that start no runtime and create no context.

`vramlab watch` loads this file in the application's interpreter, and repro scripts are extracted
from it, so it needs only the standard library of Python 3.8. A call that fails raises OSError.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from ctypes import byref, c_char, c_char_p, c_uint, c_uint64, c_void_p
from importlib.util import find_spec

_NOT_AVAILABLE = (1 << 64) - 1
_TEXT_BYTES = 96


def normal_pci_address(text: bytes) -> str:
    """NVML pads the domain to eight digits and uses capitals; the runtimes do not."""
    domain, _, rest = text.decode().lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


def _load_first(*paths: str) -> ctypes.CDLL:
    for path in paths:
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    raise OSError(f"{paths[0].rpartition('/')[2]} was not found, or does not load")


def _package_folders(name: str) -> list[str]:
    package = find_spec(name)
    return list((package and package.submodule_search_locations) or [])


def _load_amd_smi() -> ctypes.CDLL:
    """That of ROCm's wheels, which has only a versioned name; then as AMD's package searches."""
    in_wheels = [
        f"{root}/lib/{name}"
        for root in _package_folders("_rocm_sdk_core")
        if os.access(f"{root}/lib", os.R_OK)
        for name in os.listdir(f"{root}/lib")  # noqa: PTH208
        if name.startswith("libamd_smi.so")
    ]
    chosen = os.getenv("ROCM_HOME", os.getenv("ROCM_PATH"))
    beside = [f"{each}/" for each in _package_folders("amdsmi")]
    folders = [f"{chosen}/lib/" if chosen else "", "", *beside, "/opt/rocm/lib/"]
    paths = in_wheels + [f"{each}libamd_smi.so" for each in folders]
    for path in paths:  # a second copy must not join one that is loaded already
        with contextlib.suppress(OSError, AttributeError):
            return ctypes.CDLL(path, os.RTLD_NOLOAD)
    return _load_first(*paths)


class NvmlPciInfo(ctypes.Structure):
    _fields_ = (("legacy_bus_id", c_char * 16), ("numbers", c_uint * 5), ("bus_id", c_char * 32))


class NvmlProcess(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("used_bytes", c_uint64), ("instance_ids", c_uint * 2))


class Nvml:
    vendor = "cuda"

    def __init__(self) -> None:
        older = os.path.expandvars("$ProgramFiles/NVIDIA Corporation/NVSMI/nvml.dll")
        paths = ["nvml.dll", older] if os.name == "nt" else ["libnvidia-ml.so.1"]
        self._smi = _load_first(*paths)
        self._call_smi("nvmlInit_v2")

    def pci_addresses(self) -> list[str]:
        count, card, pci = c_uint(), c_void_p(), NvmlPciInfo()
        self._call_smi("nvmlDeviceGetCount_v2", byref(count))
        addresses = []
        for index in range(count.value):
            # A container may list cards that it is not allowed to open.
            if not self._smi.nvmlDeviceGetHandleByIndex_v2(index, byref(card)):
                self._call_smi("nvmlDeviceGetPciInfo_v3", card, byref(pci))
                addresses.append(normal_pci_address(pci.bus_id))
        return addresses

    def card_handle(self, pci_address: str) -> c_void_p:
        card = c_void_p()
        self._call_smi("nvmlDeviceGetHandleByPciBusId_v2", pci_address.encode(), byref(card))
        return card

    def driver_version(self) -> str:
        return self._text("nvmlSystemGetDriverVersion")

    def card_name(self, pci_address: str) -> str:
        return self._text("nvmlDeviceGetName", self.card_handle(pci_address))

    def total_bytes(self, pci_address: str) -> int:
        memory = (c_uint64 * 3)()  # total, free, used
        self._call_smi("nvmlDeviceGetMemoryInfo", self.card_handle(pci_address), memory)
        return int(memory[0])

    def free_bytes(self, pci_address: str) -> int:
        memory = (c_uint64 * 3)()  # total, free, used
        self._call_smi("nvmlDeviceGetMemoryInfo", self.card_handle(pci_address), memory)
        return int(memory[1])

    def used_bytes(self, pci_address: str) -> int:
        memory = (c_uint64 * 5)(2 << 24 | 40)  # version and size, total, reserved, free, used
        self._call_smi("nvmlDeviceGetMemoryInfo_v2", self.card_handle(pci_address), memory)
        return int(memory[4])  # the call's first version adds what the driver reserves

    def drives_display(self, pci_address: str) -> bool:
        active = c_uint()
        self._call_smi("nvmlDeviceGetDisplayActive", self.card_handle(pci_address), byref(active))
        return bool(active.value)

    def processes(self, pci_address: str, kind: str) -> dict[int, int | None]:
        """Bytes by process id, for the kind `Compute` or `Graphics`. WDDM gives no bytes."""
        function = f"nvmlDeviceGet{kind}RunningProcesses_v3"
        card, count = self.card_handle(pci_address), c_uint()
        getattr(self._smi, function)(card, byref(count), None)  # refused, but it sets the count
        count.value = 2 * count.value + 8  # more may start in between
        # Twice the room, because one series of drivers wrote longer entries.
        entries = (NvmlProcess * (2 * count.value))()
        self._call_smi(function, card, byref(count), entries)
        return {
            entry.pid: None if entry.used_bytes == _NOT_AVAILABLE else entry.used_bytes
            for entry in entries[: count.value]
        }

    def _text(self, function: str, *card: c_void_p) -> str:
        text = ctypes.create_string_buffer(_TEXT_BYTES)
        self._call_smi(function, *card, text, _TEXT_BYTES)
        return text.value.decode(errors="replace")

    def _call_smi(self, function: str, *arguments: object) -> None:
        if status := getattr(self._smi, function)(*arguments):
            self._smi.nvmlErrorString.restype = c_char_p
            raise OSError(self._smi.nvmlErrorString(status).decode())


class AmdProcess(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 256),
        ("pid", c_uint),
        ("other_usage", c_uint64 * 11),
        ("vram_bytes", c_uint64),
        ("rest", c_char * 344),
    )


class AmdSmi:
    """Its structures change with each ROCm, so those of only one release are read here."""

    vendor = "rocm"

    def __init__(self) -> None:
        self.library = _load_amd_smi()
        self._call_smi("amdsmi_init", c_uint64(2))  # AMDSMI_INIT_AMD_GPUS

    def pci_addresses(self) -> list[str]:
        addresses, packed = [], c_uint64()
        for socket in self._handles("amdsmi_get_socket_handles"):
            for card in self._handles("amdsmi_get_processor_handles", socket):
                self._call_smi("amdsmi_get_gpu_device_bdf", card, byref(packed))
                bdf = packed.value
                address = f"{bdf >> 16:04x}:{bdf >> 8 & 255:02x}:{bdf >> 3 & 31:02x}.{bdf & 7:x}"
                addresses.append(address)
        return list(dict.fromkeys(addresses))  # the partitions of a card may share its address

    def card_handle(self, pci_address: str) -> c_void_p:
        domain, bus, slot, function = (int(n, 16) for n in pci_address.replace(".", ":").split(":"))
        bdf, card = c_uint64(domain << 16 | bus << 8 | slot << 3 | function), c_void_p()
        self._call_smi("amdsmi_get_processor_handle_from_bdf", bdf, byref(card))
        return card

    def total_bytes(self, pci_address: str) -> int:
        card, total = self.card_handle(pci_address), c_uint64()
        self._call_smi("amdsmi_get_gpu_memory_total", card, 0, byref(total))  # 0 is VRAM
        return total.value

    def used_bytes(self, pci_address: str) -> int:
        card, used = self.card_handle(pci_address), c_uint64()
        self._call_smi("amdsmi_get_gpu_memory_usage", card, 0, byref(used))  # 0 is VRAM
        return used.value

    def driver_version(self) -> str:
        self._require_known_structures()
        texts = ctypes.create_string_buffer(3 * 256)  # version, date, name
        card = self.card_handle(self.pci_addresses()[0])
        self._call_smi("amdsmi_get_gpu_driver_info", card, texts)
        return texts.value.decode(errors="replace")

    def processes(self, pci_address: str) -> dict[int, int | None]:
        self._require_known_structures()
        card, count = self.card_handle(pci_address), c_uint()
        self._call_smi("amdsmi_get_gpu_process_list", card, byref(count), None)
        count.value = 2 * count.value + 8  # more may start in between
        entries = (AmdProcess * count.value)()
        self._call_smi("amdsmi_get_gpu_process_list", card, byref(count), entries)
        return {entry.pid: entry.vram_bytes for entry in entries[: count.value]}

    def _release(self) -> tuple[int, int]:
        self._call_smi("amdsmi_get_lib_version", version := (c_uint * 16)())
        return version[0], version[1]

    def _require_known_structures(self) -> None:
        if (release := self._release()) != (26, 0):  # ROCm 7.0
            raise OSError(f"library {release[0]}.{release[1]} needs its own amdsmi package")

    def _handles(self, function: str, *socket: c_void_p) -> list[c_void_p]:
        count = c_uint()
        self._call_smi(function, *socket, byref(count), None)
        handles = (c_void_p * count.value)()
        self._call_smi(function, *socket, byref(count), handles)
        return [c_void_p(handle) for handle in handles]

    def _call_smi(self, function: str, *arguments: object) -> None:
        if status := getattr(self.library, function)(*arguments):
            self.library.amdsmi_status_code_to_string(status, byref(name := c_char_p()))
            raise OSError(f"Error code: {status} | {(name.value or b'').decode()}")
