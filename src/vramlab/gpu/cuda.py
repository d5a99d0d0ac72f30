"""CUDA's driver API, in which the current device is the device of the current context."""

import ctypes
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from vramlab.gpu.driver import Driver
from vramlab.gpu.loaded import already_loaded

_RUNTIMES = ("libcudart.so.13", "libcudart.so.12", "cudart64_13.dll", "cudart64_12.dll")


class CudaDriver(Driver):
    vendor = "cuda"

    def __init__(self, library: ctypes.CDLL, path: str) -> None:
        super().__init__(library, path)
        self._contexts: dict[int, int] = {}
        self._retaining = threading.RLock()

    def context(self, device: int) -> int:
        """The device's primary context, which PyTorch uses too. It costs memory, so it is lazy."""
        if device not in self._contexts:
            with self._retaining:
                if device not in self._contexts:
                    self._contexts[device] = self._handle("retain_context", device)
        return self._contexts[device]

    def version(self) -> str:
        major, rest = divmod(self._int("version"), 1000)
        return f"{major}.{rest // 10}"

    def current_device(self) -> int | None:
        return self._int("get_device") if self._handle("get_context") else None

    def set_device(self, device: int) -> None:
        self.calls.check("set_context", self.context(device))

    @contextmanager
    def using(self, device: int) -> Iterator[None]:
        previous = self._handle("get_context")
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

    def copy_peer(
        self, to: int, to_device: int, source: int, source_device: int, size_bytes: int, stream: int
    ) -> None:
        ends = (to, self.context(to_device), source, self.context(source_device))
        self.calls.check("cuda_copy_peer", *ends, size_bytes, stream)

    def enable_peer(self, peer: int) -> None:
        self.calls.check("cuda_enable_peer", self.context(peer), 0)

    def disable_peer(self, peer: int) -> None:
        self.calls.check("cuda_disable_peer", self.context(peer))

    def _format_uuid(self, raw: bytes) -> str:
        return f"GPU-{uuid.UUID(bytes=raw)}"
