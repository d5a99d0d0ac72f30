"""Copies. PyTorch's own code makes its transfers, temporaries and events; only the kernel that it
would launch for a cast or for strides runs on the CPU."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from . import bindings, driver, graphs, repeats
from .driver import READ, WRITE
from .launch import Launch
from .operators import cuda_kernel, find_operator
from .sites import current_place, current_site

_COMPOSITE = torch._C.DispatchKey.CompositeExplicitAutograd
_NAME = b"aten::copy_"
_LAZY_ZEROS_BYTES = 16 << 20
_zero_on_cpu = repeats.remembering("zero_", cuda_kernel("zero_"))
_copy = torch.ops.aten.copy_.default


def copy_(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return target.fill_(source)
    if _needs_kernel(target, source):
        if target.device == source.device:
            _run_kernel(target, source)
            return target
        if torch.cuda.can_device_access_peer(source.device, target.device):
            _run_peer_kernel(target, source)
            return target
    return at_current_site(_copy._op_dk, _COMPOSITE, target, source, non_blocking)


def zero_(target: Tensor) -> Tensor:
    if target.nbytes < _LAZY_ZEROS_BYTES or not target.is_contiguous():
        return _zero_on_cpu(target)
    at_current_site(driver.queue_zeroing, target)
    return target


def by_round_trip(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A kernel for tensors that cannot be aliased: it downloads them and uploads the result."""
    result = find_operator(name)(*tree_map_only(Tensor, Tensor.cpu, args), **kwargs)
    return tree_map_only(Tensor, lambda part: part.to(args[0].device), result)


def with_site(name: str) -> Callable[..., Any]:
    """An operator's real CUDA kernel, with the user's line on whatever it queues."""
    real = torch.library.get_kernel(f"aten::{name}", "CUDA")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    return lambda *args, **kwargs: at_current_site(real.call_boxed, keys, *args, **kwargs)


def at_current_site(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    driver.set_site(current_site())
    try:
        return function(*args, **kwargs)
    finally:
        driver.set_site(None)


def _needs_kernel(target: Tensor, source: Tensor) -> bool:
    if not (target.is_cuda and source.is_cuda and target.numel()) or source._is_zerotensor():
        return False
    if (target.dtype, target.is_conj(), target.is_neg(), target.shape) != (
        source.dtype,
        source.is_conj(),
        source.is_neg(),
        source.shape,
    ):
        return True
    return not (target.is_contiguous() and source.is_contiguous())


def _run_kernel(target: Tensor, source: Tensor) -> None:
    if not (driver.open_captures.value or driver.is_dropping_bytes()):
        binding = _bound(target, source)
        driver.declare_packed(binding.device, _NAME, current_place(2).site, binding.ranges)
        binding.positional[0].copy_(binding.positional[1])
        return
    to, of = _aliases(launch := Launch(_NAME), target, source)
    work = partial(_clear_if_tiny, to) if driver.is_dropping_bytes() else partial(to.copy_, of)
    if driver.is_capturing(launch.device):
        graphs.capture(launch, work)
    else:
        launch.start()
        work()


def _aliases(launch: Launch, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    launch.device = source.get_device()
    return launch.use(target, WRITE), launch.use(source, READ)


def _bound(target: Tensor, source: Tensor) -> bindings.Binding:
    description: list[Any] = [_NAME, torch.is_inference_mode_enabled()]
    bindings.describe((target, source), description, description, frozenset())
    binding = bindings.find(key := tuple(description))
    if binding is None:
        binder = bindings.Binder(_NAME)
        binding = bindings.Binding(binder, dict(enumerate(_aliases(binder, target, source))), {})
        binder.keep(key, binding)
    return binding


def _clear_if_tiny(target: Tensor) -> None:
    if target.nbytes <= driver.TINY_BYTES:
        target.zero_()


def _run_peer_kernel(target: Tensor, source: Tensor) -> None:
    """As in PyTorch: on the source's stream, with a barrier before it and after it."""
    # PyTorch keeps its own record of enabled peers, and only a transfer makes it enable one.
    at_current_site(_copy._op_dk, _COMPOSITE, _first_byte(target), _first_byte(source), False)
    _run_kernel(target, source)
    torch.cuda.current_stream(target.device).wait_stream(torch.cuda.current_stream(source.device))


def _first_byte(tensor: Tensor) -> Tensor:
    offset_bytes = tensor.storage_offset() * tensor.element_size()
    byte = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return byte.set_(tensor.untyped_storage(), offset_bytes, (1,), (1,))
