"""Moving a model's tensors to a device, or out to the host to be streamed, as `Module.to` would.

A parameter stays the same object, so its optimizer still has it. A tensor that changes its device
stops sharing memory with any other, and one that stays where it is goes on sharing.
"""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from vramlab.reference.pytorch.entries import Entry, can_stream, entries_of, is_wrapper, parts_of
from vramlab.reference.pytorch.operators import is_dense
from vramlab.reference.pytorch.sources import Layout, Source
from vramlab.reference.pytorch.stand_in import (
    HOST,
    StandIn,
    become,
    device_of,
    exchange,
    give_gradient,
    on_host,
    ordinary,
    rebind,
    source_of,
    stand_in,
    storage_of,
)
from vramlab.reference.pytorch.streamer import Streamer
from vramlab.reference.pytorch.tensor import StreamedTensor
from vramlab.reference.torch_memory import tensor_over

# An RNN's would have cuDNN gather all its weights on the device.
_MOVING_NOTHING_ELSE = (torch.nn.RNNBase, torch.jit.ScriptModule)


def move(entry: Entry, device: Any) -> None:
    """Make it an ordinary tensor on `device`."""
    tensor = entry.tensor
    if entry.device == device:
        for part in parts_of(tensor):
            if isinstance(part, StandIn):
                _become_plain(part, ordinary(part))
    elif is_wrapper(tensor):
        _move_wrapper(entry, device)
    elif isinstance(tensor, StandIn):
        _move_stand_in(entry, device)
    elif entry.is_buffer:
        entry.assign(tensor.detach().to(device).requires_grad_(tensor.requires_grad))
    else:
        _set_data(tensor, tensor.to(device))  # a subclass's own `to` may quantise it


def move_the_rest(model: Any, device: Any) -> None:
    """Some modules override `_apply` to take tensors along that they have not registered."""
    registered = [entry.tensor for entry in entries_of(model)]
    settled = {
        id(each) for tensor in registered for each in (tensor, tensor.is_leaf and tensor.grad)
    }
    for module in model.modules():
        apply = type(module)._apply
        if apply is not torch.nn.Module._apply and not isinstance(module, _MOVING_NOTHING_ELSE):
            apply(module, lambda tensor: tensor if id(tensor) in settled else tensor.to(device))


def stream(entry: Entry, streamer: Streamer) -> None:
    """Make it a stand-in. If it is on the device already, `take_to_host` has the rest to do."""
    if is_wrapper(entry.tensor):
        if entry.device != streamer.device:  # by its own means, since it may repack itself
            _move_wrapper(entry, streamer.device)
        take_to_host(watched(entry), streamer, are_parts=True)
    elif entry.device == streamer.device:
        watched(entry)
    else:
        _stream_from_elsewhere(entry, streamer)


def watched(entry: Entry) -> list[Any]:
    """Its parts as stand-ins, which have the memory that they had."""
    parts = [part for part in parts_of(entry.tensor) if can_stream(part) and part.is_leaf]
    for part in parts:
        if isinstance(part, StandIn):
            part.__class__ = StreamedTensor  # it may have come from a state dict
        else:
            become(part, StreamedTensor, part.data)
    return [part for part in parts if isinstance(part, StandIn)]


def take_to_host(tensors: Iterable[Any], streamer: Streamer, *, are_parts: bool = False) -> bool:
    """Stream those stand-ins whose device memory nothing else shares. False if some must wait."""
    by_storage: dict[Any, list[Any]] = {}
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        if (source := source_of(tensor)) and source.kept is not None:
            rebind(tensor, ordinary(tensor))
        if not source_of(tensor) and device_of(tensor) == streamer.device and tensor.numel():
            by_storage.setdefault(storage_of(tensor), []).append(tensor)
        del source
    unshared = [each for each, users in by_storage.items() if _is_unshared(each, len(users))]
    is_done = len(unshared) == len(by_storage)
    if unshared:
        torch.cuda.synchronize(streamer.device)  # any stream may be writing them
    while unshared:
        storage = unshared.pop()
        for start, end, users in _spans(by_storage.pop(storage)):
            host = storage_of(tensor_over(storage, torch.uint8, start, (end - start,)).cpu())
            source = Source(streamer, end - start, host)
            source.is_part = are_parts
            for tensor in users:
                offset = tensor.storage_offset() - start // tensor.itemsize
                layout = Layout.of(tensor)._replace(offset=offset)
                rebind(tensor, stand_in(StreamedTensor, source, layout))
    return is_done


def _is_unshared(storage: Any, users: int) -> bool:
    """Python's object for the storage counts as one. What cannot be resized is not PyTorch's."""
    return bool(torch._C._storage_Use_Count(storage._cdata) == users + 1 and storage.resizable())


def _spans(tensors: list[Any]) -> Iterator[tuple[int, int, list[Any]]]:
    """The ranges of bytes that tensors of one storage cover, alone or by overlapping."""
    start = end = 0
    users: list[Any] = []
    for tensor in sorted(tensors, key=lambda tensor: tensor.storage_offset() * tensor.itemsize):
        first = tensor.storage_offset() * tensor.itemsize
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        if users and first >= end:
            yield start, end, users
            users = []
        if not users:
            start = first - first % torch.complex128.itemsize  # so that every type stays aligned
        end = max(end, first + (last + 1) * tensor.itemsize)
        users.append(tensor)
    yield start, end, users


def _stream_from_elsewhere(entry: Entry, streamer: Streamer) -> None:
    if entry.is_buffer:  # the program may hold the old object, which stays as it is
        entry.assign(entry.tensor.detach())
    tensor = entry.tensor
    content = _own_bytes_on_host(tensor)
    start = content.storage_offset() * content.itemsize
    host = storage_of(content)
    if host.nbytes() != content.nbytes:
        host = host[start : start + content.nbytes]
    source = Source(streamer, content.nbytes, host)
    layout = Layout.of(content)._replace(offset=0)
    if not become(tensor, StreamedTensor, stand_in(StreamedTensor, source, layout)):
        _set_data(tensor, content.to(streamer.device))


def _own_bytes_on_host(tensor: Any) -> Any:
    """Where they lie, if that is the host and no other tensor or process can reach them."""
    if isinstance(tensor, StandIn):
        return on_host(tensor).clone()
    storage = storage_of(tensor)
    is_alone = torch._C._storage_Use_Count(storage._cdata) == 2 and tensor._use_count() == 1
    is_usable = is_alone and tensor.is_cpu and is_dense(tensor) and not storage.is_shared()
    return tensor.detach().to(HOST, copy=not is_usable)


def _move_stand_in(entry: Entry, device: Any) -> None:
    tensor, source = entry.tensor, source_of(entry.tensor)
    takes_host = (
        source is not None
        and device == HOST
        and source.host is not None
        and (tensor.nbytes == source.size_bytes and is_dense(tensor) and not source.is_lent())
    )
    content = on_host(tensor) if takes_host else tensor.detach().to(device)
    if entry.is_buffer:
        entry.assign(content.requires_grad_(tensor.requires_grad))
    else:
        _become_plain(tensor, content)
    if source and takes_host:
        reference = weakref.ref(source)
        del tensor, source
        if survivor := reference():  # its other aliases stay behind, with the values they have now
            survivor.host = survivor.host.clone()


def _move_wrapper(entry: Entry, device: Any) -> None:
    tensor = entry.tensor
    moved = tensor.detach().to(device)
    if entry.is_buffer:
        entry.assign(moved)
        return
    moved = torch.nn.Parameter(moved, tensor.requires_grad)
    exchange(tensor, moved)
    tensor.__dict__, moved.__dict__ = vars(moved), vars(tensor)


def _become_plain(tensor: Any, content: Any) -> None:
    kind = torch.nn.Parameter if isinstance(tensor, torch.nn.Parameter) else torch.Tensor
    # A live graph would go on sending gradients to the content that was swapped out.
    is_in_graph = tensor.requires_grad and (tensor._use_count() > 1 or not tensor.is_leaf)
    if is_in_graph or not become(tensor, kind, content):
        _set_data(tensor, content)


def _set_data(tensor: Any, content: Any) -> None:
    rebind(tensor, content)
    give_gradient(tensor, tensor.grad)
