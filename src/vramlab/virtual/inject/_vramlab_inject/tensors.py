"""Telling `--check` which line holds which tensors. The driver sees only the allocator's cache."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, Callable

import torch

from .sites import check_library, current_site, is_inside_pytorchs

# Every tensor on a device starts as one of these, an operator's results included.
_FACTORIES = ("empty.memory_format", "empty_strided")
# What these allocate is a model or its optimizer's state.
_BUILDERS = frozenset({"__init__", "_apply", "_init_group"})


class _StorageWatch(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address",)
    address: int


_kernels: dict[str, Callable[..., Any]] = {}
_watches: dict[int, _StorageWatch] = {}
# Filled without running Python, in which a Ctrl-C during a tensor's release would be swallowed.
_released: list[_StorageWatch] = []


def tracking_kernels() -> dict[str, Callable[..., Any]]:
    check = check_library()
    if check is None or not hasattr(torch.library, "get_kernel"):
        return {}
    address = ctypes.c_uint64
    check.vramlab_check_tensor.argtypes = ctypes.c_int, address, ctypes.c_size_t, ctypes.c_char_p
    check.vramlab_check_tensor_freed.argtypes = (address,)
    _kernels.update({name: _tracked(name, check) for name in _FACTORIES})
    return _kernels


def empty_strided(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """For an operator's result, without a second trip from the dispatcher back into Python."""
    factory = _kernels.get("empty_strided", torch.empty_strided)
    return factory(shape, strides, dtype=dtype, device=device)


def _tracked(name: str, check: ctypes.CDLL) -> Callable[..., Any]:
    real = torch.library.get_kernel(f"aten::{name}", "CUDA")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

    def factory(*args: Any, **kwargs: Any) -> Any:
        tensor = real.call_boxed(keys, *args, **kwargs)
        _report_released(check)
        storage = tensor.untyped_storage()
        if size_bytes := storage.nbytes():
            watch = _StorageWatch(storage, _released.append)
            watch.address = storage.data_ptr()
            _watches[watch.address] = watch
            site = b"" if is_inside_pytorchs(_BUILDERS) else current_site()
            check.vramlab_check_tensor(tensor.get_device(), watch.address, size_bytes, site)
        return tensor

    return factory


def _report_released(check: ctypes.CDLL) -> None:
    while True:
        try:
            watch = _released.pop()
        except IndexError:  # not tested beforehand, since other threads take from it too
            return
        if _watches.get(watch.address) is watch:
            _watches.pop(watch.address, None)
            check.vramlab_check_tensor_freed(watch.address)
