"""Where virtual HIP does not give 7.2.4's recorded answer, by reason, and what it gives."""

DIFFERENCES = {
    # Virtual HIP must not end the process, so it refuses the call.
    "7.2.4 crashes": {
        "hipHostUnregister(registered() + 8 * KiB)": "1",
        "hipMemsetD16(block() + 3, 1, 7)": "1",
        "hipMemsetD32(block() + 3, 1, 8)": "1",
        "hipMemsetD32(block() + 2, 1, 8)": "1",
        "hipMemAddressFree(block(), MiB)": "1",
        "hipMemRetainAllocationHandle(OUT, block())": "1",
        "hipMemMap(reservation() + 15 * MiB, 2 * MiB, 0, handle(), 0)": "1",
        "hipStreamWaitEvent(stream(), event(), 1)": "1",
    },
    # 7.2.4 follows the freed pointer, so its answer is a matter of chance.
    "A destroyed stream": {
        "s = stream(); hipDeviceReset(); hipStreamQuery(s)": "0 400",
        "s = stream(); hipStreamDestroy(s); hipStreamDestroy(s)": "0 400",
        "s = stream(); hipStreamDestroy(s); hipStreamQuery(s)": "0 400",
        "s = stream(); hipStreamDestroy(s); hipStreamSynchronize(s)": "0 400",
        "s = stream(); p = block(); hipStreamDestroy(s); hipMemsetAsync(p, 1, 256, s)": "0 400",
        "s = stream(); hipStreamDestroy(s); hipMallocAsync(OUT, 256, s)": "0 400",
        "s = stream(); e = event(); hipStreamDestroy(s); hipEventRecord(e, s)": "0 400",
    },
    # HIP writes past the block, and leaves a freed block in a pool's list.
    "Other undefined behaviour": {
        "hipMemset2D(block(), MiB, 2, 100, 3)": "1",
        "q = pool(); p = pooled(MiB, q); hipHostUnregister(p); described(p)": "0 0:0:-2:0:0:0",
    },
    # Each is a switch of the machine, and off by default.
    "A defect of 7.2.4": {
        "p = block(2 * GiB); f = free_bytes(); hipMallocAsync(OUT, 3 * GiB, null); "
        "hipMemPoolTrimTo(default_pool(), 0); taken(f) > 0": "2 0 False",
        "f = free_bytes(); g = free_bytes(1); h = handle(128 * MiB, 1); "
        "taken(f); taken(g, 1)": "0 128",
        "p = mapping(); hipMemMap(p + 2 * MiB, 6 * MiB, 0, handle(6 * MiB), 0); "
        "hipMemSetAccess(p + 2 * MiB, 6 * MiB, access(), 1); "
        "hipMemSetAccess(p, 2 * MiB, access(), 1)": "0 0 0",
        "q = pool(); hipMemPoolSetAttribute(q, THRESHOLD, word(-1)); "
        "hipFreeAsync(pooled(127 * MiB, q), null); hipDeviceSynchronize(); "
        "pool_mib(q, RESERVED)": "0 0 0 128",
    },
    # Only 7.2.4 offers physical allocations on the host.
    "Not modelled": {"hipMemCreate(OUT, MiB, wanted(place=2), 0)": "801"},
}
