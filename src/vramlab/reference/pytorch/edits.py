"""The hooks and overrides in an offloaded model's modules, and what they do to state dicts."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.entries import inner_tensors, is_wrapper
from vramlab.reference.pytorch.stand_in import StandIn, alias_as, source_of, untraced
from vramlab.reference.pytorch.tensor import HostTensor, StreamedTensor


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


class Override:
    """One module's own version of a method for which PyTorch has no hook. A copy's is inert too."""

    def __init__(self, module: Any, name: str, call: Callable[..., Any] | None = None) -> None:
        self._module = weakref.ref(module)  # or only the collector could free the module
        self._name = name
        self.call = call

    @classmethod
    def install(cls, module: Any, name: str, call: Callable[..., Any]) -> "Override":
        """`call` gets the class's method, the module, and the arguments."""
        vars(module)[name] = override = cls(module, name, call)
        return override

    @shielded
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        method = getattr(type(module), self._name)
        if self.call:
            return self.call(method, module, *args, **kwargs)
        return method(module, *args, **kwargs)

    def remove(self) -> None:
        if (module := self._module()) is not None and vars(module).get(self._name) is self:
            del vars(module)[self._name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Override, (self._module(), self._name)


def use_host_copies(module: Any, state: Any, prefix: str, _metadata: object) -> None:
    """So that a state dict needs no device memory, and can be saved by any means."""
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if isinstance(value := state.get(prefix + name), StandIn) and value is not tensor:
            state[prefix + name] = _unmasked(value, HostTensor)


def save_with_plain_parts(save: Any, module: Any, state: Any, *args: Any) -> None:
    """optimum-quanto saves a weight's parts, and knows them by their class being `Tensor`."""
    own = (*module._parameters.values(), *module._buffers.values())
    earlier, held = len(state), [each for tensor in own for each in _held_stand_ins(tensor)]
    try:
        for holder, name, part in held:
            setattr(holder, name, alias_as(torch.Tensor, part))
        save(module, state, *args)
    finally:
        for holder, name, part in held:
            setattr(holder, name, part)
    for key in list(state)[earlier:]:
        if isinstance(value := state[key], torch.Tensor) and not any(value is each for each in own):
            state[key] = _unmasked(value, HostTensor)


def _held_stand_ins(tensor: Any) -> list[tuple[Any, str, Any]]:
    held: list[tuple[Any, str, Any]] = []
    for name, inner in inner_tensors(tensor).items() if is_wrapper(tensor) else ():
        held += [(tensor, name, inner)] if isinstance(inner, StandIn) else _held_stand_ins(inner)
    return held


def _unmasked(value: Any, kind: type) -> Any:
    if is_wrapper(value):  # it says that it is on the GPU, and so must its parts
        for name, inner in inner_tensors(value).items():
            setattr(value, name, _unmasked(inner, StreamedTensor))
        return value
    is_streamed = value.layout is torch.strided and source_of(value)
    return alias_as(kind, value) if is_streamed else value
