"""The tensor that stands in for a frozen weight: on the GPU by its own account, with no memory.

Each operator that reads one fetches its group first. A view or a cast of one is another such
tensor, so whatever autograd saves, and whoever reads it later, no stale address is ever kept.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.sources import Cast, View, Weight, fetched
from vramlab.reference.torch_memory import OutOfMemoryError

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# A view here is a shape, strides and an offset, and has no place for these flags.
_FLAGGED_VIEWS = (aten._conj.default, aten._neg_view.default)
_RESHAPES_IN_PLACE = (aten.t_, aten.transpose_, aten.squeeze_, aten.unsqueeze_)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile out, without the seconds that importing it would cost everyone else."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args)

    return call


class StreamedTensor(torch.Tensor):  # type: ignore[misc]
    _view: View
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    @untraced
    @shielded
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _handler_for(op)(op, args, kwargs or {})

    @property
    def data(self) -> Any:
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, new: Any) -> None:
        if isinstance(new, StreamedTensor) and new._view == self._view:
            return
        if (new.device, new.dtype, new.shape) != (self.device, self.dtype, self.shape):
            raise _fixed_in_place()
        self.data.copy_(new.detach())

    def data_ptr(self) -> int:
        """In forward and backward, an address for a raw kernel. Otherwise the host copy's."""
        source = self._view.source
        if not isinstance(source, Weight):
            assert isinstance(source, Cast)
            start = source.keep().data_ptr()
        elif source.streamer.is_loaded and source.streamer.is_running:
            source.notice_host_writes()
            start = source.streamer.lend(source.group)[source.position]
        else:
            start = source.host.data_ptr()
        return int(start + self._view.offset * self.element_size())

    def on_host(self) -> Any:
        source = self._view.source
        return source.host_view(self._view) if isinstance(source, Weight) else self.detach().cpu()

    def tolist(self) -> Any:
        return self.on_host().tolist()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else object.__format__(self, spec)

    def __repr__(self) -> str:
        return f"StreamedTensor({self.on_host()!r}, device='{self.device}')"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.copied_to(self.device)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copied_to("cpu").__reduce_ex__(protocol)

    def copied_to(self, device: Any) -> Any:
        """An ordinary tensor, or Parameter, with the same values."""
        plain = self.on_host().to(device, copy=True)
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        vars(plain).update(own_attributes(self))
        return plain


def streamed(view: View) -> StreamedTensor:
    tensor: StreamedTensor = torch.Tensor._make_wrapper_subclass(
        StreamedTensor,
        view.shape,
        strides=view.stride,
        storage_offset=view.offset,
        dtype=view.dtype,
        device=view.source.streamer.device,
    )
    # An extension that goes round the dispatcher gets an error, and not a null pointer.
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    tensor._view = view
    return tensor


def own_attributes(tensor: Any) -> dict[str, Any]:
    """What libraries have noted on a tensor."""
    return {key: value for key, value in vars(tensor).items() if key not in ("_view", "_is_param")}


@functools.cache
def _handler_for(op: Any) -> Callable[..., Any]:
    if op is aten.record_stream.default:
        return lambda *_: None  # every use is ordered with the copies already
    if torch.Tag.inplace_view in op.tags:
        return _reshape_in_place if op.overloadpacket in _RESHAPES_IN_PLACE else _refuse
    if op in (aten._to_copy.default, aten.clone.default):
        return _copy
    if op is aten._unsafe_view.default:
        return lambda _, args, kwargs: _view(aten.view.default, args, kwargs)
    if op.has_kernel_for_dispatch_key(_COMPOSITE) and not op.has_kernel_for_dispatch_key("CUDA"):
        # Under inference_mode these arrive whole: `reshape` may be a view, `gru` reads every layer.
        return lambda op, args, kwargs: op._op_dk(_COMPOSITE, *args, **kwargs)
    return _view if op.is_view and op not in _FLAGGED_VIEWS else _run


def _view(op: Any, args: Any, kwargs: Any) -> Any:
    base = args[0]
    if not isinstance(base, StreamedTensor):
        return _run(op, args, kwargs)
    source, dtype, shape, stride, offset = base._view

    def wrap(meta: Any) -> StreamedTensor:
        layout = tuple(meta.shape), meta.stride(), meta.storage_offset()
        return streamed(View(source, meta.dtype, *layout))

    with torch.inference_mode(base.is_inference()):  # a view is of its base's kind
        whole = torch.empty(source.size_bytes // dtype.itemsize, dtype=dtype, device="meta")
        return _mapped(wrap, op(whole.as_strided(shape, stride, offset), *args[1:], **kwargs))


def _reshape_in_place(op: Any, args: Any, kwargs: Any) -> Any:
    """For a view or a cast, as in `weight[0].unsqueeze_(0)`. The weight itself keeps its shape."""
    tensor = args[0]
    if isinstance(tensor._view.source, Weight) and not tensor._is_view():
        raise _fixed_in_place()
    with torch._C._DisableTorchDispatch():
        op(*args, **kwargs)
    tensor._view = tensor._view._replace(shape=tuple(tensor.shape), stride=tensor.stride())
    return tensor


def _copy(op: Any, args: Any, kwargs: Any) -> Any:
    (tensor,) = args
    view, device = tensor._view, kwargs.get("device") or tensor.device
    if device.type == "cpu" and isinstance(view.source, Weight):
        return op(tensor.on_host(), **kwargs)
    stride = _stride_of_copy(view, kwargs.get("memory_format"))
    if device != tensor.device or stride is None or not view.source.streamer.is_running:
        return _run(op, args, kwargs)
    dtype = kwargs.get("dtype") or view.dtype
    return streamed(View(Cast(view, dtype, stride), dtype, view.shape, stride, 0))


def _stride_of_copy(view: View, memory_format: Any) -> tuple[int, ...] | None:
    """None where it is better left to PyTorch."""
    if 0 in view.shape:
        return None
    if memory_format not in (None, torch.preserve_format):
        return tuple(torch.empty(view.shape, device="meta", memory_format=memory_format).stride())
    dense_stride = 1
    for stride, length in sorted(zip(view.stride, view.shape, strict=True)):
        if length > 1 and stride != dense_stride:
            return None
        dense_stride *= length
    return view.stride


def _run(op: Any, args: Any, kwargs: Any) -> Any:
    tensors = list(_streamed_in([args, list(kwargs.values())]))
    written = {tensor._view.source for tensor in _streamed_in(_written_by(op, args, kwargs))}
    for source in written:
        source.prepare_for_write()
    card = tensors[0]._view.source.streamer.card
    with fetched(tensor._view.source for tensor in tensors) as storages:

        def call() -> Any:
            real = {id(tensor): tensor._view.on_device(storages) for tensor in tensors}
            swap = functools.partial(_mapped, lambda tensor: real.get(id(tensor), tensor))
            return op(*swap(args), **{name: swap(value) for name, value in kwargs.items()})

        recoveries = card.recoveries
        try:
            result = call()
        except torch.OutOfMemoryError as error:
            no_new_room = card.recoveries == recoveries or isinstance(error, OutOfMemoryError)
            if no_new_room or op._schema.is_mutable:
                raise
            result = call()
        for source in written:
            if isinstance(source, Weight):
                source.write_back(storages[source])
        if op._schema.is_mutable and (outputs := _written_results(op, args, kwargs)):
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        borrowed = {storage.data_ptr() for storage in storages.values()}
        return _mapped(lambda part: part.clone() if _lies_in(part, borrowed) else part, result)


def _written_by(op: Any, args: Any, kwargs: Any) -> list[Any]:
    if not op._schema.is_mutable:
        return []
    return [
        args[position] if position < len(args) else kwargs.get(argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]


def _written_results(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that an in-place or `out=` operator returns."""
    returned = [result for result in op._schema.returns if result.alias_info]
    return _written_by(op, args, kwargs)[-len(returned) :] if returned else []


def _lies_in(tensor: Any, addresses: set[int]) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return is_plain and tensor.untyped_storage().data_ptr() in addresses


def _streamed_in(value: Any) -> Iterator[StreamedTensor]:
    if isinstance(value, StreamedTensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _streamed_in(item)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return value


def _refuse(*_: object) -> None:
    raise _fixed_in_place()


def _fixed_in_place() -> RuntimeError:
    return RuntimeError(
        "an offloaded weight cannot change its device, dtype or shape in place; "
        "call remove() on the handle that vramlab.offload returned first"
    )
