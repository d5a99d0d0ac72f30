"""comfy-aimdo 0.4.15 on rocm breaks a rule: the frees are booked on the owner.

Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run. --control passes: the
owner is the current device.
"""
import os
import sys
from ctypes import CDLL, byref, c_uint64
from operator import eq, ge, le, ne

sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(2))  # cannot run
from comfy_aimdo import control as aimdo

CONTROL = "--control" in sys.argv
MiB = 2**20
HIP = "amdhip64_7.dll" if os.name == "nt" else "libamdhip64.so.7"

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
        gpu.hipGetLastError()
        raise (MemoryError if status == 2 else RuntimeError)(f"{name} returned {status}")

def set_device(device):
    call("hipSetDevice", device)

def counted(device):
    return aimdo.lib.get_total_vram_usage(aimdo.get_devctx(device))

gpu = CDLL(os.environ.get("HIP_LIBRARY", HIP))  # give a full path if the system cannot find it
call("hipInit", 0)

set_device(0)
if not (aimdo.init("rocm") and aimdo.init_devices(range(2))):
    raise RuntimeError("comfy-aimdo did not start")
counted1 = counted(0)
block1 = get("hipMalloc", 64 * MiB)
block2 = get("hipMalloc", 64 * MiB)
block3 = get("hipMalloc", 64 * MiB)
expect("the books count the three blocks", counted(0) - counted1, ">=", 192 * MiB)
set_device(0 if CONTROL else 1)
call("hipFree", block1)
call("hipFree", block2)
call("hipFree", block3)
expect("the frees are booked on the owner", counted(0) - counted1, "==", 0)
