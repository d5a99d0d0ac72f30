"""Tensors whose storage has no memory, and names a source instead.

Shape, strides and aliasing stay PyTorch's business, so views, `.data =` and `swap_tensors` mean
what they always do. A stand-in that has been given an ordinary storage acts as an ordinary tensor.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.sources import Layout, Source

HOST = torch.device("cpu")
storage_of = torch._C.TensorBase.untyped_storage
rebind = torch._C.TensorBase.data.__set__
device_of = torch._C.TensorBase.device.__get__
_NO_ADDRESS = (
    "vramlab.offload keeps this weight on the host, so it has no device address outside an "
    "operator. Pass a clone() that was made outside forward, or register a torch.library operator"
)


class StandIn(torch.Tensor):  # type: ignore[misc]
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_hosted = False
    """Whether it passes for a tensor on the host, as those of a state dict do."""


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile out, without the seconds that importing it would cost everyone else."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call


def stand_in(kind: type[StandIn], source: Source, layout: Layout) -> Any:
    tensor = torch.Tensor._make_wrapper_subclass(
        kind,
        layout.shape,
        strides=layout.stride,
        storage_offset=layout.offset,
        dtype=layout.dtype,
        device=source.streamer.device,
        storage_size=source.size_bytes,
    )
    storage = storage_of(tensor)
    storage.source = source  # PyTorch keeps this object for as long as any tensor has the storage
    storage.data_ptr = source.address  # by which safetensors tells what is tied
    # An extension that goes round the dispatcher gets an error, and not a null pointer.
    torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, _NO_ADDRESS)
    return tensor


def source_of(tensor: Any) -> Source | None:
    return getattr(storage_of(tensor), "source", None)


def alias_as(kind: type, tensor: Any) -> Any:
    """The same storage, layout and version counter in another class."""
    with torch._C._DisableTorchDispatch():
        return torch.Tensor._make_subclass(kind, tensor)


def laid_over(storage: Any, tensor: Any) -> Any:
    """An ordinary tensor that reads `storage` as `tensor` reads its own."""
    plain = Layout.of(tensor).over(storage)
    if tensor.is_conj():
        torch._C._set_conj(plain, True)
    if tensor.is_neg():
        torch._C._set_neg(plain, True)
    return plain


def on_host(tensor: Any) -> Any:
    """Its values, to be read at once and not written."""
    source = source_of(tensor)
    if source and source.host is not None:
        return laid_over(source.host, tensor)
    return tensor.detach().cpu() if source else ordinary(tensor).cpu()


def writable_on_host(tensor: Any) -> Any:
    """An ordinary alias of a weight's bytes on the host."""
    source = source_of(tensor)
    assert source
    source.own_host()
    return laid_over(source.lend_host(), tensor)


def ordinary(tensor: Any) -> Any:
    """An ordinary alias. The weight, with all its other aliases, stays on the device for this."""
    source = source_of(tensor)
    with torch.inference_mode(tensor.is_inference()):
        return laid_over(source.keep() if source else storage_of(tensor), tensor)


def become(tensor: Any, kind: type, content: Any) -> bool:
    """Change a tensor's class and memory. Optimizers, hooks and weak references still have it.

    False if PyTorch's own code holds it weakly, and it must stay what it is.
    """
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    new = alias_as(kind, torch.empty(0, device=HOST) if tensor.is_inference() else tensor)
    rebind(new, content)
    new.requires_grad = tensor.requires_grad
    try:
        exchange(tensor, new)
    except RuntimeError:
        return False
    vars(tensor).pop("_is_param", None)
    if is_parameter and kind is not torch.nn.Parameter:
        tensor._is_param = True  # how PyTorch marks a tensor subclass as a Parameter
    return True


def exchange(tensor: Any, new: Any) -> None:
    """Unlike `swap_tensors`, this keeps the gradient and hooks, and minds no other references."""
    torch._C._swap_tensor_impl(tensor, new)
    tensor.__class__, new.__class__ = type(new), type(tensor)
    if getattr(new, "grad_dtype", new.dtype) != new.dtype:
        tensor.grad_dtype = new.grad_dtype
    give_gradient(tensor, new.grad)
    new.grad = None
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if (hooks := getattr(tensor, name)) is not None:
            setattr(tensor, name, hooks)  # which registers them with the new content


def give_gradient(tensor: Any, grad: Any) -> None:
    """On the tensor's device. It may be stale, and of a shape or type that `.grad =` refuses."""
    device = device_of(tensor)
    is_plain = type(grad) is torch.Tensor or isinstance(grad, StandIn)
    if not is_plain or grad.layout is not torch.strided:
        tensor.grad = None if grad is None else grad.to(device)
        return
    content, dtype = grad.data.to(device), getattr(tensor, "grad_dtype", None) or tensor.dtype
    rebind(grad, torch.empty_strided(tensor.shape, [0] * tensor.dim(), dtype=dtype, device=device))
    tensor.grad = grad
    rebind(grad, content)


@functools.cache
def guard_data_assignment() -> Any:
    """Make `ordinary_tensor.data = weight` share real memory, where it would get an empty storage.

    Neither tensor hears of the assignment, but it asks this operator whether their types agree.
    The dispatch key confines the kernel to tensor subclasses.
    """
    key = torch._C.DispatchKey.PythonTLSSnapshot
    op = torch.ops.aten._has_compatible_shallow_copy_type.default
    share = shielded(lambda tensor: rebind(tensor, ordinary(tensor)))

    def kernel(keys: Any, target: Any, value: Any) -> Any:
        if isinstance(value, StandIn) and not isinstance(target, StandIn) and source_of(value):
            share(value)
        return op.redispatch(keys.remove(key), target, value)

    library = torch.library.Library("aten", "IMPL")
    library.impl(op, untraced(kernel), key.name, with_keyset=True)
    return library  # its kernels last only as long as it does
