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


def save_on_host(save: Any, module: Any, state: Any, prefix: str, keep_vars: bool) -> None:
    """So that a state dict needs no device memory, and can be saved by any means.

    optimum-quanto saves a weight's parts, and knows them by being of the class `Tensor` exactly.
    """
    earlier, disguised = len(state), []
    try:
        for tensor in (*module._parameters.values(), *module._buffers.values()):
            for holder, name, part in _held_stand_ins(tensor):
                disguised.append((holder, name, part))
                setattr(holder, name, alias_as(torch.Tensor, part))
        save(module, state, prefix, keep_vars)
    finally:
        for holder, name, part in disguised:
            setattr(holder, name, part)
    own = {id(tensor) for tensor in (*module._parameters.values(), *module._buffers.values())}
    for key in list(state)[earlier:] if disguised else _own_keys(module, state, prefix):
        if isinstance(value := state[key], torch.Tensor) and id(value) not in own:
            state[key] = _unmasked(value, HostTensor)


def _own_keys(module: Any, state: Any, prefix: str) -> list[str]:
    return [
        key for name in (*module._parameters, *module._buffers) if (key := prefix + name) in state
    ]


def _held_stand_ins(tensor: Any) -> list[tuple[Any, str, Any]]:
    held = []
    for name, inner in inner_tensors(tensor).items() if is_wrapper(tensor) else ():
        is_streamed = isinstance(inner, StandIn) and source_of(inner)
        held += [(tensor, name, inner)] if is_streamed else _held_stand_ins(inner)
    return held


def _unmasked(value: Any, kind: type) -> Any:
    if is_wrapper(value):  # it says that it is on the GPU, and so must its parts
        for name, inner in inner_tensors(value).items():
            setattr(value, name, _unmasked(inner, StreamedTensor))
        return value
    is_streamed = value.layout is torch.strided and source_of(value)
    return alias_as(kind, value) if is_streamed else value
