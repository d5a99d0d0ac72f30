"""The ways in which a tensor's values leave PyTorch without an operator."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

import torch
from torch import Tensor

from ..tensors import is_plain
from . import reads
from .contents import LARGE_BYTES, Contents, Extent, tensors_in
from .withheld import HostContents, make_readable, stop_lending

_SAVED = "saved"


def install() -> None:
    Tensor.tolist = _converting(Tensor.tolist, "taken as a list", shares=False)
    Tensor.numpy = _converting(Tensor.numpy, "taken as an array", shares=True)
    Tensor.apply_ = _converting(Tensor.apply_, "given to a function", shares=True)
    Tensor.__dlpack__ = _sharing(Tensor.__dlpack__)
    Tensor.__cuda_array_interface__ = property(_sharing(Tensor.__cuda_array_interface__.fget))
    torch.to_dlpack = torch.utils.dlpack.to_dlpack = _sharing(torch.to_dlpack)
    storage = torch.UntypedStorage
    storage._write_file = _from_device(storage._write_file, _SAVED)
    storage.__getitem__ = _from_device(storage.__getitem__, "taken from a storage")
    # The other process takes a large storage for absent, but a small one for present.
    storage._share_cuda_ = _from_device(storage._share_cuda_, "shared with a process", LARGE_BYTES)
    torch.serialization.register_package(-1, _before_saving, lambda _storage, _location: None)


def _converting(method: Any, how: str, *, shares: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def converting(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if is_plain(tensor) and tensor.untyped_storage().nbytes() > LARGE_BYTES:
                if tensor.is_cuda and (kwargs.get("force") or not shares):
                    tensor = tensor.detach().cpu()
                if tensor.is_cpu:
                    _expose(tensor, how) if shares else make_readable(tensor, how)
        return method(tensor, *args, **kwargs)

    return converting


def _sharing(method: Any) -> Callable[..., Any]:
    @functools.wraps(method)
    def sharing(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result, how = method(tensor, *args, **kwargs), "shared with another library"
        with torch._C.DisableTorchFunction():
            if is_plain(tensor) and tensor.is_cpu:
                _expose(tensor, how)
            elif is_plain(tensor) and tensor.is_cuda and Extent.on_device(tensor).is_absent():
                reads.count(how)
        return result

    return sharing


def _from_device(method: Any, how: str, most_bytes: int = sys.maxsize) -> Callable[..., Any]:
    """For a method of storages."""

    @functools.wraps(method)
    def from_device(storage: Any, *args: Any, **kwargs: Any) -> Any:
        contents = storage.is_cuda and storage.nbytes() <= most_bytes and Contents.if_any(storage)
        if contents and contents.has_absent(0, storage.nbytes()):
            reads.count(how)
        return method(storage, *args, **kwargs)

    return from_device


def _expose(tensor: Tensor, how: str) -> None:
    make_readable(tensor, how)
    stop_lending(tensor)
    HostContents.of(tensor.untyped_storage()).is_exposed = True


def _before_saving(storage: Any) -> None:
    """PyTorch asks each tagger where a storage is. This one never knows."""
    if isinstance(storage, torch.UntypedStorage) and storage.device.type == "cpu":
        make_readable(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage), _SAVED)


def adapt_safetensors(module: Any) -> None:
    """It writes from addresses."""

    def reading_first(save: Any) -> Any:
        @functools.wraps(save)
        def saving(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            for tensor in tensors_in(list(tensors.values()) if isinstance(tensors, dict) else []):
                if tensor.is_cpu:
                    make_readable(tensor, _SAVED)
            return save(tensors, *args, **kwargs)

        return saving

    module.save, module.save_file = reading_first(module.save), reading_first(module.save_file)
