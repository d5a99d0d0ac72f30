"""Run as a script, before anything depends on a runtime: loads it, and fills some memory."""

import ctypes
import os
import sys


def main() -> None:
    hip = ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so")
    version, block, size = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_size_t(4096)
    for name, *arguments in (
        ("hipInit", 0),
        ("hipRuntimeGetVersion", ctypes.byref(version)),
        ("hipMalloc", ctypes.byref(block), size),
        ("hipMemset", block, 0, size),  # for which HIP compiles a kernel
        ("hipFree", block),
    ):
        if status := getattr(hip, name)(*arguments):
            hip.hipGetErrorName.restype = ctypes.c_char_p
            sys.exit(f"{name} gave {hip.hipGetErrorName(status).decode()}")
    print(f"\nvramlab-hip {version.value}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
