"""HIP's runtime API, in which every thread has a current device."""

from collections.abc import Iterator
from ctypes import byref, c_size_t

from vramlab.gpu import abi
from vramlab.gpu.driver import Driver, switch_of_device


def spell_version(number: int) -> str:
    major, rest = divmod(number, 10_000_000)
    minor, patch = divmod(rest, 100_000)
    return f"{major}.{minor}.{patch}"


class HipDriver(Driver):
    vendor = "rocm"
    _INTEGRATED_ATTRIBUTE = 16

    def version(self) -> str:
        return spell_version(self.calls.get("version"))

    def current_device(self) -> int:
        return self.calls.get("get_device")

    def is_current(self, device: int) -> bool:
        return self.calls.get("get_device") == device

    def set_device(self, device: int) -> None:
        self.calls.check("set_device", device)

    @switch_of_device
    def using(self, device: int) -> Iterator[None]:
        previous = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(previous)

    def take_pending_error(self) -> int:
        return self.calls.status("take_last_error")

    def copy(self, destination: int, source: int, size_bytes: int, stream: int = 0) -> None:
        self.calls.check("hip_copy", destination, source, size_bytes, abi.HIP_COPY_DEFAULT, stream)

    def map(self, address: int, size_bytes: int, handle: int) -> None:
        """hipMemMap reports success when the runtime below it refuses, so this looks."""
        self.calls.check("map", address, size_bytes, 0, handle, 0)
        # Not the first byte, which ROCr also takes for the end of the mapping before it.
        flags, device = c_size_t(), abi.Location(abi.LOCATION_TYPE_DEVICE, 0)
        if self.calls.status("get_access", byref(flags), byref(device), address + 1) != 1:
            return
        # The versions that were examined take a reference for the mapping, and never drop it.
        if 60_300_000 <= self.calls.get("version") < 70_300_000:
            self.calls.status("release", handle)
        raise self.calls.error("map", 2)

    def _as_peer(self, device: int) -> int:
        return device

    def _format_uuid(self, raw: bytes) -> str:
        return "GPU-" + raw.rstrip(b"\0").decode("ascii", errors="replace")
