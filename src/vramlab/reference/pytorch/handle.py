"""`vramlab.offload`, and the handle that it returns. docs/offload.md is its manual."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Self

import torch

from vramlab.reference.interrupts import shielded, shielded_past_return, shielded_undoing
from vramlab.reference.pytorch import grouping
from vramlab.reference.pytorch.card import shared_card
from vramlab.reference.pytorch.edits import Hook, ModelEdits, move
from vramlab.reference.pytorch.grouping import Entry, Span, total_bytes
from vramlab.reference.pytorch.sources import View, Weight
from vramlab.reference.pytorch.streamer import Streamer
from vramlab.reference.pytorch.tensor import StreamedTensor
from vramlab.reference.torch_memory import OutOfMemoryError, empty_torch_cache, gpu_device
from vramlab.sizes import format_size, parse_size

_HOST = torch.device("cpu")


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

    def __init__(
        self, streamer: Streamer, edits: ModelEdits, budget_bytes: int, kept_bytes: int
    ) -> None:
        self._streamer = streamer
        self._edits: ModelEdits | None = edits
        self._budget_bytes = budget_bytes
        self._kept_bytes = kept_bytes

    @shielded
    def stats(self) -> OffloadStats:
        with self._streamer.card.locked():
            core = self._streamer.model.stats()
        return OffloadStats(
            budget_bytes=self._budget_bytes,
            kept_bytes=self._kept_bytes if self._edits else 0,
            resident_bytes=core.resident_bytes,
            streamed_bytes=core.streamed_bytes if self._edits else 0,
            buffer_bytes=core.buffer_bytes,
            pinned_bytes=core.pinned_bytes,
            copied_bytes=core.copied_bytes,
            copied_back_bytes=self._streamer.written_back_bytes,
            evicted_bytes=core.evicted_bytes,
            misses=core.misses,
        )

    @shielded
    def remove(self) -> None:
        """Return all device and pinned memory, and put every tensor back where it was."""
        if self._edits:
            self._streamer.unload()
            with torch.inference_mode(False), torch.no_grad():
                self._edits.restore(self._streamer.device)
            self._edits = None
            empty_torch_cache()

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
    entries = _checked_entries(model, options)
    is_told = blocks is not None
    blocks = list(
        grouping.told_blocks(model, blocks) if is_told else grouping.repeated_blocks(model)
    )
    asked_bytes = None if budget is None else parse_size(budget)
    device = gpu_device(device)
    card = shared_card(device.index)
    budget_bytes = card.capacity_bytes if asked_bytes is None else asked_bytes
    kept = grouping.choose_kept(entries, budget_bytes)
    frozen = [entry for entry in entries if entry not in kept]
    kept_bytes = total_bytes(kept)
    edits = ModelEdits(model, entries)
    streamer = None
    with torch.inference_mode(False), torch.no_grad():
        try:
            for entry in frozen:
                move(entry, _HOST)
            spans = grouping.spans_of(frozen)
            _check_budget(kept, spans, budget_bytes)
            _move_kept([entry for entry in entries if entry in kept], device)
            room_bytes = budget_bytes - kept_bytes
            # Two groups must fit, so that one can be copied while the other is in use.
            limit_bytes = min(room_bytes // 2, card.capacity_bytes // 8)
            block_bytes = limit_bytes if is_told else grouping.ideal_group_bytes(room_bytes)
            groups = grouping.group_spans(spans, blocks, limit_bytes, block_bytes)
            hosts = [[span.as_bytes() for span in group] for group in groups]
            streamer = Streamer(card, device, hosts, budget_bytes=room_bytes, **options)
            _install(streamer, edits, groups, hosts)
            owners = (slot.module for entry in frozen for slot in entry.slots)
            for module in dict.fromkeys([model, *blocks, *owners]):
                edits.hook(module, streamer.enter, streamer.leave)
        except BaseException:
            if streamer:
                streamer.unload()
            edits.restore(device)
            empty_torch_cache()
            raise
    return Handle(streamer, edits, budget_bytes, kept_bytes)


def _move_kept(kept: list[Entry], device: Any) -> None:
    for entry in kept:
        with suppress(torch.OutOfMemoryError):  # in answer to which other models make room
            move(entry, device)
            continue
        try:
            move(entry, device)
        except torch.OutOfMemoryError as error:
            left_bytes = total_bytes(each for each in kept if each.tensor.device != device)
            raise OutOfMemoryError(
                f"{device} cannot hold the trainable parameters and small buffers, which stay on "
                f"it, at {format_size(total_bytes(kept))}: {format_size(left_bytes)} is missing. "
                "Only frozen weights are streamed; see requires_grad_(False)"
            ) from error


def _install(
    streamer: Streamer, edits: ModelEdits, groups: list[list[Span]], hosts: list[list[Any]]
) -> None:
    for number, group in enumerate(groups):
        for position, span in enumerate(group):
            weight = Weight(streamer, hosts[number][position], number, position)
            for entry in span.entries:
                tensor = entry.tensor
                offset = (tensor.data_ptr() - span.start) // tensor.element_size()
                view = View(weight, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)
                edits.stream(entry, view)


def _checked_entries(model: Any, options: dict[str, Any]) -> list[Entry]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, and not a {type(model).__name__}")
    for name, kind in {"pinned": bool, "async_copies": bool, "priority": int}.items():
        if not isinstance(options[name], kind):
            raise TypeError(f"{name} must be of type {kind.__name__}, and not {options[name]!r}")
    entries = grouping.entries_of(model)
    hooks = [hook for module in model.modules() for hook in module._forward_pre_hooks.values()]
    if any(isinstance(hook, Hook) and hook.call for hook in hooks) or any(
        isinstance(entry.tensor, StreamedTensor) for entry in entries
    ):
        raise ValueError("the model, or a part of it, is already offloaded; remove() that first")
    for entry in entries:
        tensor = entry.tensor
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ValueError(f"{entry.name} has no values yet; load or initialise the model first")
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"{entry.name} is a {type(tensor).__name__}, which cannot be offloaded")
    return entries


def _check_budget(kept: set[Entry], spans: list[Span], budget_bytes: int) -> None:
    largest = max(spans, key=lambda span: span.size_bytes, default=None)
    needs = (
        {f"the largest weight, {largest.entries[0].name},": largest.size_bytes} if largest else {}
    )
    if kept:
        needs["trainable parameters and small buffers, which stay on the device,"] = total_bytes(
            kept
        )
    if (missing_bytes := sum(needs.values()) - budget_bytes) > 0:
        listed = " and ".join(f"{what} at {format_size(size)}" for what, size in needs.items())
        trains = total_bytes(entry for entry in kept if entry.tensor.requires_grad) >= missing_bytes
        raise OutOfMemoryError(
            f"a budget of {format_size(budget_bytes)} cannot hold {listed}: "
            f"{format_size(missing_bytes)} is missing"
            + (". Only frozen weights are streamed; see requires_grad_(False)" if trains else "")
        )
