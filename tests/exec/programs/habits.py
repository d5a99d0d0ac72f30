"""Mistakes and their sound twins, through either vendor's C interface: `habits.py cuda|rocm`.

A comment gives the kind of entry that `--check` must have for a line. No other line may have one.
"""

import ctypes
import faulthandler
import mmap
import os
import sys
import tempfile
from ctypes import byref, c_size_t, c_void_p

PREFIX = {"cuda": "cuda", "rocm": "hip"}[sys.argv[1]]
LIBRARY = ctypes.CDLL({"cuda": "libcudart.so.13", "hip": "libamdhip64.so.7"}[PREFIX])
PAGE_BYTES = mmap.PAGESIZE
ANY_DIRECTION = 4
TOO_MUCH = c_size_t(1 << 44)


class Runtime:
    def __getattr__(self, name):
        return getattr(LIBRARY, PREFIX + name)


gpu = Runtime()


def on_device(size_bytes=4 * PAGE_BYTES):
    block = c_void_p()
    assert gpu.Malloc(byref(block), c_size_t(size_bytes)) == 0
    assert gpu.Memset(block, 7, c_size_t(size_bytes)) == 0
    return block


def pinned(size_bytes=4 * PAGE_BYTES):
    block = c_void_p()
    assert gpu.HostAlloc(byref(block), c_size_t(size_bytes), 0) == 0
    return (ctypes.c_ubyte * size_bytes).from_address(block.value)


def queue_copy(to, source, size_bytes):
    assert gpu.MemcpyAsync(to, source, c_size_t(size_bytes), ANY_DIRECTION, None) == 0


def downloads():
    host, device = pinned(), on_device()
    queue_copy(host, device, 100)
    assert host[99] == 0  # race
    gpu.DeviceSynchronize()
    queue_copy(host, device, 100)
    assert host[100] == 0  # the same page, and no byte of the copy
    gpu.DeviceSynchronize()
    assert host[99] == 7
    queue_copy(host, device, len(host))
    faulthandler.enable()
    host[-1] = 1  # race
    gpu.DeviceSynchronize()


def downloads_beside_sound_bytes():
    host, device, copy = pinned(), on_device(), ctypes.create_string_buffer(PAGE_BYTES)
    queue_copy(byref(host, 20), device, 4)
    assert [host[index] for index in (*range(20), *range(24, 99))] == [0] * 95
    assert ctypes.string_at(host, 20) == bytes(20)
    assert ctypes.CDLL(None).memcmp(host, copy, c_size_t(8)) == 0  # it may load more than that
    assert host[20] == 0  # race
    gpu.DeviceSynchronize()
    queue_copy(byref(host, 21), device, 1)  # no load begins at this byte
    ctypes.memmove(copy, host, 100)  # race
    gpu.DeviceSynchronize()
    queue_copy(device, host, 8)
    host[8] = 1
    host[7] = 1  # race
    gpu.DeviceSynchronize()


def download_beside_a_busy_host():
    host, device = pinned(), on_device()
    assert gpu.MemcpyAsync(host, device, c_size_t(4), ANY_DIRECTION, None) == 0  # unwatched
    assert sum(host[4] for _ in range(11_000)) == 0
    gpu.DeviceSynchronize()


def download_into_registered_memory():
    host = (ctypes.c_ubyte * (2 * PAGE_BYTES)).from_buffer(mmap.mmap(-1, 2 * PAGE_BYTES))
    assert gpu.HostRegister(host, c_size_t(len(host)), 0) == 0
    queue_copy(host, on_device(), len(host))
    assert host[5] == 0  # race
    gpu.DeviceSynchronize()
    assert gpu.HostUnregister(host) == 0


def uploads():
    host, device = pinned(64 * PAGE_BYTES), on_device(64 * PAGE_BYTES)
    queue_copy(device, host, len(host))
    assert host[9] == 0
    host[9] = 1  # race
    gpu.DeviceSynchronize()
    queue_copy(device, host, 100)
    host[100] = 1
    gpu.DeviceSynchronize()
    host[9] = 2


def files():
    host, device = pinned(), on_device()
    with tempfile.TemporaryFile(buffering=0) as file:
        assert gpu.MemcpyAsync(host, device, c_size_t(9), ANY_DIRECTION, None) == 0  # unwatched
        assert file.write(memoryview(host)[100:200]) == 100
        gpu.DeviceSynchronize()
        queue_copy(device, host, 100)
        file.seek(0)
        assert file.readinto(memoryview(host)[100:200]) == 100
        gpu.DeviceSynchronize()
        queue_copy(host, device, len(host))
        assert file.write(host) == len(host)  # race
    gpu.DeviceSynchronize()


def forked_helper():
    host = pinned()
    queue_copy(host, on_device(), 100)
    if not (child := os.fork()):
        os._exit(host[0])
    assert os.waitpid(child, 0)[1] == 0
    gpu.DeviceSynchronize()


def refusals():
    block = on_device()
    gpu.Free(block)
    gpu.Free(block)  # refused-call
    gpu.StreamDestroy(c_void_p(12345))  # refused-call
    gpu.HostRegister(pinned(), TOO_MUCH, 0)  # refused-call
    gpu.GetErrorString(gpu.Free(block))
    gpu.Free(block)
    gpu.GetLastError()
    assert gpu.Malloc(byref(block), TOO_MUCH) == 2
    assert gpu.Malloc(byref(block), c_size_t(64)) == 0
    gpu.MemsetAsync(block, 0, c_size_t(64), None)
    assert gpu.StreamQuery(None) == 600
    assert gpu.HostGetDevicePointer(byref(block), c_void_p(4096), 0) != 0
    gpu.Malloc(byref(block), TOO_MUCH)  # refused-call


def contexts():
    free_bytes, total_bytes = c_size_t(), c_size_t()
    gpu.SetDevice(1), gpu.MemGetInfo(byref(free_bytes), byref(total_bytes))  # idle-context
    gpu.SetDevice(2)
    on_device()
    gpu.SetDevice(0)


def loops():
    size, block, cache = c_size_t(PAGE_BYTES), c_void_p(), []
    for _ in range(40):
        gpu.Malloc(byref(block), size)  # growth
        gpu.Memset(block, 0, size)
        gpu.HostAlloc(byref(block), size, 0)  # growth
        gpu.Malloc(byref(block), size)
        cache.append(c_void_p(block.value))
        if len(cache) > 25:
            gpu.Free(cache.pop(0))
        gpu.DeviceSynchronize()


for habit in (downloads, download_into_registered_memory, uploads, files, forked_helper):
    habit()
for habit in (downloads_beside_sound_bytes, download_beside_a_busy_host):
    habit()
for habit in (contexts, loops, refusals):
    habit()
print("done")
