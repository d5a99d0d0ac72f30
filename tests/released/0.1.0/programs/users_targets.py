"""An allocator with the optional members, and an offloader that streams one weight at a time."""

from ctypes import CDLL, byref, c_char, c_size_t, c_void_p

import vramlab
from vramlab.targets import AllocatorTarget, OffloadedModel, OffloaderTarget, Setup


class Allocator(AllocatorTarget):
    rejects_bad_frees = True

    def __init__(self, setup):
        assert isinstance(setup, Setup)
        assert (setup.vendor, setup.device_count) == ("cuda", 2)
        self.inner = vramlab.Allocator(vendor=setup.vendor)

    def allocate(self, size_bytes, device, stream):
        return self.inner.allocate(size_bytes, device=device, stream=stream)

    def free(self, address):
        self.inner.free(address)

    def record_stream(self, address, stream):
        self.inner.record_stream(address, stream)

    def trim(self):
        self.inner.trim()

    def counted_bytes(self, device):
        return self.inner.stats(device).allocated_bytes

    def reserved_bytes(self, device):
        return self.inner.stats(device).reserved_bytes

    def set_budget(self, device, budget_bytes):
        self.inner.set_budget(device, budget_bytes)

    def close(self):
        self.inner.close()


class Model(OffloadedModel):
    def __init__(self, owner, weights, device):
        self.owner, self.weights, self.device = owner, weights, device

    def run(self, stream, visit):
        for layer, weight in enumerate(self.weights):
            address = self.owner.allocate(len(weight), self.device, stream)
            self.owner.upload(address, weight, self.device, stream)
            visit(layer, address)
            self.owner.free(address)

    def unload(self):
        self.owner.trim()


class Offloader(OffloaderTarget):
    def __init__(self, setup):
        self.cuda, self.memory = CDLL(setup.library_path), Allocator(setup)
        self.allocate, self.free = self.memory.allocate, self.memory.free
        self.trim, self.close = self.memory.trim, self.memory.close

    def load(self, weights, *, device, budget_bytes, pinned, async_copies):
        return Model(self, weights, device)

    def upload(self, address, weight, device, stream):
        context, source = c_void_p(), (c_char * len(weight)).from_buffer(weight)
        self.cuda.cuDevicePrimaryCtxRetain(byref(context), device)
        self.cuda.cuCtxPushCurrent_v2(context)
        words = c_void_p(address), source, c_size_t(len(weight)), c_void_p(stream)
        assert self.cuda.cuMemcpyHtoDAsync_v2(*words) == 0
        self.cuda.cuCtxPopCurrent_v2(byref(context))


def offloader(setup):
    return Offloader(setup)
