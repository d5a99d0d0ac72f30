"""driver on rocm breaks a rule: unmap and release return the memory.

Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run.
"""
import os
import sys
import time
from contextlib import contextmanager
from ctypes import CDLL, addressof, byref, c_int, c_uint64
from operator import eq, ge, le, ne

sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(2))  # cannot run

CONTROL = "--control" in sys.argv
MiB = 2**20
HIP = "amdhip64_7.dll" if os.name == "nt" else "libamdhip64.so.7"

def expect(rule, observed, relation, bound):
    holds = {"==": eq, "!=": ne, "<=": le, ">=": ge}[relation](observed, bound)
    print(f"{'ok' if holds else 'FAILED'}: {rule}: expected {relation} {bound}, {observed=}")
    if not holds:
        sys.exit(1)

def cannot_run(reason):
    print(f"cannot run: {reason}", file=sys.stderr)
    sys.exit(2)

def get(name, *args):
    call(name, byref(result := c_uint64()), *args)
    return result.value

def used_now(device):
    free_bytes, total_bytes = memory_info(device)
    return total_bytes - free_bytes

def used(device):
    """By the driver's account, which includes other processes: keep them off the card."""
    synchronize_device(device)
    return used_now(device)

def growth(device, since):
    deadline_s = time.monotonic() + 1  # ROCm gives memory back late
    while (grown := used(device) - since) > 4 * MiB and time.monotonic() < deadline_s:
        time.sleep(0.05)
    return grown

def set_device(device):
    call("hipSetDevice", device)

@contextmanager
def using(device):
    previous = get("hipGetDevice")
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)

def memory_info(device):
    free_bytes, total_bytes = c_uint64(), c_uint64()
    with using(device):
        call("hipMemGetInfo", byref(free_bytes), byref(total_bytes))
    return free_bytes.value, total_bytes.value

def synchronize_device(device):
    with using(device):
        call("hipDeviceSynchronize")

def attempt(name, *args):
    words = (c_uint64(arg) if isinstance(arg, int) else arg for arg in args)
    status = gpu[name](*words) if hasattr(gpu, name) else 801
    if status == 801:
        cannot_run(f"this driver does not offer {name}")
    return status

def call(name, *args):
    if status := attempt(name, *args):
        raise (MemoryError if status == 2 else RuntimeError)(f"{name} returned {status}")

def struct(kind, device):
    """The properties of pinned memory on the device, or read-write access for it."""
    fields = {"allocation": (1, 0, 1, device), "access": (1, device, 3)}[kind]
    host_memory.append((c_int * 8)(*fields))
    return addressof(host_memory[-1])

gpu = CDLL(os.environ.get("HIP_LIBRARY", HIP))  # give a full path if the system cannot find it
call("hipInit", 0)
host_memory = []

if CONTROL:
    cannot_run("no variant of these steps was found to pass")
set_device(0)
address1 = get("hipMemAddressReserve", 32 * MiB, 0, None, 0)
used1 = used(0)
struct1 = struct("allocation", 0)
handle1 = get("hipMemCreate", 32 * MiB, struct1, 0)
call("hipMemMap", address1, 32 * MiB, 0, handle1, 0)
struct2 = struct("access", 0)
call("hipMemSetAccess", address1, 32 * MiB, struct2, 1)
call("hipMemUnmap", address1, 32 * MiB)
call("hipMemRelease", handle1)
expect("unmap and release return the memory", growth(0, used1), "<=", 4 * MiB)
