"""The plain witness and gates, which a script has. The suite's are thorough subclasses.

The difference is deliberate: a script has the card to itself, and has to stay short.
"""

import os
import time
from ctypes import CDLL, c_uint64
from pathlib import Path

from vramlab.gpu import Driver
from vramlab.gpu.smi_binding import AmdSmi, Nvml


class Witness:
    """Says what the process holds, whatever the target's books say."""

    smi_binding: Nvml | AmdSmi

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._late_s = 1.0  # ROCm gives memory back late

    def reading_bytes(self, device: int) -> int:
        """By the driver's account, which includes other processes: keep them off the card."""
        free_bytes, total_bytes = self._driver.memory_info(device)
        return total_bytes - free_bytes

    def settled_bytes(self, device: int) -> int:
        self._driver.synchronize(device)
        return self.reading_bytes(device)

    def lowest_bytes(self, device: int, hoped_bytes: int) -> int:
        used_bytes, deadline_s = self.settled_bytes(device), time.monotonic() + self._late_s
        while used_bytes > hoped_bytes and time.monotonic() < deadline_s:
            used_bytes = self.settled_bytes(device)
        return used_bytes

    def smi_bytes(self, device: int) -> int:
        return self.smi_binding.used_bytes(self._driver.pci_address(device))

    def resident_bytes(self) -> int:
        statm = Path("/proc/self/statm").read_text()  # Linux only
        return int(statm.split()[1]) * os.sysconf("SC_PAGESIZE")

    def available_host_bytes(self) -> int:
        if os.name == "nt":
            CDLL("kernel32").GlobalMemoryStatusEx(memory := (c_uint64 * 8)(64))
            return int(memory[2])
        meminfo = Path("/proc/meminfo").read_text()
        return int(meminfo.partition("MemAvailable:")[2].split()[0]) * 1024


class Gates:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def hold_back(self, stream: int) -> None:
        pause = (CDLL("kernel32").Sleep, 300) if os.name == "nt" else (CDLL(None).usleep, 300_000)
        self._driver.calls.check("call_on_stream", stream, *pause)  # for 0.3 s
