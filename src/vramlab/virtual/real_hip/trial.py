"""Run as a script, before anything depends on a runtime: loads it, and fills some memory."""

import ctypes
import sys


def main() -> None:
    try:
        hip = ctypes.CDLL("libamdhip64.so")
    except OSError as error:
        sys.exit(str(error))
    if not hasattr(hip, "hipRuntimeGetVersion"):
        print("\nvramlab-hip none")
        return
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
    main()
