"""torch_memory_saver's libraries, called as PyTorch's cache calls them inside a `region()`.

So the owner is current for an allocation and any device for a free, and nothing is asked for 0
bytes. PyTorch itself is left out, so that its cache neither hides a mistake nor adds one.
"""

from contextlib import suppress
from ctypes import CDLL, byref, c_size_t, c_void_p
from importlib import import_module, metadata

from vramlab import gpu
from vramlab.targets.protocols import Setup

_OUT_OF_MEMORY = 2


class Saver:
    _library: CDLL

    def __init__(self, setup: Setup) -> None:
        if setup.vendor != "cuda":
            raise NotImplementedError("torch_memory_saver's wheel holds only builds for CUDA")
        self._driver = gpu.load(setup.vendor)

    def pause(self) -> None:
        _raise_for(self._library.tms_pause(None))

    def resume(self) -> None:
        _raise_for(self._library.tms_resume(None))

    def _in_region(self) -> CDLL:
        self._library.tms_set_interesting_region(True)  # which lasts for this thread alone
        return self._library


class TorchMode(Saver):
    """`hook_mode = "torch"`: the two functions of a CUDAPluggableAllocator."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._library = _load("torch")
        self._library.tms_torch_malloc.restype = c_void_p
        self._requests: dict[int, tuple[c_size_t, int, c_void_p]] = {}

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        if size_bytes == 0:
            return 0
        request = (c_size_t(size_bytes), device, c_void_p(stream))
        with self._driver.using(device):
            address = self._in_region().tms_torch_malloc(*request)
        if not address:
            raise MemoryError(f"no room for {size_bytes} bytes on device {device}")
        self._requests[address] = request
        return int(address)

    def free(self, address: int) -> None:
        if address:
            self._in_region().tms_torch_free(c_void_p(address), *self._requests.pop(address))


class PreloadMode(Saver):
    """The default mode: its own cudaMalloc and cudaFree, which LD_PRELOAD would put first."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._library = _load("preload")

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        address = c_void_p()
        if size_bytes:
            with self._driver.using(device):
                _raise_for(self._in_region().cudaMalloc(byref(address), c_size_t(size_bytes)))
        return address.value or 0

    def free(self, address: int) -> None:
        if address:
            _raise_for(self._library.cudaFree(c_void_p(address)))


def _load(mode: str) -> CDLL:
    """The build for whichever CUDA runtime can be found, if need be with torch's help."""
    wheel = metadata.distribution("torch-memory-saver")
    names = [f"torch_memory_saver_hook_mode_{mode}_cu{major}.abi3.so" for major in (13, 12)]
    for _ in range(2):
        for name in names:
            try:
                return CDLL(str(wheel.locate_file(name)))
            except OSError as error:
                reason = str(error)
        with suppress(ImportError):
            import_module("torch")
    raise NotImplementedError(f"torch_memory_saver's library cannot be loaded: {reason}")


def _raise_for(status: int) -> None:
    if status:
        kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"torch_memory_saver returned CUDA error {status}")
