"""What a command under `vramlab exec` finds around it, besides the vendor's libraries."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from vramlab.virtual import launch

_NVCC_VARIABLE = "NVCC_APPEND_FLAGS"
_SHARED_RUNTIME_FLAG = "-cudart shared"  # the default, static one cannot run on virtual GPUs
_MACHINE_FILE_NAME = b"vramlab-machine"  # native/core/sharing/commons.cpp opens no other
_CLOSE_ON_EXEC = 1


@contextmanager
def around(env: Mapping[str, str], vendor: str, platform: str) -> Iterator[dict[str, str]]:
    """`env`, a virtual machine's, for a command whose processes all share that machine."""
    child = dict(env)
    if vendor == "cuda":
        child["PATH"] = f"{launch.library_dir(vendor) / 'bin'}:{child.get('PATH', os.defpath)}"
        if _SHARED_RUNTIME_FLAG not in (flags := child.get(_NVCC_VARIABLE, "")):
            child[_NVCC_VARIABLE] = f"{flags} {_SHARED_RUNTIME_FLAG}".lstrip()
    if platform == "wsl":
        library = launch.core_library().parent / "wsl" / launch.WSL_LIBRARY
        child["LD_PRELOAD"] += f":{launch.preload_entry(library)}"
        child["LD_LIBRARY_PATH"] += f":{library.parent}"
        child.setdefault(*launch.WSL_DISTRIBUTION)
    # conda's Python has no os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(_MACHINE_FILE_NAME, _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        place = f"{os.getpid()}:{descriptor}:{os.fstat(descriptor).st_ino}"
        yield child | {launch.SHARED_VARIABLE: place}
    finally:
        os.close(descriptor)
