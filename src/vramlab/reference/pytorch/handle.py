"""`vramlab.offload`, and the handle that it returns. docs/offload.md is its manual."""

import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import torch

from vramlab.reference.interrupts import shielded, shielded_past_return, shielded_undoing
from vramlab.reference.offload import ModelStats
from vramlab.reference.pytorch import grouping
from vramlab.reference.pytorch.edits import Hook
from vramlab.reference.pytorch.entries import entries_of, parts_of
from vramlab.reference.pytorch.offloading import Offloading, Settings
from vramlab.reference.pytorch.stand_in import StandIn, source_of
from vramlab.reference.torch_memory import gpu_device
from vramlab.sizes import parse_size

_UNLOADED = ModelStats(frozenset(), 0, 0, 0, 0, 0, 0, 0)


class OffloadStats(NamedTuple):
    budget_bytes: int
    kept_bytes: int
    """Trainable parameters and small tensors, which stay on the device."""
    resident_bytes: int
    streamed_bytes: int
    buffer_bytes: int
    pinned_bytes: int
    copied_bytes: int
    """To the device, since the model was offloaded, like the figures below."""
    copied_back_bytes: int
    """Only a write to a frozen weight causes this."""
    evicted_bytes: int
    misses: int
    """Uses of a group whose copy had not been queued beforehand."""


class Handle:
    """An offloaded model. Dropping the handle leaves the model offloaded."""

    def __init__(self, model: Any, offloading: Offloading) -> None:
        self._model = model
        self._offloading = offloading

    @shielded
    def stats(self) -> OffloadStats:
        offloading, now = self._offloading, _UNLOADED
        if streamer := offloading.streamer:
            with streamer.card.locked():
                waiting = now._replace(streamed_bytes=streamer.unloaded_bytes)
                now = streamer.model.stats() if streamer.model else waiting
        totals = sum((each.totals for each in offloading.streamers), Counter[str]())
        return OffloadStats(
            budget_bytes=offloading.budget_bytes,
            kept_bytes=offloading.kept_bytes if streamer else 0,
            resident_bytes=now.resident_bytes,
            streamed_bytes=now.streamed_bytes,
            buffer_bytes=now.buffer_bytes,
            pinned_bytes=now.pinned_bytes,
            copied_bytes=totals["copied_bytes"] + now.copied_bytes,
            copied_back_bytes=totals["copied_back_bytes"],
            evicted_bytes=totals["evicted_bytes"] + now.evicted_bytes,
            misses=totals["misses"] + now.misses,
        )

    @shielded
    def remove(self) -> None:
        """Return all device and pinned memory, and put every tensor back where it was."""
        self._offloading.remove()
        self._model = None

    @shielded_past_return
    def __enter__(self) -> Self:
        return self

    @shielded
    def __exit__(self, *_: object) -> None:
        self.remove()


@shielded_undoing(lambda handle, *_, **__: handle.remove())
def offload(
    model: Any,
    device: Any = None,
    budget: int | str | None = None,
    *,
    pinned: bool = True,
    async_copies: bool = True,
    blocks: Iterable[Any] | str | None = None,
    priority: int = 0,
) -> Handle:
    """Make a model run on a GPU that cannot hold its frozen weights. Use it in place of `.to()`.

    Args:
        model: an nn.Module, which is changed in place. If this raises, it is left as it was.
        device: the GPU, by default the current one.
        budget: the most that parameters, buffers and transfer buffers may take there, in bytes or
            as "20 GiB". By default, whatever the activations leave.
        pinned: pin streamed weights, as far as the system allows.
        async_copies: copy ahead, while earlier blocks compute.
        blocks: the modules whose weights move together, or their names. By default the repeated
            ones.
        priority: on a shared card, a model with a higher one keeps its weights resident first.
    """
    options = {"pinned": pinned, "async_copies": async_copies, "priority": priority}
    _check(model, options)
    is_told = blocks is not None
    found = grouping.told_blocks(model, blocks) if is_told else grouping.repeated_blocks(model)
    asked_bytes = None if budget is None else parse_size(budget)
    settings = Settings(asked_bytes, list(map(weakref.ref, found)), is_told, options)
    offloading = Offloading(model, settings)
    offloading.start(gpu_device(device))
    return Handle(model, offloading)


def _check(model: Any, options: dict[str, Any]) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, and not a {type(model).__name__}")
    for name, kind in {"pinned": bool, "async_copies": bool, "priority": int}.items():
        if not isinstance(options[name], kind):
            raise TypeError(f"{name} must be of type {kind.__name__}, and not {options[name]!r}")
    hooks = [hook for module in model.modules() for hook in module._forward_pre_hooks.values()]
    is_offloaded = any(isinstance(hook, Hook) and hook.call for hook in hooks)
    for entry in entries_of(model):
        if torch.nn.parameter.is_lazy(entry.tensor) or entry.tensor.is_meta:
            raise ValueError(f"{entry.name} has no values yet; load or initialise the model first")
        for part in parts_of(entry.tensor):
            if isinstance(part, StandIn):
                is_offloaded |= bool((source := source_of(part)) and source.is_placed)
            elif type(part).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                raise TypeError(
                    f"{entry.name} is a {type(part).__name__}, which cannot be offloaded: it has "
                    "its own dispatch, and no __tensor_flatten__ to show its parts"
                )
    if is_offloaded:
        raise ValueError("the model, or a part of it, is already offloaded; remove() that first")
