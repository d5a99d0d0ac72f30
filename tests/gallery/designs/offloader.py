"""What the offloaders share: a load that fails keeps nothing, and an unload waits first."""

import ctypes

from .driver import Device


def host_address(weight):
    return ctypes.addressof(ctypes.c_char.from_buffer(weight)) if weight else 0


class Model:
    """A design adds `prepare(budget_bytes, pinned, async_copies)`, `run` and `release()`."""

    def __init__(self, offloader, gpu, weights):
        self.offloader, self.gpu, self.weights = offloader, gpu, list(weights)

    def largest_bytes(self, budget_bytes):
        size_bytes = max(map(len, self.weights), default=0)
        if size_bytes > budget_bytes:
            raise MemoryError(f"a weight of {size_bytes} bytes is over the budget")
        return size_bytes

    def allocate(self, size_bytes):
        self.gpu.settle()
        if not (address := self.gpu.make("cuMemAlloc_v2", size_bytes or 1)):
            raise MemoryError(f"no room for {size_bytes} bytes on device {self.gpu.index}")
        return address

    def upload(self, address, layer, stream, source=None):
        if weight := self.weights[layer]:
            source = source or host_address(weight)
            self.gpu.check("cuMemcpyHtoDAsync_v2", address, source, len(weight), stream)

    def unload(self):
        self.gpu.wait()
        self.release()
        self.gpu.settle()
        self.weights = []


class Offloader:
    model_class: type[Model]

    def __init__(self, setup):
        self.gpus = [Device(setup, index) for index in range(setup.device_count)]

    def load(self, weights, *, device, budget_bytes, pinned, async_copies):
        model = self.model_class(self, self.gpus[device], weights)
        try:
            model.prepare(budget_bytes, pinned, async_copies)
        except BaseException:
            model.unload()
            raise
        return model
