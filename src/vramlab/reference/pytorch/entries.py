"""A model's parameters and buffers, and the plain tensors that hold their bytes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from vramlab.reference.heap import ALIGNMENT_BYTES
from vramlab.reference.pytorch.stand_in import StandIn, device_of
from vramlab.sizes import round_up


class Slot(NamedTuple):
    module: Any
    table: dict[str, Any]
    name: str


@dataclass(eq=False)
class Entry:
    """One parameter or buffer, and every place where the model holds it."""

    name: str
    tensor: Any
    slots: list[Slot] = field(default_factory=list)

    @property
    def is_buffer(self) -> bool:
        return not isinstance(self.tensor, torch.nn.Parameter)

    @property
    def device(self) -> Any:
        return device_of(self.tensor)

    @property
    def size_bytes(self) -> int:
        parts = (part._values() if part.is_sparse else part for part in parts_of(self.tensor))
        return sum(aligned_bytes(part.numel() * part.element_size()) for part in parts)

    def assign(self, new: Any) -> None:
        for slot in self.slots:
            slot.table[slot.name] = new
        self.tensor = new


def entries_of(model: Any, bound_for: Any = None) -> list[Entry]:
    """`Module.to` gives each holder of a buffer its own copy, so one that must move is not tied."""
    entries: dict[object, Entry] = {}
    for path, module in model.named_modules():
        for table in (module._parameters, module._buffers):
            for name, tensor in table.items():
                if tensor is not None:
                    new = Entry(f"{path}.{name}".removeprefix("."), tensor)
                    is_untied = new.is_buffer and bound_for not in (None, new.device)
                    entry = entries.setdefault(new if is_untied else id(tensor), new)
                    entry.slots.append(Slot(module, table, name))
    return list(entries.values())


def is_wrapper(tensor: Any) -> bool:
    """Whether it is made of other tensors, as a quantised weight is."""
    return bool(is_traceable_wrapper_subclass(tensor))


def inner_tensors(wrapper: Any) -> dict[str, Any]:
    named = {name: getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0]}
    return {name: part for name, part in named.items() if isinstance(part, torch.Tensor)}


def parts_of(tensor: Any) -> list[Any]:
    if not is_wrapper(tensor):
        return [tensor]
    return [part for inner in inner_tensors(tensor).values() for part in parts_of(inner)]


def can_stream(part: Any) -> bool:
    is_plain = type(part) in (torch.Tensor, torch.nn.Parameter) or isinstance(part, StandIn)
    is_flagged = part.is_quantized or part.is_nested or part.is_conj() or part.is_neg()
    return bool(is_plain and part.layout is torch.strided and not is_flagged and part.numel())


def aligned_bytes(size_bytes: int) -> int:
    return round_up(size_bytes, ALIGNMENT_BYTES)
