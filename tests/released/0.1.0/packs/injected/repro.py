"""fault:failed-map-leaks-its-handle 0.1.0 on cuda breaks a rule: nothing is lost when call 3
fails.

Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run. --control passes: no
driver call is made to fail.
"""
import json
import os
import sys
from collections import namedtuple
from contextlib import contextmanager
from ctypes import CDLL, byref, c_char_p, c_uint64
from operator import eq, ge, le, ne

sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(2))  # cannot run
from vramlab.targets.registry import resolve

CONTROL = "--control" in sys.argv
KiB = 2**10
MiB = 2**20
Stream = namedtuple("Stream", "device raw")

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

def new_stream(device, *, default=False):
    return Stream(device, 0 if default else create_stream(device))

def synchronize(stream=None):
    if stream:
        return synchronize_stream(stream)
    for device in [0]:
        synchronize_device(device)
    return None

def virtual_driver():
    try:
        core = CDLL("libvramlab_core.so", mode=os.RTLD_NOLOAD)
    except (OSError, AttributeError):
        cannot_run("only virtual GPUs can show this; run it under vramlab exec")
    core.vramlab_report.restype = c_char_p
    return core

def ledger(entry):
    value = json.loads(virtual_driver().vramlab_report(1, 0))[entry]
    return sum(value) if isinstance(value, list) else value

def inject(kind, nth=1, *, persistent=False):
    """Make the nth driver call of this kind fail, and if `persistent` every later one."""
    virtual_driver().vramlab_inject(kind.encode(), c_uint64(nth), persistent, 0)

def injected_count():
    return virtual_driver().vramlab_injected_count()

def stop_injecting():
    injected = injected_count()
    virtual_driver().vramlab_clear_injection()
    return injected

def call(name, *args):
    if status := gpu[name](*(c_uint64(arg) if isinstance(arg, int) else arg for arg in args)):
        raise (MemoryError if status == 2 else RuntimeError)(f"{name} returned {status}")

def set_device(device):
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", device))

@contextmanager
def using(device):
    previous = get("cuCtxGetCurrent")
    set_device(device)
    try:
        yield
    finally:
        call("cuCtxSetCurrent", previous)

def create_stream(device):
    with using(device):
        return get("cuStreamCreate", 1)  # non-blocking

def synchronize_stream(stream):
    with using(stream.device):
        call("cuStreamSynchronize", stream.raw)

def synchronize_device(device):
    with using(device):
        call("cuCtxSynchronize")

class Block:
    def __init__(self, size_bytes, stream, address=None):
        self.size_bytes, self.stream, self.address, self.pattern = size_bytes, stream, address, []

    def __repr__(self):
        return f"{self.size_bytes} bytes at {self.address:#x}"

def blocks_of(held):
    """A block that was refused has no address, and steps on it do nothing."""
    blocks = held if isinstance(held, list) else [held]
    return [block for block in blocks if block.address is not None]

def allocate(size_bytes, stream, *, may_refuse=False):
    try:
        block = Block(size_bytes, stream, target_allocate(size_bytes, *stream))
    except MemoryError:
        if may_refuse:
            return Block(size_bytes, stream)
        raise
    if size_bytes and not block.address:
        raise RuntimeError(f"the target returned {block.address!r} instead of raising MemoryError")
    live[block] = None
    return block

def allocate_through_faults(size_bytes, stream):
    try:
        return allocate(size_bytes, stream)
    except Exception:
        if not injected_count():
            raise
        return Block(size_bytes, stream)

def free(held):
    for block in blocks_of(held):
        del live[block]
        target_free(block.address)

def target_allocate(size_bytes, device, stream=0):
    return target.allocate(size_bytes, device, stream)

def target_free(address):
    target.free(address)

def trim():
    if hasattr(target, "trim"):
        target.trim()

gpu = CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
call("cuInit", 0)
live = {}  # a set that keeps its order

set_device(0)
target = resolve("fault:failed-map-leaks-its-handle").open("cuda")
stream1 = new_stream(0)
allocate(4 * KiB, stream1)
synchronize()
trim()
ledger1 = ledger("device_bytes")
if not CONTROL:
    inject("any", 3, persistent=True)
block1 = allocate_through_faults(7 * MiB, stream1)
stop_injecting()
free(block1)
synchronize()
trim()
expect("nothing is lost when call 3 fails", ledger("device_bytes"), "<=", ledger1)
