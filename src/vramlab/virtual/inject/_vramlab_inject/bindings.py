"""Keeping the aliases and ranges of a call's tensors, for the next call on the same memory.

A loop gets the same few addresses from PyTorch's allocator round after round. An alias owns no
memory, so one that is kept holds nothing back.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from . import driver
from .launch import Launch
from .sites import Place

_MOST_ENTRIES, _MOST_RANGES = 1 << 15, 1 << 18
_TENSORS = frozenset({Tensor, torch.nn.Parameter})

_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyObject_GC_UnTrack", ctypes.pythonapi)
)


class _Kept:
    """All is dropped together, since aliases of one storage must go on sharing it."""

    def __init__(self) -> None:
        self.storages: dict[tuple[int, int], Any] = {}
        self.aliases: dict[Any, Tensor] = {}
        self.bindings: dict[Any, Binding] = {}
        self.ranges = 0


_kept = _Kept()


class Binder(Launch):
    """For a kernel that is known to leave its arguments' layouts alone."""

    def __init__(self, name: bytes, place: Place | None = None) -> None:
        global _kept
        super().__init__(name, place)
        if (
            len(_kept.aliases) + len(_kept.bindings) >= _MOST_ENTRIES
            or _kept.ranges >= _MOST_RANGES
        ):
            _kept = _Kept()
        self._kept, self._storages = _kept, _kept.storages

    def _alias(self, tensor: Tensor) -> Tensor:
        description = [tensor.storage_offset(), torch.is_inference_mode_enabled()]
        describe((tensor,), description, description, frozenset())
        alias = self._kept.aliases.get(key := tuple(description))
        if alias is None:
            alias = self._kept.aliases[key] = super()._alias(tensor)
            # Programs look for their leaks in gc.get_objects(), and the memory may be gone by then.
            _hide_from_collector(alias)
            _hide_from_collector(alias.untyped_storage())
        return alias

    def keep(self, key: Any, binding: Binding) -> None:
        self._kept.bindings[key] = binding
        self._kept.ranges += len(self.ranges) // 3


class Binding:
    __slots__ = ("device", "had_streams", "named", "positional", "ranges", "scratch")

    def __init__(self, binder: Binder, positional: dict[int, Any], named: dict[str, Any]) -> None:
        self.device, self.had_streams = binder.device, binder.had_streams
        self.ranges = driver.packed(binder.ranges)
        self.positional, self.named = positional, named
        """What the CPU kernel gets in place of these arguments."""
        self.scratch: Any = None
        """What the call needs, once that is known."""


def find(key: Any) -> Binding | None:
    binding = _kept.bindings.get(key)
    if binding is None or binding.had_streams is None:
        return binding
    return binding if binding.had_streams == driver.has_streams() else None


def describe(
    values: Iterable[Any], layouts: list[Any], addresses: list[Any], by_type: frozenset[type]
) -> None:
    """Add all but their contents to the two lists. Of `by_type`, the value makes no difference."""
    for value in values:
        kind = type(value)
        if kind in _TENSORS or issubclass(kind, Tensor):
            layouts += (
                value.shape,
                value.stride(),
                value.dtype,
                value.get_device(),
                value.is_conj(),
                value.is_neg(),
            )
            addresses.append(value.data_ptr())
            if value.is_cuda:  # a storage may be resized, and get its old address again
                addresses.append(value.untyped_storage().nbytes())
        elif kind is list:
            layouts.append(len(value))
            describe(value, layouts, addresses, by_type)
        elif kind in by_type:
            layouts.append(kind)
        else:
            layouts += kind, value
