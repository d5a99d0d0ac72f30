"""Traces from PyTorch's memory snapshots, which are pickles of plain data."""

import pickle
from typing import IO, Any, NamedTuple, NoReturn

from vramlab.diagnose.replay.trace import (
    MAX_DEVICES,
    MAX_LIVE_BYTES,
    MAX_REQUESTS,
    DeviceTrace,
    Trace,
)
from vramlab.sizes import format_size

_FREES = ("free_completed", "free")
_SEGMENT_CHANGES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_MAX_ENTRIES = 2 * MAX_REQUESTS


class _PlainUnpickler(pickle.Unpickler):
    """A pickle can run code only through a global that it names."""

    def find_class(self, module: str, name: str) -> NoReturn:
        named = f"{module}.{name}"[:80]
        raise pickle.UnpicklingError(f"it names {named!r}, and a snapshot holds only plain data")


class _HistoryEntry(NamedTuple):
    action: str
    address: int
    size_bytes: int
    stream: int
    device_free_bytes: int = 0


def read_snapshot(file: IO[bytes]) -> Trace:
    """Raises ValueError, which names the entry."""
    try:
        snapshot = _PlainUnpickler(file).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"not read as a snapshot: {error or type(error).__name__}") from None
    if not isinstance(snapshot, dict) or not snapshot.keys() & {"device_traces", "segments"}:
        raise ValueError("a pickle, but not one from torch.cuda.memory._dump_snapshot")
    histories = _list(snapshot, "device_traces", MAX_DEVICES)
    if not any(histories):
        raise ValueError(
            "this snapshot has no history; call torch.cuda.memory._record_memory_history() "
            "before the job starts"
        )
    segments = _list(snapshot, "segments", MAX_REQUESTS)
    trace = Trace([])
    for device, history in enumerate(histories):
        try:
            own = [segment for segment in segments if _number(segment, "device", 0) == device]
            trace.devices.append(_read_device(device, _entries(history), own, trace.notes))
        except ValueError as error:
            raise ValueError(f"device {device}: {error}") from None
    return trace


def _read_device(
    device: int, entries: list[_HistoryEntry], segments: list[Any], notes: list[str]
) -> DeviceTrace:
    trace = DeviceTrace(device)
    held_at_end = _held_blocks(segments)
    frees = _actions_that_free(entries, held_at_end)
    if earlier := _allocated_earlier(entries, held_at_end, frees):
        for block in earlier:
            trace.allocate(hex(block.address), block.size_bytes, block.stream)
        notes.append(
            f"Device {device}: blocks from before the recording ({len(earlier):,}, "
            f"{format_size(trace.peak_live_bytes)}) are allocated first, in order of address."
        )
    fatal = _fatal_request(entries)
    for index, entry in enumerate(entries):
        name = hex(entry.address)
        try:
            if entry.action == "alloc":
                trace.allocate(name, entry.size_bytes, entry.stream)
            elif entry.action in frees:
                trace.free(name)
            elif index == fatal:
                trace.allocate("refused", entry.size_bytes, entry.stream)
                trace.failed_with_bytes = _room_bytes(entry, entries[index:], segments)
                notes.append(
                    f"Device {device}: the job was refused {format_size(entry.size_bytes)} and "
                    "allocated no more. That request is replayed too."
                )
        except ValueError as error:
            raise ValueError(f"entry {index}: {error}") from None
    if left_out := sum(entry.action == "oom" for entry in entries) - (fatal is not None):
        notes.append(f"Device {device}: refused requests that are left out: {left_out:,}.")
    return trace


def _actions_that_free(
    entries: list[_HistoryEntry], held_at_end: list[_HistoryEntry]
) -> tuple[str, ...]:
    """Other streams may use a block until its free completes, so no allocator has it before."""
    actions = {entry.action for entry in [*entries, *held_at_end]}
    tells_completion = actions & {*_FREES, "active_pending_free", "active_awaiting_free"}
    return _FREES if tells_completion else ("free_requested",)


def _allocated_earlier(
    entries: list[_HistoryEntry], held_at_end: list[_HistoryEntry], frees: tuple[str, ...]
) -> list[_HistoryEntry]:
    """Blocks whose address is first heard of in a free, or only in the final state."""
    first: dict[int, _HistoryEntry] = {}
    for entry in [*(e for e in entries if e.action == "alloc" or e.action in frees), *held_at_end]:
        first.setdefault(entry.address, entry)
    return [entry for _, entry in sorted(first.items()) if entry.action != "alloc"]


def _fatal_request(entries: list[_HistoryEntry]) -> int | None:
    """The last refused request, unless the job went on allocating or no card could hold it."""
    for index in reversed(range(len(entries))):
        if entries[index].action == "alloc":
            break
        if entries[index].action == "oom" and entries[index].size_bytes < MAX_LIVE_BYTES // 2:
            return index
    return None


def _room_bytes(
    refused: _HistoryEntry, since: list[_HistoryEntry], segments: list[Any]
) -> int | None:
    if not segments or refused.device_free_bytes >= refused.size_bytes:
        return None  # a limit on the process, which the snapshot does not state
    final_bytes = sum(_number(segment, "total_size") for segment in segments)
    growth_bytes = sum(_SEGMENT_CHANGES.get(e.action, 0) * e.size_bytes for e in since)
    return final_bytes - growth_bytes + refused.device_free_bytes


def _entries(history: Any) -> list[_HistoryEntry]:
    entries = []
    for index, raw in enumerate(_list({"history": history}, "history", _MAX_ENTRIES)):
        try:
            action = _field(raw, "action", str)
            has_block = action in ("alloc", "free_requested", *_FREES)
            default = None if has_block else 0
            place = _number(raw, "addr", default), _number(raw, "size", default)
            rest = _number(raw, "stream", 0), _number(raw, "device_free", 0)
        except ValueError as error:
            raise ValueError(f"entry {index}: {error}") from None
        entries.append(_HistoryEntry(action, *place, *rest))
    return entries


def _held_blocks(segments: list[Any]) -> list[_HistoryEntry]:
    """With each block's state as its action."""
    held = []
    unread = MAX_REQUESTS
    for segment in segments:
        address, stream = _number(segment, "address"), _number(segment, "stream", 0)
        for block in _list(segment, "blocks", unread):
            unread -= 1
            size_bytes = _number(block, "size")
            if (state := _field(block, "state", str)) != "inactive":
                requested_bytes = _number(block, "requested_size", 0) or size_bytes
                start = _number(block, "address", address)
                held.append(_HistoryEntry(state, start, requested_bytes, stream))
            address += size_bytes
    return held


def _field(record: Any, key: str, kind: Any, default: Any = None) -> Any:
    value = record.get(key, default) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"{key!r} is missing, or is not what PyTorch writes")
    return value


def _number(record: Any, key: str, default: int | None = None) -> int:
    return int(_field(record, key, int, default))


def _list(record: Any, key: str, limit: int) -> list[Any]:
    items = _field(record, key, (list, tuple), [])
    if len(items) > limit:
        raise ValueError(f"{key!r} is longer than the limit of {limit:,}")
    return list(items)
