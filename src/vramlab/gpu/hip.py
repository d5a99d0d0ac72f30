"""HIP's runtime API, in which every thread has a current device."""

from collections.abc import Iterator
from contextlib import contextmanager

from vramlab.gpu import abi
from vramlab.gpu.driver import Driver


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

    def set_device(self, device: int) -> None:
        self.calls.check("set_device", device)

    @contextmanager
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

    def _as_peer(self, device: int) -> int:
        return device

    def _format_uuid(self, raw: bytes) -> str:
        return "GPU-" + raw.rstrip(b"\0").decode("ascii", errors="replace")
