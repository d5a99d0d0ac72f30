"""Numba's built-in memory manager, which collects frees and makes them in batches."""

from typing import Any

from numba import cuda

from vramlab.targets.adapters.cuda_core.resources import driver_for_cuda_core
from vramlab.targets.protocols import Setup

_OUT_OF_MEMORY = 2


class MemoryManager:
    def __init__(self, setup: Setup) -> None:
        self._driver = driver_for_cuda_core(setup)  # on which Numba is built
        self._contexts: dict[int, Any] = {}
        self._pointers: dict[int, Any] = {}

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        if size_bytes == 0:  # as for an empty device array
            return 0
        with self._driver.using(device):
            context = self._contexts[device] = cuda.gpus[device].get_primary_context()
            context.prepare_for_use()
            try:
                pointer = context.memalloc(size_bytes)
            except cuda.cudadrv.driver.CudaAPIError as error:
                if error.code == _OUT_OF_MEMORY:
                    raise MemoryError(str(error)) from None
                raise
        self._pointers[int(pointer.device_pointer)] = pointer
        return int(pointer.device_pointer)

    def free(self, address: int) -> None:
        self._pointers.pop(address, None)  # the last reference

    def trim(self) -> None:
        for device, context in list(self._contexts.items()):
            with self._driver.using(device):
                context.memory_manager.deallocations.clear()
