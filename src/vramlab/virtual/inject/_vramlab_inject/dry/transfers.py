"""What the driver does with no kernel: copies, clearing, and fetching a number.

PyTorch makes its temporaries and queues its transfers as ever, and the driver moves no bytes.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

import torch
from torch import Tensor

from .. import driver, graphs
from ..copies import at_current_site
from ..launch import Launch
from ..tensors import is_plain
from . import host, reads
from .contents import LARGE_BYTES, Contents, Extent, made_up
from .hooks import Call, hook

_copying = threading.local()


def install() -> None:
    hook("aten::copy_", _copy)
    hook("aten::zero_", _zero)
    hook("aten::_local_scalar_dense", _item)
    torch.UntypedStorage.resize_ = _resizing(torch.UntypedStorage.resize_)


def _copy(call: Call) -> Any:
    target, source = call.args[:2]
    on_device = target.is_cuda or (isinstance(source, Tensor) and source.is_cuda)
    if getattr(_copying, "is_on", False):  # a temporary of the copy that is under way
        if on_device or not driver.is_dropping_bytes():
            return call.go_on()
        return target if target.nbytes > LARGE_BYTES else target.zero_()
    if not on_device:
        return host.run(call)
    if not (is_plain(target) and is_plain(source) and target.numel()) or target.is_meta:
        return call.go_on()
    if source.shape != target.shape:
        source.expand(target.shape)  # which refuses what a kernel that is skipped cannot
    is_large = max(target.nbytes, source.nbytes) > LARGE_BYTES
    device = (target if target.is_cuda else source).get_device()
    is_captured = driver.is_capturing(device)
    origin = (
        Extent.on_device(source) if source.is_cuda else host.to_upload(source, device, is_large)
    )

    def is_absent() -> bool:
        return is_large or (origin is not None and origin.is_absent())

    drops = is_large or (not is_captured and is_absent() and not origin.is_tiny)
    arrive = Extent.on_device(target).mark if target.is_cuda else host.to_download(target, is_large)
    _copying.is_on = True
    try:
        with driver.dropping_bytes(drops):
            result = call.go_on()
    finally:
        _copying.is_on = False
    if is_captured:
        _at_each_replay(device, lambda: arrive(is_absent()))
    else:
        arrive(is_absent())
    return result


def _zero(call: Call) -> Any:
    """Zeros cost the host nothing, so even a large buffer has them, for the sake of its views."""
    [target] = call.args
    if call.key != torch._C.DispatchKey.CUDA:
        return host.run(call)
    if target.nbytes <= LARGE_BYTES or not target.is_contiguous():
        return call.go_on()
    extent = Extent.on_device(target)
    at_current_site(driver.queue_zeroing, target)
    if driver.is_capturing(target.get_device()):
        _at_each_replay(target.get_device(), lambda: extent.mark(False))
    else:
        extent.mark(False)
    return target


def _item(call: Call) -> Any:
    [tensor] = call.args
    if not isinstance(tensor, Tensor):  # the dispatcher has unwrapped it already
        return tensor
    if call.key != torch._C.DispatchKey.CUDA:
        return host.run(call)
    value, extent = call.go_on(), Extent.on_device(tensor)
    if not extent.is_absent():
        return value
    reads.count("taken as a number or a condition")
    return value if extent.is_tiny else type(value)(made_up(tensor.dtype))


def _resizing(resize: Any) -> Any:
    """A storage copies its own bytes to its new memory."""

    def resizing(storage: Any, size_bytes: int) -> Any:
        if storage.device.type == "cpu":
            host.before_resizing(storage, size_bytes)
        drops = storage.is_cuda and min(size_bytes, storage.nbytes()) > LARGE_BYTES
        if drops:
            Contents.of(storage).mark(0, sys.maxsize, True)
        with driver.dropping_bytes(drops):
            return resize(storage, size_bytes)

    return resizing


def _at_each_replay(device: int, action: Any) -> None:
    launch = Launch(b"aten::copy_")
    launch.device = device
    graphs.capture(launch, action)
