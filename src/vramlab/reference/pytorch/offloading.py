"""One model's offloading, which follows as the program moves it or changes its weights."""

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from vramlab.reference.pytorch import grouping, moves
from vramlab.reference.pytorch.card import shared_card
from vramlab.reference.pytorch.edits import Hook, Override, save_with_plain_parts, use_host_copies
from vramlab.reference.pytorch.entries import Entry, entries_of, is_wrapper, parts_of
from vramlab.reference.pytorch.grouping import total_bytes
from vramlab.reference.pytorch.sources import Source
from vramlab.reference.pytorch.stand_in import HOST, StandIn, guard_data_assignment, source_of
from vramlab.reference.pytorch.streamer import Place, Streamer
from vramlab.reference.torch_memory import OutOfMemoryError, empty_torch_cache
from vramlab.sizes import format_size


class Settings(NamedTuple):
    asked_bytes: int | None
    blocks: list[weakref.ref[Any]]
    are_blocks_told: bool
    options: dict[str, Any]


class Offloading:
    """The model keeps this alive, so it holds the model weakly.

    While the program has the model on the host, only the override of `_apply` is left in it.
    """

    def __init__(self, model: Any, settings: Settings) -> None:
        self.budget_bytes = self.kept_bytes = 0
        self.streamers: list[Streamer] = []
        """One for each stay on a GPU."""
        self._model = weakref.ref(model)
        self._settings = settings
        self._homes = _by_slot({entry: entry.device for entry in entries_of(model)})
        self._is_kept = _by_slot({})
        self._edits: list[Any] = []
        self._watches: list[weakref.ref[Source]] = []

    @property
    def streamer(self) -> Streamer | None:
        return next((streamer for streamer in self.streamers[-1:] if streamer.is_open), None)

    def start(self, device: Any) -> None:
        """Put the model on a GPU, or raise and leave it as it was."""
        model, card = self._model(), shared_card(device.index)
        assert model is not None
        guard_data_assignment()
        asked_bytes = self._settings.asked_bytes
        self.budget_bytes = card.capacity_bytes if asked_bytes is None else asked_bytes
        entries = entries_of(model, device)
        kept = grouping.choose_kept(entries, self.budget_bytes)
        if not self.streamers:  # what the program has unfrozen or widened since may exceed it
            _check_budget(entries, kept, self.budget_bytes)
        for module in model.modules():  # one that waits on the host is this offloading's now
            mover = vars(module).get("_apply")
            if isinstance(mover, Override) and mover.call != self._apply:
                mover.remove()
        before = _by_slot({entry: entry.device for entry in entries})
        self._is_kept = _by_slot({entry: entry in kept for entry in entries})
        streamer = Streamer(card, device, partial(_review_if_alive, weakref.ref(self)))
        self.streamers.append(streamer)
        weakref.finalize(self, streamer.abandon)  # a state dict may outlive the model
        try:
            with _editing():
                for entry in entries:
                    if entry not in kept:
                        card.retry_with_room(lambda: moves.stream(entry, streamer))  # noqa: B023
                self.review(False)  # first, since what it takes to the host leaves room
                _move_kept([entry for entry in entries if entry in kept], streamer)
                moves.move_the_rest(model, device)
                self._arrange(model, streamer)
            self._edit(model, entries, streamer)
        except BaseException:
            self._stop(before)
            raise

    def remove(self) -> None:
        if self.streamer:
            self._stop(self._homes)
        mover = vars(model).get("_apply") if (model := self._model()) is not None else None
        if isinstance(mover, Override) and mover.call == self._apply:
            mover.remove()

    def review(self, is_step_beginning: bool) -> None:
        """Stream what the program has put in its weights' places, once it has let go of that."""
        streamer, model = self.streamer, self._model()
        if not streamer or model is None or torch._C._are_functorch_transforms_active():
            return
        with streamer.card.locked(), _editing():
            plain: list[Any] = []
            parts: list[Any] = []
            for entry in entries_of(model):
                if is_step_beginning and self._replaces_streamed_parameter(entry, streamer):
                    moves.watched(entry)
                if is_wrapper(entry.tensor):
                    parts += filter(_is_frozen_stand_in, parts_of(entry.tensor))
                elif _is_frozen_stand_in(entry.tensor):
                    plain.append(entry.tensor)
            is_done = moves.take_to_host(plain, streamer)
            is_done &= moves.take_to_host(parts, streamer, are_parts=True)
            if streamer.is_in_use():
                return
            if streamer.vacated:  # the arrangement keeps their memory on the host
                streamer.unload()
            if is_step_beginning:
                self._arrange(model, streamer)
                streamer.needs_review = not is_done

    def _replaces_streamed_parameter(self, entry: Entry, streamer: Streamer) -> bool:
        """Not a buffer, which many modules replace at every step."""
        if entry.is_buffer or _looked_up(self._is_kept, entry, True) or grouping.must_stay(entry):
            return False
        return bool(entry.device == streamer.device)

    def _stop(self, homes: "_BySlot") -> None:
        """Tensors added on the GPU since go where most of the others came from."""
        streamer, model = self.streamer, self._model()
        assert streamer
        streamer.unload()
        streamer.is_open = False
        while self._edits:
            self._edits.pop().remove()
        counts = Counter(home for names in homes.values() for home in names.values())
        usual = counts.most_common(1)[0][0] if counts else streamer.device
        with _editing():
            for entry in entries_of(model, usual):
                otherwise = usual if entry.device == streamer.device else entry.device
                moves.move(entry, _looked_up(homes, entry, otherwise))
            moves.move_the_rest(model, usual)
        empty_torch_cache()

    def _edit(self, model: Any, entries: list[Entry], streamer: Streamer) -> None:
        streamed = (entry for entry in entries if not _looked_up(self._is_kept, entry, False))
        owners = [slot.module for entry in streamed for slot in entry.slots]
        for module in dict.fromkeys([model, *self._blocks(), *owners]):
            if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks, and streams nothing
                continue
            self._edits += [
                module.register_forward_pre_hook(Hook(streamer.enter), prepend=True),
                module.register_forward_hook(Hook(streamer.leave), always_call=True),
                module.register_load_state_dict_post_hook(Hook(self._take_in_loaded)),
                module.register_state_dict_post_hook(Hook(use_host_copies)),
            ]
        wrappers = (entry for entry in entries if is_wrapper(entry.tensor))
        for module in {slot.module for entry in wrappers for slot in entry.slots}:
            self._edits.append(
                Override.install(module, "_save_to_state_dict", save_with_plain_parts)
            )
        if not isinstance(model, torch.jit.ScriptModule):
            Override.install(model, "_apply", self._apply)

    def _apply(self, apply: Any, model: Any, convert: Any, *args: Any, **kwargs: Any) -> Any:
        """`to`, `cpu`, `cuda`, `half` and their like all come here."""
        now = self.streamer.device if self.streamer else HOST
        target = convert(torch.empty(0, device=now)).device
        if target != now and self.streamer:
            self._stop(_by_slot(dict.fromkeys(entries_of(model), HOST)))
        if target != now and target.type == "cuda":
            # Types first, since the budget is for the weights as they will be.
            apply(model, lambda tensor: _retyped(tensor, convert), *args, **kwargs)
            self.start(target)
        if not (streamer := self.streamer):
            return apply(model, convert, *args, **kwargs)

        def convert_and_stream(tensor: Any) -> Any:
            entry = Entry("", convert(tensor))
            if isinstance(tensor, StandIn) and entry.tensor is not tensor:
                with _editing():
                    moves.take_to_host(moves.watched(entry), streamer)
            return entry.tensor

        result = apply(model, convert_and_stream, *args, **kwargs)
        streamer.needs_review = True
        self.review(not streamer.is_running)
        return result

    def _take_in_loaded(self, module: Any, _keys: object) -> None:
        """`assign=True`, and quantised layers, put new tensors where streamed ones were."""
        if streamer := self.streamer:
            with _editing():
                for name, is_kept in self._is_kept.get(module, {}).items():
                    entry = Entry(name, module._parameters.get(name, module._buffers.get(name)))
                    if is_kept or entry.tensor is None or entry.device != streamer.device:
                        continue
                    if not grouping.must_stay(entry):
                        arrived = [part for part in moves.watched(entry) if not source_of(part)]
                        streamer.note_arrival(sum(part.nbytes for part in arrived))

    def _arrange(self, model: Any, streamer: Streamer) -> None:
        """Give every weight a place, unless all have one."""
        entries = entries_of(model)
        self.kept_bytes = total_bytes(e for e in entries if _looked_up(self._is_kept, e, False))
        owners = _owners_of_weights(entries, streamer)
        largest_bytes = max((weight.size_bytes for weight in owners), default=0)
        room_bytes = max(self.budget_bytes - self.kept_bytes, largest_bytes)
        if streamer.model and all(weight.is_placed for weight in owners):
            return
        streamer.unload()
        # Two groups must fit, so that one can be copied while the other is in use.
        limit_bytes = min(room_bytes // 2, streamer.card.capacity_bytes // 8)
        is_told = self._settings.are_blocks_told
        block_bytes = limit_bytes if is_told else grouping.ideal_group_bytes(room_bytes)
        groups = grouping.group_weights(owners, self._blocks(), limit_bytes, block_bytes)
        hosts = [[weight.host for weight in group] for group in groups]
        loaded = streamer.load(hosts, room_bytes, **self._settings.options)
        for number, group in enumerate(groups):
            for position, weight in enumerate(group):
                weight.place = Place(loaded, number, position)
        self._watches = [weakref.ref(weight, streamer.vacated.append) for weight in owners]

    def _blocks(self) -> list[Any]:
        return [block for each in self._settings.blocks if (block := each()) is not None]


_BySlot = weakref.WeakKeyDictionary[Any, dict[str, Any]]


def _by_slot(values: dict[Entry, Any]) -> _BySlot:
    table: _BySlot = weakref.WeakKeyDictionary()
    for entry, value in values.items():
        for slot in entry.slots:
            table.setdefault(slot.module, {})[slot.name] = value
    return table


def _looked_up(table: _BySlot, entry: Entry, default: Any) -> Any:
    slot = entry.slots[0]
    return table.get(slot.module, {}).get(slot.name, default)


def _review_if_alive(reference: weakref.ref[Offloading], is_step_beginning: bool) -> None:
    if offloading := reference():
        offloading.review(is_step_beginning)


@contextmanager
def _editing() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


def _is_frozen_stand_in(tensor: Any) -> bool:
    return isinstance(tensor, StandIn) and not tensor.requires_grad


def _retyped(tensor: Any, convert: Any) -> Any:
    """In the type that `convert` gives it, on the device where it is."""
    if is_wrapper(tensor):
        return tensor
    if tensor.is_meta:  # only `to_empty` can bring it back
        return convert(tensor).to(HOST)
    return tensor.to(convert(torch.empty(0, dtype=tensor.dtype, device=HOST)).dtype)


def _owners_of_weights(entries: list[Entry], streamer: Streamer) -> dict[Source, list[Any]]:
    owners: dict[Source, list[Any]] = {}
    for entry in entries:
        for part in parts_of(entry.tensor):
            source = source_of(part) if isinstance(part, StandIn) else None
            if not (source and (weight := source.weight())):
                continue
            if not weight.streamer.is_open and weight.streamer.device == streamer.device:
                weight.streamer = streamer  # a backup that has outlived an earlier offloading
            if weight.streamer is streamer:
                owners.setdefault(weight, []).extend(slot.module for slot in entry.slots)
    return owners


def _move_kept(kept: list[Entry], streamer: Streamer) -> None:
    device = streamer.device
    try:
        for entry in kept:
            streamer.card.retry_with_room(lambda: moves.move(entry, device))  # noqa: B023
    except torch.OutOfMemoryError as error:
        left_bytes = total_bytes(entry for entry in kept if entry.device != device)
        raise OutOfMemoryError(
            f"{device} cannot hold the trainable parameters and small buffers, which stay on "
            f"it, at {format_size(total_bytes(kept))}: {format_size(left_bytes)} is missing. "
            "Only frozen weights are streamed; see requires_grad_(False)"
        ) from error


def _check_budget(entries: list[Entry], kept: set[Entry], budget_bytes: int) -> None:
    streamed = [entry for entry in entries if entry not in kept]
    largest = max(streamed, key=lambda entry: entry.size_bytes, default=None)
    needs = {f"the largest weight, {largest.name},": largest.size_bytes} if largest else {}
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
