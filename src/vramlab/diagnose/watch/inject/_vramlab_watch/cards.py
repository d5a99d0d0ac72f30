"""Reading the cards through ctypes, by calls that start no runtime and create no context."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WINDOWS = sys.platform == "win32"
_CUDA = ("nvcuda.dll",) if _WINDOWS else ("libcuda.so.1",)
_HIP = (
    ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll")
    if _WINDOWS
    else ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so")
)
_NOT_AVAILABLE = (1 << 64) - 1
_MAX_PROCESSES = 256
_POOL_ATTRIBUTES = {"reserved_bytes": 5, "allocated_bytes": 7, "peak_allocated_bytes": 8}
# Where vramlab_ledger keeps pinned_bytes, in 64-bit words.
_LEDGER_PINNED_WORD = 33


def loaded(*names: str) -> ctypes.CDLL | None:
    """The first of these libraries that the application has loaded."""
    for name in names:
        if sys.platform == "win32":
            get_module = ctypes.WinDLL("kernel32").GetModuleHandleW
            get_module.restype = c_void_p
            handle = get_module(name)
            if handle:
                return ctypes.CDLL(name, handle=handle)
        else:
            try:
                return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
            except OSError:
                continue
    return None


def _load(*names: str) -> ctypes.CDLL:
    for name in names[:-1]:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return ctypes.CDLL(names[-1])


def _check(status: int) -> None:
    if status:
        raise OSError(f"status {status}")


def _pci_address(text: bytes) -> str:
    """NVML pads the domain to eight digits and uses capitals; the runtimes do not."""
    domain, _, rest = text.decode().lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


class _NvmlProcess(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("used_bytes", c_uint64), ("instance_ids", c_uint * 2))


class Nvml:
    vendor = "cuda"

    def __init__(self) -> None:
        self._nvml = nvml = _load("nvml.dll" if _WINDOWS else "libnvidia-ml.so.1")
        _check(nvml.nvmlInit_v2())
        count = c_uint()
        _check(nvml.nvmlDeviceGetCount_v2(byref(count)))
        self.handles: dict[str, c_void_p] = {}
        for index in range(count.value):
            handle, pci = c_void_p(), ctypes.create_string_buffer(256)
            # A container may list cards that it is not allowed to open.
            if not nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(handle)):
                _check(nvml.nvmlDeviceGetPciInfo_v3(handle, pci))
                self.handles[_pci_address(pci.raw[36:68].partition(b"\0")[0])] = handle

    def driver_version(self) -> str | None:
        text = ctypes.create_string_buffer(96)
        return None if self._nvml.nvmlSystemGetDriverVersion(text, 96) else text.value.decode()

    def read(self, address: str) -> dict[str, Any]:
        handle, name = self.handles[address], ctypes.create_string_buffer(96)
        self._nvml.nvmlDeviceGetName(handle, name, 96)
        card: dict[str, Any] = {"name": name.value.decode(errors="replace")}
        memory = (c_uint64 * 3)()
        if not self._nvml.nvmlDeviceGetMemoryInfo(handle, memory):
            card.update(total_bytes=memory[0], used_bytes=memory[0] - memory[1])
        card["processes"] = self._processes(handle)
        return card

    def _processes(self, handle: c_void_p) -> dict[int, int]:
        found = {}
        for kind in ("Compute", "Graphics"):
            ask = getattr(self._nvml, f"nvmlDeviceGet{kind}RunningProcesses_v3", None)
            # Twice the room, because one series of drivers wrote longer entries.
            count, entries = c_uint(_MAX_PROCESSES), (_NvmlProcess * (2 * _MAX_PROCESSES))()
            if ask is not None and not ask(handle, byref(count), entries):
                found.update({entry.pid: entry.used_bytes for entry in entries[: count.value]})
        return {pid: used for pid, used in found.items() if used != _NOT_AVAILABLE}


class AmdSmi:
    """Only calls whose arguments are plain numbers: AMD SMI's structures change with each ROCm."""

    vendor = "rocm"

    def __init__(self) -> None:
        root = os.environ.get("ROCM_PATH", "/opt/rocm")
        self._smi = smi = _load("libamd_smi.so", f"{root}/lib/libamd_smi.so")
        _check(smi.amdsmi_init(c_uint64(2)))  # AMDSMI_INIT_AMD_GPUS
        self.handles: dict[str, c_void_p] = {}
        for socket in self._list(smi.amdsmi_get_socket_handles):
            for handle in self._list(smi.amdsmi_get_processor_handles, socket):
                packed = c_uint64()
                _check(smi.amdsmi_get_gpu_device_bdf(handle, byref(packed)))
                bdf = packed.value
                address = f"{bdf >> 16:04x}:{bdf >> 8 & 255:02x}:{bdf >> 3 & 31:02x}.{bdf & 7:x}"
                self.handles[address] = handle

    @staticmethod
    def _list(ask: Any, *owner: c_void_p) -> list[c_void_p]:
        count = c_uint()
        _check(ask(*owner, byref(count), None))
        handles = (c_void_p * count.value)()
        _check(ask(*owner, byref(count), handles))
        return [c_void_p(handle) for handle in handles]

    def driver_version(self) -> str | None:
        return None

    def read(self, address: str) -> dict[str, Any]:
        handle, total, used = self.handles[address], c_uint64(), c_uint64()
        _check(self._smi.amdsmi_get_gpu_memory_total(handle, 0, byref(total)))
        _check(self._smi.amdsmi_get_gpu_memory_usage(handle, 0, byref(used)))
        return {"total_bytes": total.value, "used_bytes": used.value}


class Runtime:
    """The CUDA driver or the HIP runtime, once the application has brought it in."""

    def __init__(self) -> None:
        self._cuda: ctypes.CDLL | None = None
        self._hip: ctypes.CDLL | None = None
        self._addresses: dict[int, str] = {}

    def vendor(self) -> str | None:
        self._cuda = self._cuda or loaded(*_CUDA)
        # Before cuInit this fails, and does nothing else.
        if self._cuda and not self._cuda.cuDeviceGetCount(byref(c_int())):
            return "cuda"
        self._hip = self._hip or loaded(*_HIP)
        return "rocm" if self._hip else None

    def addresses(self, vendor: str, *, hip_is_started: bool) -> dict[int, str]:
        """PCI addresses by the application's own numbering. Any HIP call would start HIP."""
        if self._addresses or (vendor == "rocm" and not hip_is_started):
            return self._addresses
        library, prefix = (self._cuda, "cu") if vendor == "cuda" else (self._hip, "hip")
        count, text = c_int(), ctypes.create_string_buffer(32)
        counter = "cuDeviceGetCount" if vendor == "cuda" else "hipGetDeviceCount"
        _check(getattr(library, counter)(byref(count)))
        found = {}
        for device in range(count.value):
            _check(getattr(library, f"{prefix}DeviceGetPCIBusId")(text, 32, device))
            found[device] = _pci_address(text.value)
        self._addresses = found
        return found

    def has_context(self, device: int) -> bool:
        active = c_int()
        if self._cuda:
            self._cuda.cuDevicePrimaryCtxGetState(device, byref(c_uint()), byref(active))
        return bool(active.value)

    def default_pool(self, device: int) -> dict[str, int]:
        """What PyTorch itself reports under cudaMallocAsync."""
        assert self._cuda is not None
        pool, value = c_void_p(), c_uint64()
        _check(self._cuda.cuDeviceGetDefaultMemPool(byref(pool), device))
        figures = {}
        for name, attribute in _POOL_ATTRIBUTES.items():
            _check(self._cuda.cuMemPoolGetAttribute(pool, attribute, byref(value)))
            figures[name] = value.value
        return figures

    def ledger_pinned_bytes(self) -> int | None:
        """Only a virtual driver says how much is pinned."""
        read = getattr(self._cuda or self._hip, "vramlab_read_ledger", None)
        words = (c_uint64 * 256)()
        return None if read is None or read(words) else int(words[_LEDGER_PINNED_WORD])
