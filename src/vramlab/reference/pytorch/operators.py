"""What each kind of operator does with stand-ins.

One that reads a weight fetches it first. A view or a cast of one is another stand-in, so whatever
autograd saves, and whoever reads it later, no stale address is ever kept.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from vramlab.reference.pytorch.sources import Cast, Layout, Source, Storages, fetched
from vramlab.reference.pytorch.stand_in import (
    HOST,
    StandIn,
    alias_as,
    device_of,
    laid_over,
    on_host,
    ordinary,
    rebind,
    source_of,
    stand_in,
    storage_of,
    writable_on_host,
)
from vramlab.reference.pytorch.streamer import note_arrival
from vramlab.reference.pytorch.writes import returned_arguments, written_by

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NEED_REAL_STORAGE = (aten.resize_, aten.resize_as_, aten.set_)
# Each item of their lists is a computation of its own.
_ITEMWISE = ("_foreach_", "_fused_adam", "_fused_adagrad", "_fused_sgd", "_amp_foreach_")


@functools.cache
def handler_for(op: Any) -> Callable[[Any, Any, Any], Any]:
    if op is aten.record_stream.default:
        return _record_stream
    if op.overloadpacket in _NEED_REAL_STORAGE:
        return _change_storage
    if torch.Tag.inplace_view in op.tags or op is aten.is_set_to.default:
        return _on_layout
    if op in (aten._to_copy.default, aten.clone.default):
        return _copy
    if op.has_kernel_for_dispatch_key(_COMPOSITE) and not op.has_kernel_for_dispatch_key("CUDA"):
        # Under inference_mode these arrive whole: `reshape` may be a view, `gru` reads every layer.
        return lambda op, args, kwargs: op._op_dk(_COMPOSITE, *args, **kwargs)
    if op.namespace != "aten":
        return _view if op.is_view else functools.partial(_run, is_trusted=False)
    if op.is_view or op.__name__.startswith(("_unsafe_view.", "unsafe_split")):
        return _view
    return _item_by_item if op.__name__.startswith(_ITEMWISE) else _run


def _on_layout(op: Any, args: Any, kwargs: Any) -> Any:
    with torch._C._DisableTorchDispatch():
        return op(*args, **kwargs)


def _view(op: Any, args: Any, kwargs: Any) -> Any:
    if not isinstance(args[0], StandIn):
        return _run(op, args, kwargs)
    return _mapped(functools.partial(alias_as, type(args[0])), _on_layout(op, args, kwargs))


def _change_storage(op: Any, args: Any, kwargs: Any) -> Any:
    """A storage that may grow, or that an ordinary tensor takes, needs real memory."""
    target = args[0]
    if op is aten.set_.source_Tensor and isinstance(target, StandIn):
        value = args[1]
        if (value.dtype, device_of(value)) == (target.dtype, device_of(target)):
            before = source_of(target)
            rebind(target, value)
            if source_of(target) is not before:
                note_arrival(target.nbytes)
            return target
    for tensor in args[:2] if op.overloadpacket is aten.set_ else args[:1]:
        if isinstance(tensor, StandIn):
            rebind(tensor, ordinary(tensor))
    return _on_layout(op, args, kwargs)


def _record_stream(op: Any, args: Any, kwargs: Any) -> None:
    source = source_of(args[0])
    if not (source and source.weight()):  # else every use is ordered with the copies already
        op(ordinary(args[0]), *args[1:], **kwargs)


def _copy(op: Any, args: Any, kwargs: Any) -> Any:
    (tensor,) = args
    source, device = source_of(tensor), kwargs.get("device")
    if source is None or kwargs.get("layout") not in (None, torch.strided):
        return _run(op, args, kwargs)
    if device is not None and device.type == "cpu" and source.host is not None:
        return op(on_host(tensor), **kwargs)
    if tensor.is_hosted and device is None:
        return _hosted(tensor, op(on_host(tensor), **kwargs))
    if source.streamer.is_running and device in (None, source.streamer.device):
        before, stride = Layout.of(tensor), _stride_of_copy(tensor, kwargs.get("memory_format"))
        after = Layout(kwargs.get("dtype") or before.dtype, 0, before.shape, stride or ())
        if stride is not None and (copy := source.lazy_copy(Cast(before, after))):
            return stand_in(type(tensor), copy, after)
    return _run(op, args, kwargs)


def _stride_of_copy(tensor: Any, memory_format: Any) -> tuple[int, ...] | None:
    """None where it is better left to PyTorch."""
    if not tensor.numel() or tensor.is_conj() or tensor.is_neg():
        return None
    if memory_format not in (None, torch.preserve_format):
        return tuple(torch.empty(tensor.shape, device="meta", memory_format=memory_format).stride())
    return tuple(tensor.stride()) if is_dense(tensor) else None


def is_dense(tensor: Any) -> bool:
    """Whether its elements neither overlap nor leave gaps, so that a copy keeps its strides."""
    dense_stride = 1
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride != dense_stride:
            return False
        dense_stride *= length
    return True


def _item_by_item(op: Any, args: Any, kwargs: Any) -> Any:
    """So that no more than one item's weights need to be on the device."""

    def item(name: str, value: Any, index: int) -> Any:
        is_listed = isinstance(value, list | tuple) or name == "scalars"
        return value[index : index + 1] if is_listed else value

    results = []
    for index in range(len(next(each for each in args if isinstance(each, list | tuple)))):
        named = zip(op._schema.arguments, args, strict=False)
        own_args = [item(argument.name, value, index) for argument, value in named]
        own_kwargs = {name: item(name, value, index) for name, value in kwargs.items()}
        results.append(_run(op, own_args, own_kwargs))
    return _joined(results)


def _joined(results: list[Any]) -> Any:
    if isinstance(results[0], list):
        return [each for result in results for each in result]
    if isinstance(results[0], tuple):
        return tuple(_joined(list(column)) for column in zip(*results, strict=True))
    return results[0]


def _run(op: Any, args: Any, kwargs: Any, *, is_trusted: bool = True) -> Any:
    tensors = list(_tensors_in([args, list(kwargs.values())]))
    stand_ins = [tensor for tensor in tensors if isinstance(tensor, StandIn)]
    written = list(_tensors_in(written_by(op, args, kwargs)))
    hosted = [tensor for tensor in stand_ins if tensor.is_hosted]
    if hosted and len(hosted) == len(stand_ins) and _has_host_operand(op, tensors, written):
        result = _run_on_host(op, args, kwargs, written)
    else:
        result = _run_on_device(op, args, kwargs, stand_ins, written, is_trusted)
        if hosted and not kwargs.get("device") and not any(each.is_cuda for each in tensors):
            result = _mapped(functools.partial(_hosted, hosted[0]), result)
    if written and (outputs := returned_arguments(op, args, kwargs)):
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
    return result


def _run_on_device(
    op: Any, args: Any, kwargs: Any, stand_ins: list[Any], written: list[Any], is_trusted: bool
) -> Any:
    sources = {id(tensor): source for tensor in stand_ins if (source := source_of(tensor))}
    changed = {sources[id(tensor)] for tensor in written if id(tensor) in sources}
    with fetched(sources.values()) as storages:
        real: dict[int, Any] = {}

        def call() -> Any:
            for tensor in stand_ins:
                source = sources.get(id(tensor))
                storage = source.on_device(storages) if source else storage_of(tensor)
                real[id(tensor)] = laid_over(storage, tensor)
            return _call_with(real, op, args, kwargs)

        try:
            result = _retried(call, [] if written else list(sources.values()))
            if not is_trusted:
                changed |= _changed_unannounced(op, args, kwargs, set(sources.values()), storages)
            for source in changed:
                source.write_back(storages[source])
        except BaseException:
            for source in changed:  # the device may have part of a write that the host has not
                torch.cuda.current_stream(source.streamer.device).synchronize()
                source.refresh()  # which lets the next copy start, so that write had to end
            raise
        for tensor in written:
            if id(tensor) in real:
                _follow(tensor, real[id(tensor)])
        if written:
            return result
        borrowed = {storage.data_ptr() for storage in storages.values()}
        return _mapped(lambda part: part.clone() if _lies_in(part, borrowed) else part, result)


def _follow(tensor: Any, real: Any) -> None:
    """Repeat on a written stand-in what the kernel did to its ordinary alias, besides writing."""
    if real.shape != tensor.shape:
        _on_layout(aten.as_strided_.default, (tensor, real.shape, real.stride()), {})
    if not real.is_inference() and real._version:  # the foreach kernels count their own writes
        torch.autograd.graph.increment_version(tensor)


def _retried(call: Callable[[], Any], sources: list[Source]) -> Any:
    if not sources:
        return call()
    return sources[0].streamer.card.retry_with_room(call)


def _changed_unannounced(
    op: Any, args: Any, kwargs: Any, sources: set[Source], storages: Storages
) -> set[Source]:
    """Other libraries' schemas often omit a write, so look, until a weight has come back intact."""
    flags = tuple(value for value in (*args, *kwargs.values()) if isinstance(value, bool))
    changed = set()
    for source in sources:
        weight, call = source.weight(), (op, flags, source.origin is None)
        if weight and (op in _writers or call not in weight.probed):
            if source.has_changed(storages):
                changed.add(source)
                _writers.add(op)
            weight.probed.add(call)
    return changed


_writers: set[Any] = set()


def _has_host_operand(op: Any, tensors: list[Any], written: list[Any]) -> bool:
    """Scalars and indices on the host do not count, since a GPU's operators take them too."""
    plain = [tensor for tensor in tensors if not isinstance(tensor, StandIn)]
    if not all(tensor.is_cpu for tensor in plain):
        return False
    takes_indices = op.overloadpacket is aten.index
    return any(tensor.is_cpu and not isinstance(tensor, StandIn) for tensor in written) or (
        not takes_indices and any(tensor.dim() for tensor in plain)
    )


def _run_on_host(op: Any, args: Any, kwargs: Any, written: list[Any]) -> Any:
    real = {
        id(tensor): writable_on_host(tensor) for tensor in written if isinstance(tensor, StandIn)
    }
    for tensor in _tensors_in([args, list(kwargs.values())]):
        if isinstance(tensor, StandIn) and id(tensor) not in real:
            real[id(tensor)] = on_host(tensor)
    return _call_with(real, op, args, kwargs)


def _hosted(like: Any, result: Any) -> Any:
    """What is computed from a state dict alone stays off the device, as the state dict does."""
    if type(result) is not torch.Tensor or result.layout is not torch.strided or not result.numel():
        return result
    origin, copy = source_of(like), result.to(HOST)
    assert origin
    source = Source(origin.streamer, storage_of(copy).nbytes(), storage_of(copy))
    return stand_in(type(like), source, Layout.of(copy))


def _call_with(real: dict[int, Any], op: Any, args: Any, kwargs: Any) -> Any:
    swap = functools.partial(_mapped, lambda tensor: real.get(id(tensor), tensor))
    return op(*swap(args), **{name: swap(value) for name, value in kwargs.items()})


def _lies_in(tensor: Any, addresses: set[int]) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return is_plain and tensor.untyped_storage().data_ptr() in addresses


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return value
