"""After PyTorch's cudaMallocAsync backend: the driver's pool, with recorded streams on top."""

import functools
from ctypes import byref, c_uint64

from .allocator import Allocator, Closes, CountsLive, Heap, RecordsStreams, Trims

RELEASE_THRESHOLD = 4


class PoolHeap(Heap):
    @functools.cached_property
    def pool(self):
        pool = c_uint64()
        self.gpu.check("cuDeviceGetDefaultMemPool", byref(pool), self.gpu.index)
        self.keep(pool, 2**64 - 1)
        return pool

    def keep(self, pool, size_bytes):
        threshold = c_uint64(size_bytes)
        self.gpu.check("cuMemPoolSetAttribute", pool, RELEASE_THRESHOLD, byref(threshold))

    def take(self, size_bytes, stream):
        return self.gpu.make("cuMemAllocFromPoolAsync", size_bytes, self.pool, stream)

    def give(self, block):
        for stream in block.recorded - {block.stream}:
            event = self.gpu.mark(stream)
            self.gpu.follow(block.stream, event)
            self.gpu.discard(event)
        self.gpu.give_back("cuMemFreeAsync", block.address, block.stream)

    def release(self):
        self.gpu.settle()
        self.gpu.wait()
        self.gpu.check("cuMemPoolTrimTo", self.pool, 0)

    def close(self):
        self.release()
        self.keep(self.pool, 0)


class AsyncPool(RecordsStreams, Trims, CountsLive, Closes, Allocator):
    heap_class = PoolHeap
