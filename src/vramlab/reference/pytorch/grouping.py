"""Which of a model's tensors stay on the device, and which move together."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from vramlab.reference.pytorch.entries import Entry, aligned_bytes, can_stream, is_wrapper
from vramlab.reference.pytorch.sources import Source
from vramlab.sizes import MiB

_WORTH_DIVIDING_BYTES = 8 * MiB  # each group costs the host some Python, which its copy must hide
_SMALL_BYTES = MiB
_SMALL_SHARE = 16  # small tensors stay on the device if together they take this part of the budget


def choose_kept(entries: list[Entry], budget_bytes: int) -> set[Entry]:
    """What becomes an ordinary tensor on the device."""
    kept = {entry for entry in entries if must_stay(entry)}
    small = {entry for entry in entries if entry not in kept and _is_small(entry)}
    largest_bytes = max((entry.size_bytes for entry in entries if entry not in kept), default=0)
    spare_bytes = budget_bytes - total_bytes(kept) - largest_bytes
    fits = total_bytes(small) <= min(budget_bytes // _SMALL_SHARE, spare_bytes)
    return kept | small if fits else kept


def total_bytes(parts: Iterable[Entry | Source]) -> int:
    return sum(aligned_bytes(part.size_bytes) for part in parts)


def repeated_blocks(module: Any) -> Iterator[Any]:
    """The outermost modules that have a sibling of their own class."""
    kinds = Counter(map(type, module.children()))
    for child in module.children():
        if kinds[type(child)] > 1 and not _is_container(child):
            yield child
        else:
            yield from repeated_blocks(child)


def told_blocks(model: Any, blocks: Any) -> Iterator[Any]:
    """Modules or their names, or lists of either, as modules."""
    if isinstance(blocks, str):
        try:
            blocks = model.get_submodule(blocks)
        except AttributeError as error:
            raise ValueError(f"blocks: the model has no module {blocks!r} ({error})") from None
    if isinstance(blocks, torch.nn.Module) and not _is_container(blocks):
        if not any(blocks is module for module in model.modules()):
            raise ValueError(f"blocks: this {type(blocks).__name__} is not part of the model")
        yield blocks
    elif isinstance(blocks, Iterable):
        for each in blocks.children() if isinstance(blocks, torch.nn.Module) else blocks:
            is_member = isinstance(each, torch.nn.Sequential)  # a list's Sequential is one block
            if is_member and any(each is module for module in model.modules()):
                yield each
            else:
                yield from told_blocks(model, each)
    else:
        raise TypeError(f"blocks must be modules or their names, and not {blocks!r}")


def ideal_group_bytes(room_bytes: int) -> int:
    """Small groups need a small buffer, which leaves more weights resident and less to copy."""
    return max(room_bytes // 64, _WORTH_DIVIDING_BYTES)


def group_weights(
    owners: dict[Source, list[Any]], blocks: Iterable[Any], limit_bytes: int, block_limit_bytes: int
) -> list[list[Source]]:
    """A group for each block, and for each other module with weights of its own.

    Weights that several of those share make a group of their own. A block above either limit is
    divided among its children, and a module above `limit_bytes` into single weights.
    """
    owned: dict[int, set[Source]] = {}
    for weight, modules in owners.items():
        for module in modules:
            owned.setdefault(id(module), set()).add(weight)
    unit_of: dict[int, int] = {}
    pending = list(blocks)
    for block in pending:
        members = [id(module) for module in block.modules()]
        block_bytes = total_bytes({weight for key in members for weight in owned.get(key, ())})
        if block_bytes > min(limit_bytes, block_limit_bytes):
            pending += block.children()
        else:
            unit_of = dict.fromkeys(members, id(block)) | unit_of
    groups: dict[frozenset[int], list[Source]] = {}
    for weight, modules in owners.items():
        units = frozenset(unit_of.get(id(module), id(module)) for module in modules)
        groups.setdefault(units, []).append(weight)
    return [
        part
        for group in groups.values()
        for part in ([group] if total_bytes(group) <= limit_bytes else [[w] for w in group])
    ]


def must_stay(entry: Entry) -> bool:
    tensor = entry.tensor
    # TorchScript's fused kernels take addresses without passing the dispatcher.
    if any(isinstance(slot.module, torch.jit.ScriptModule) for slot in entry.slots):
        return True
    if is_wrapper(tensor):  # quantisers leave `requires_grad` set, though nothing trains them
        return False
    # Running statistics are written at every step, and each write would wait for the stream.
    is_statistic = entry.is_buffer and tensor.dim() <= 1 and _is_small(entry)
    return bool(tensor.requires_grad or is_statistic or not can_stream(tensor))


def _is_small(entry: Entry) -> bool:
    return entry.size_bytes <= _SMALL_BYTES and (entry.is_buffer or entry.tensor.dim() <= 1)


def _is_container(module: Any) -> bool:
    """A Sequential of like parts lists blocks; one of unlike parts is a block."""
    if isinstance(module, torch.nn.Sequential):
        return len(set(map(type, module))) == 1
    return isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict)
