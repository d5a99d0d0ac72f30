"""A race through either vendor's driver alone: `raw_driver.py cuda|rocm racy|ordered ENDING`."""

import ctypes
import os
import signal
import sys

vendor, ordering, ending = sys.argv[1:]
SIZE_BYTES = ctypes.c_size_t(4 << 20)
NON_BLOCKING = 1

if vendor == "cuda":
    gpu = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    assert gpu.cuInit(0) == gpu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert gpu.cuCtxSetCurrent(context) == 0
    allocate, fill = gpu.cuMemAlloc_v2, gpu.cuMemsetD8Async
    create_stream, synchronize = gpu.cuStreamCreate, gpu.cuStreamSynchronize
else:
    gpu = ctypes.CDLL("libamdhip64.so.7")
    allocate, fill = gpu.hipMalloc, gpu.hipMemsetAsync
    create_stream, synchronize = gpu.hipStreamCreateWithFlags, gpu.hipStreamSynchronize

block, first, second = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
assert allocate(ctypes.byref(block), SIZE_BYTES) == 0  # allocation
for stream in (first, second):
    assert create_stream(ctypes.byref(stream), NON_BLOCKING) == 0
assert fill(block, 1, SIZE_BYTES, first) == 0  # first write
if ordering == "ordered":
    assert synchronize(first) == 0
assert fill(block, 2, SIZE_BYTES, second) == 0  # second write

if ending == "_exit":
    if os.fork():
        os.wait()
    os._exit(0)
if ending == "exec":
    os.execvp("true", ["true"])
if ending == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
