"""CUDA's driver API, in which the current device is the device of the current context."""

import ctypes
import functools
import uuid
from collections.abc import Iterator

from vramlab.gpu.driver import Driver, switch_of_device
from vramlab.gpu.loaded import already_loaded

_RUNTIMES = ("libcudart.so.13", "libcudart.so.12", "cudart64_13.dll", "cudart64_12.dll")


class CudaDriver(Driver):
    vendor = "cuda"
    _INTEGRATED_ATTRIBUTE = 18

    def __init__(self, library: ctypes.CDLL, path: str) -> None:
        super().__init__(library, path)
        # Each device's primary context, which PyTorch uses too. It costs memory, so it is lazy.
        self.context = functools.cache(lambda device: self.calls.get("retain_context", device))

    def version(self) -> str:
        major, rest = divmod(self.calls.get("version"), 1000)
        return f"{major}.{rest // 10}"

    def current_device(self) -> int | None:
        return self.calls.get("get_device") if self.calls.get("get_context") else None

    def is_current(self, device: int) -> bool:
        return self.calls.get("get_context") == self.context(device)

    def set_device(self, device: int) -> None:
        self.calls.check("set_context", self.context(device))

    @switch_of_device
    def using(self, device: int) -> Iterator[None]:
        previous = self.calls.get("get_context")
        self.set_device(device)
        try:
            yield
        finally:
            self.calls.check("set_context", previous)

    def take_pending_error(self) -> int:
        # The driver API keeps no last error, but the runtime above it does.
        runtime = already_loaded(*_RUNTIMES)
        return int(runtime.cudaGetLastError()) if runtime else 0

    def copy(self, destination: int, source: int, size_bytes: int, stream: int = 0) -> None:
        self.calls.check("cuda_copy", destination, source, size_bytes, stream)

    def _as_peer(self, device: int) -> int:
        return self.context(device)

    def _format_uuid(self, raw: bytes) -> str:
        return f"GPU-{uuid.UUID(bytes=raw)}"
