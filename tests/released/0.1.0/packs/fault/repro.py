"""fault:free-booked-on-current-device 0.1.0 on cuda breaks a rule: the frees are booked on the
owner.

Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run. --control passes: the
owner is the current device.
"""
import os
import sys
from ctypes import CDLL, byref, c_uint64
from operator import eq, ge, le, ne

sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(2))  # cannot run
from vramlab.targets.registry import resolve

CONTROL = "--control" in sys.argv
MiB = 2**20

def expect(rule, observed, relation, bound):
    holds = {"==": eq, "!=": ne, "<=": le, ">=": ge}[relation](observed, bound)
    print(f"{'ok' if holds else 'FAILED'}: {rule}: expected {relation} {bound}, {observed=}")
    if not holds:
        sys.exit(1)

def get(name, *args):
    call(name, byref(result := c_uint64()), *args)
    return result.value

def call(name, *args):
    if status := gpu[name](*(c_uint64(arg) if isinstance(arg, int) else arg for arg in args)):
        raise (MemoryError if status == 2 else RuntimeError)(f"{name} returned {status}")

def set_device(device):
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", device))

def target_allocate(size_bytes, device, stream=0):
    return target.allocate(size_bytes, device, stream)

def target_free(address):
    target.free(address)

def counted(device):
    return target.counted_bytes(device)

gpu = CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
call("cuInit", 0)

set_device(0)
target = resolve("fault:free-booked-on-current-device").open("cuda")
counted1 = counted(0)
block1 = target_allocate(64 * MiB, device=0)
block2 = target_allocate(64 * MiB, device=0)
block3 = target_allocate(64 * MiB, device=0)
expect("the books count the three blocks", counted(0) - counted1, ">=", 192 * MiB)
set_device(0 if CONTROL else 1)
target_free(block1)
target_free(block2)
target_free(block3)
expect("the frees are booked on the owner", counted(0) - counted1, "==", 0)
