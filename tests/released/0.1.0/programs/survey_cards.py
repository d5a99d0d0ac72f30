"""Prints what CUDA shows of two cards under wsl, by the names of a machine file's keys."""

import json
from ctypes import CDLL, byref, c_float, c_int, c_size_t, c_uint64, c_void_p, create_string_buffer

MiB = 1 << 20
cuda, core = CDLL("libcuda.so.1"), CDLL("libvramlab_core.so")


def call(name, *arguments):
    assert cuda[name](*arguments) == 0, name


def get(name, *arguments, kind=c_void_p):
    call(name, byref(result := kind()), *arguments)
    return result


def attribute(number):
    return get("cuDeviceGetAttribute", number, 0, kind=c_int).value


def use(device):
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", device))


def taken_bytes():
    call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(total := c_size_t()))
    return total.value - free.value


def exhaust(function, *flags):
    taken = 0
    while cuda[function](byref(c_void_p()), c_size_t(32 * MiB), *flags) == 0:
        taken += 32 * MiB
    return taken


def bandwidth(source):
    target = get("cuMemAlloc_v2", c_size_t(4 * MiB))
    start, end = get("cuEventCreate", 0), get("cuEventCreate", 0)
    call("cuEventRecord", start, None)
    call("cuMemcpyHtoDAsync_v2", target, source, c_size_t(4 * MiB), None)
    call("cuEventRecord", end, None)
    call("cuEventSynchronize", end)
    call("cuMemFree_v2", target)
    return 4 * MiB / get("cuEventElapsedTime", start, end, kind=c_float).value * 1000


call("cuInit", 0)
call("cuDeviceGetName", name := create_string_buffer(80), 80, 0)
seen = {
    "device_name": name.value.decode(),
    "architecture": [attribute(75), attribute(76)],
    "multiprocessors": attribute(16),
    "memory": get("cuDeviceTotalMem_v2", 0, kind=c_size_t).value,
    "peer_access": get("cuDeviceCanAccessPeer", 0, 1, kind=c_int).value,
    "vmm": attribute(102),
    "pools": attribute(115),
}
use(0)
context_bytes = seen["context_cost"] = taken_bytes()

core.vramlab_set_kernel_cost(None, c_uint64(1000))  # starts the modelled clock
pinned = get("cuMemHostAlloc", c_size_t(4 * MiB), 0)
seen["link_bandwidth"] = bandwidth(pinned)
seen["pageable_bandwidth"] = bandwidth(create_string_buffer(4 * MiB))
call("cuMemFreeHost", pinned)

seen["pinned_limit"] = exhaust("cuMemHostAlloc", 0)
seen["memory_and_spill"] = exhaust("cuMemAlloc_v2")
use(1)
seen["neighbour_bytes"] = [taken_bytes() - context_bytes for _ in range(4)]
backed_bytes = 2 * context_bytes + seen["pinned_limit"] + seen["memory_and_spill"]
seen["host_backing"] = backed_bytes + exhaust("cuMemAlloc_v2")
print(json.dumps(seen))
