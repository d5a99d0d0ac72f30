"""Each line with a comment is a finding of that kind."""

import ctypes

hip, SIZE = ctypes.CDLL("libamdhip64.so"), ctypes.c_size_t(1 << 20)
block, pinned, one, other, event = (ctypes.c_void_p() for _ in range(5))
hip.hipMalloc(ctypes.byref(block), SIZE)
hip.hipHostMalloc(ctypes.byref(pinned), SIZE, 0)
hip.hipStreamCreateWithFlags(ctypes.byref(one), 1)
hip.hipStreamCreateWithFlags(ctypes.byref(other), 1)
hip.hipEventCreate(ctypes.byref(event))

hip.hipMemsetAsync(block, 1, SIZE, one)
hip.hipEventRecord(event, one)
hip.hipMemsetAsync(block, 2, SIZE, other)  # race
hip.hipDeviceSynchronize()

hip.hipMemcpyAsync(pinned, block, SIZE, 2, one)
ctypes.string_at(pinned, 8)  # race
hip.hipStreamSynchronize(one)
ctypes.string_at(pinned, 8)
hip.hipFreeAsync(block, one)
hip.hipStreamSynchronize(one)
hip.hipHostFree(pinned)
