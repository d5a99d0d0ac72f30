"""New tensors, and telling `--check` which line holds them. The driver sees only the cache."""

from __future__ import annotations

import ctypes
import weakref
from array import array
from functools import lru_cache
from typing import Any, Callable

import torch
from torch import Tensor
from torch._C import _cuda_getDevice, _get_deterministic_algorithms

from .sites import check_library, current_place

Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # shape, strides, type

# Every tensor on a device starts as one of these, apart from an operator's results.
_FACTORIES = ("empty.memory_format", "empty_strided")
_STRIDED, _CONTIGUOUS = (None, torch.strided), (None, torch.contiguous_format)

# It does not pass the dispatcher, but keeps the GIL while it waits for the allocator's lock.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
_check = check_library() if hasattr(torch.library, "get_kernel") else None


class _StorageWatch(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address",)
    address: int


_watches: dict[int, _StorageWatch] = {}
# Filled without running Python, in which a Ctrl-C during a tensor's release would be swallowed.
_released: list[_StorageWatch] = []


def tracking_kernels() -> dict[str, Callable[..., Any]]:
    if _check is None:
        return {}
    return {name: _tracked(name, _check) for name in _FACTORIES}


def is_plain(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in its storage as its strides say."""
    return (
        isinstance(value, Tensor)
        and value.layout is torch.strided
        and not value.is_nested
        and torch._C._has_storage(value)
    )


def layout_of(tensor: Tensor) -> Layout:
    return tuple(tensor.shape), tensor.stride(), tensor.dtype


def new_tensor(layout: Layout, device: int, holder: bytes) -> Tensor:
    if _check is None or _get_deterministic_algorithms():  # which fills it
        tensor = torch.empty_strided(layout[0], layout[1], dtype=layout[2], device=device)
        # A storage's Python object counts as a second owner, so autograd no longer adds to it in
        # place. Allocations must not depend on the way a call took, so every result gets one.
        tensor.untyped_storage()
        return tensor
    if device == _cuda_getDevice():
        tensor = _empty_on_current_device(*layout)
    else:
        with torch.cuda.device(device):
            tensor = _empty_on_current_device(*layout)
    _track(_check, tensor, device, holder)
    return tensor


def _tracked(name: str, check: ctypes.CDLL) -> Callable[..., Any]:
    real = torch.library.get_kernel(f"aten::{name}", "CUDA")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

    def factory(*args: Any, **options: Any) -> Any:
        holder = current_place(1).holder
        if (device := _device_if_plain(options)) is not None:
            shape = tuple(args[0])
            strides = tuple(args[1]) if len(args) > 1 else _contiguous_strides(shape)
            if min((0, *shape, *strides)) == 0:  # else the real one has the words for it
                return new_tensor((shape, strides, options["dtype"]), device, holder)
        tensor = real.call_boxed(keys, *args, **options)
        _track(check, tensor, tensor.get_device(), holder)
        return tensor

    return factory


def _device_if_plain(options: dict[str, Any]) -> int | None:
    """If the real factory would do no more than `new_tensor`, which is several times quicker."""
    dtype, device = options.get("dtype"), options.get("device")
    if device is None or dtype is None or _get_deterministic_algorithms():  # which fills it
        return None
    is_plain_memory = not options.get("pin_memory") and options.get("layout") in _STRIDED
    is_contiguous = options.get("memory_format") in _CONTIGUOUS
    return device.index if dtype.is_floating_point and is_plain_memory and is_contiguous else None


@lru_cache(1024)
def _contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(torch.empty(shape, device="meta").stride())


def _track(check: ctypes.CDLL, tensor: Tensor, device: int, holder: bytes) -> None:
    storage = tensor.untyped_storage()
    words = [storage.data_ptr(), storage.nbytes()]
    while _released:
        try:
            released = _released.pop()
        except IndexError:  # other threads take from it too
            break
        if _watches.get(released.address) is released:
            _watches.pop(released.address, None)
            words.append(released.address)
    if words[1]:
        watch = _StorageWatch(storage, _released.append)
        watch.address = words[0]
        _watches[words[0]] = watch
    check.vramlab_check_tensor(device, array("Q", words).tobytes(), len(words), holder)
