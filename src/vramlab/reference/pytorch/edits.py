"""Changing a model's tensors in place, and putting them back."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.grouping import Entry, entries_of
from vramlab.reference.pytorch.sources import View
from vramlab.reference.pytorch.tensor import StreamedTensor, own_attributes, streamed, untraced


class Hook:
    """A module's hook that does nothing in a copy of the module, which is not offloaded."""

    def __init__(self, call: Callable[..., None] | None = None) -> None:
        self.call = call

    @untraced
    @shielded
    def __call__(self, *args: object) -> None:
        if self.call:
            self.call(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class ModelEdits:
    def __init__(self, model: Any, entries: list[Entry]) -> None:
        self._model = model
        self._homes = {
            (slot.module, slot.name): entry.tensor.device
            for entry in entries
            for slot in entry.slots
        }
        self._originals: list[tuple[Entry, Any]] = []
        self._hooks: list[Any] = []

    def stream(self, entry: Entry, view: View) -> None:
        stand_in: Any = streamed(view)
        vars(stand_in).update(own_attributes(entry.tensor))
        if not entry.is_buffer:
            stand_in._is_param = True  # how PyTorch marks a tensor subclass as a Parameter
        self._originals.append((entry, _exchange(entry, stand_in)))

    def hook(self, module: Any, enter: Callable[..., None], leave: Callable[..., None]) -> None:
        if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks, and streams nothing
            return
        self._hooks += [
            module.register_forward_pre_hook(Hook(enter), prepend=True),
            module.register_forward_hook(Hook(leave), always_call=True),
            module.register_state_dict_post_hook(Hook(_use_host_copies)),
        ]

    def restore(self, device: Any) -> None:
        """Tensors added on `device` since go where most of the others came from."""
        while self._hooks:
            self._hooks.pop().remove()
        while self._originals:
            entry, original = self._originals.pop()
            if entry.tensor.requires_grad:
                original.requires_grad_()
            _exchange(entry, original)
        usual = [home for home, _ in Counter(self._homes.values()).most_common(1)] or [device]
        for entry in entries_of(self._model):
            slot, now = entry.slots[0], entry.tensor.device
            move(
                entry, self._homes.get((slot.module, slot.name), usual[0] if now == device else now)
            )


def move(entry: Entry, device: Any) -> None:
    """As `Module.to` does: a parameter stays the same object, so its optimizer still has it."""
    tensor = entry.tensor
    if isinstance(tensor, StreamedTensor):  # a view or a cast that the model has stored
        _assign(entry, tensor.copied_to(device))
        return
    if tensor.device == device:
        return
    if entry.is_buffer:
        _assign(entry, tensor.detach().to(device).requires_grad_(tensor.requires_grad))
        return
    data, grad = tensor.data.to(device), None if tensor.grad is None else tensor.grad.to(device)
    tensor.data, tensor.grad = data, None
    tensor.grad = grad


def _exchange(entry: Entry, new: Any) -> Any:
    """Give the entry new content, and return a tensor with its old content."""
    old = entry.tensor
    try:
        torch.utils.swap_tensors(old, new)
    except RuntimeError:  # a graph or a weak reference holds it, so it must stay what it is
        _assign(entry, new)
        return old
    return new


def _assign(entry: Entry, new: Any) -> None:
    for slot in entry.slots:
        if slot.name in slot.table and slot.table[slot.name] is entry.tensor:
            slot.table[slot.name] = new
    entry.tensor = new


def _use_host_copies(module: Any, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    """A state dict needs no device memory, and can be saved by any means."""
    for name in (*module._parameters, *module._buffers):
        value = state.get(prefix + name)
        if isinstance(value, StreamedTensor) and not isinstance(value, torch.nn.Parameter):
            value._view.source.streamer.wait_for_copies()  # the caller may write to it
            state[prefix + name] = value.on_host()
