"""The lasting blocks that cuBLAS and cuBLASLt take from PyTorch's allocator.

cuBLAS cannot start here, so the calls with which PyTorch prepares a handle are answered in its
place. PyTorch's own code then pools the handles, and sizes, takes and releases their workspaces.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import warnings
from functools import cache
from typing import Any

import torch

from . import driver, linkage

_SETTERS = (b"cublasSetStream_v2", b"cublasSetWorkspace_v2", b"cublasSetMathMode")
# Zeros, in which NVIDIA's library finds a handle that is not initialised, and gives an error.
_HANDLE_BYTES = 1 << 16
_LT_SIZE_FUNCTION = "_ZN2at4cuda26getCUDABlasLtWorkspaceSizeEv"
# Until then cuBLASLt has a block of its own by default, and its handle takes cuBLAS's as well.
_BEFORE_UNIFIED = torch.__version__ < (2, 12)

_real_handle = torch._C._cuda_getCurrentBlasHandle
_real_clear = torch._C._cuda_clearCublasWorkspaces
_thread = threading.local()
_handles: list[mmap.mmap] = []
# PyTorch locks its pool around `_create`. A thread that waited for that would keep the GIL.
_pool_turn = threading.RLock()
# Stand-ins: PyTorch's function for these has no binding, and its OOM would abort under ctypes.
_lt_blocks: dict[tuple[int, int, int], torch.UntypedStorage] = {}


def install() -> None:
    torch._C._cuda_getCurrentBlasHandle = _current_handle
    torch._C._cuda_clearCublasWorkspaces = _clear
    # PyTorch never frees them at exit either, when a user's allocator may be gone.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_lt_blocks))


def take_for_cublas(device: int) -> int:
    """The calling thread's handle, with its block for the device's current stream."""
    if not _has_stand_in():
        return 0
    if device == torch._C._cuda_getDevice() and hasattr(_thread, "has_context"):
        return _current_handle()
    previous = torch.cuda._exchange_device(device)
    try:
        if not hasattr(_thread, "has_context"):  # or PyTorch would warn
            _thread.has_context = driver.make_context_current(device)
        return _current_handle()
    finally:
        torch.cuda._maybe_exchange_device(previous)


def take_handle_for_lt(device: int) -> int:
    return take_for_cublas(device) if _BEFORE_UNIFIED else threading.get_ident()


def take_for_lt(device: int) -> None:
    if _is_unified():
        take_for_cublas(device)
        return
    key = take_handle_for_lt(device), device, torch._C._cuda_getCurrentRawStream(device)
    if key not in _lt_blocks and hasattr(_library(), _LT_SIZE_FUNCTION):
        size_bytes = ctypes.PYFUNCTYPE(ctypes.c_size_t)((_LT_SIZE_FUNCTION, _library()))()
        _lt_blocks[key] = torch.UntypedStorage(size_bytes, device=torch.device("cuda", device))


def take_for_preferred(device: int) -> None:
    if _is_unified() or torch._C._get_blas_preferred_backend() != torch._C._BlasBackend.Cublaslt:
        take_for_cublas(device)
    else:
        take_for_lt(device)


def _current_handle() -> int:
    with _pool_turn:
        _has_stand_in()
        return int(_real_handle())


def _clear() -> None:
    _real_clear()
    _lt_blocks.clear()


@cache
def _is_unified() -> bool:
    setting = os.environ.get("TORCH_CUBLASLT_UNIFIED_WORKSPACE")
    return setting == "1" if setting in ("0", "1") else not _BEFORE_UNIFIED


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libtorch_cuda.so", mode=os.RTLD_NOLOAD)


@cache
def _has_stand_in() -> bool:
    # It does nothing and returns 0, without Python, in which a Ctrl-C would be swallowed.
    succeed = ctypes.CDLL(None).pthread_condattr_destroy
    functions = {b"cublasCreate_v2": _create, **dict.fromkeys(_SETTERS, succeed)}
    addresses = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in functions.items()}
    if linkage.redirect(_library(), addresses):  # type: ignore[arg-type]
        return True
    warnings.warn(
        "vramlab cannot reach cuBLAS in this build of torch, so peaks will lack its workspaces",
        RuntimeWarning,
        stacklevel=1,
    )
    return False


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))  # type: ignore[untyped-decorator]
def _create(handle: Any) -> int:
    _handles.append(memory := mmap.mmap(-1, _HANDLE_BYTES))
    handle[0] = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    return 0
