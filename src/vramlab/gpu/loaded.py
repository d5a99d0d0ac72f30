"""The vendors' library names, and finding a library that this process has already loaded.

`vramlab watch` loads this file in the application's interpreter, so it needs only the standard
library of Python 3.8.
"""

from __future__ import annotations

import ctypes
import os
import sys

LINUX_NAMES = {
    "cuda": ("libcuda.so.1",),
    "rocm": ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"),
}
WINDOWS_NAMES = {
    "cuda": ("nvcuda.dll",),
    "rocm": ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"),
}
NAMES = WINDOWS_NAMES if sys.platform == "win32" else LINUX_NAMES


def already_loaded(*names: str) -> ctypes.CDLL | None:
    """The first of these libraries that is in this process, without loading any."""
    for name in names:
        if sys.platform == "win32":
            get_module = ctypes.WinDLL("kernel32").GetModuleHandleW
            get_module.restype = ctypes.c_void_p
            if handle := get_module(name):
                return ctypes.CDLL(name, handle=handle)
        else:
            try:
                return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
            except OSError:
                continue
    return None
