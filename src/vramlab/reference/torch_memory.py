"""Tensors over the reference allocator's blocks."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from vramlab.reference.interrupts import shielded, shielded_past_return

_Loan = tuple[int, Callable[[], None]]
_Lend = Callable[[int, int, int, list[int] | None], _Loan]
"""`Allocator._lend`: from a size, a device and streams to a block and the way to free it."""


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):  # type: ignore[misc]
    """The reference's own refusal, in the class that PyTorch programs catch."""


class _Exported:
    """Device memory as PyTorch imports it. The storage holds the only reference to this."""

    def __init__(self, address: int, size_bytes: int, on_drop: Callable[[], object] | None) -> None:
        self._on_drop = on_drop
        self.__cuda_array_interface__ = {
            "shape": (size_bytes,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }

    @shielded_past_return
    def __del__(self) -> None:
        if self._on_drop:
            self._on_drop()


def storage_at(
    address: int, size_bytes: int, device: Any, on_drop: Callable[[], object] | None = None
) -> Any:
    with torch.cuda.device(device):
        exported = _Exported(address, size_bytes, on_drop)
        return torch.as_tensor(exported, device=device).untyped_storage()


def tensor_over(storage: Any, dtype: Any, offset: int, shape: Sequence[int], *stride: Any) -> Any:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, *stride)


def vendor() -> str:
    return "rocm" if torch.version.hip else "cuda"


def empty_torch_cache() -> None:
    # With expandable segments, PyTorch unmaps after waiting for the current device alone.
    for device in range(torch.cuda.device_count()):
        if torch.cuda.memory_reserved(device):
            torch.cuda.synchronize(device)
    torch.cuda.empty_cache()


def gpu_device(device: Any) -> Any:
    """The GPU that an index, a name or a torch.device means. None is the current one."""
    name = f"cuda:{device}" if isinstance(device, int) else device
    try:
        named = torch.device("cuda" if name is None else name)
    except (RuntimeError, TypeError):
        raise ValueError(f"{device!r} is not a device; write 'cuda:0', for example") from None
    if named.type != "cuda":
        raise ValueError(f"the device must be a GPU, such as 'cuda:0', and not {device!r}")
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch sees no GPU; `vramlab exec` can give it virtual ones")
    index = torch.cuda.current_device() if named.index is None else named.index
    if not 0 <= index < torch.cuda.device_count():
        raise ValueError(f"no device {device!r}; PyTorch sees {torch.cuda.device_count()}")
    return torch.device("cuda", index)


@shielded
def empty(
    lend: _Lend, shape: int | Sequence[int], dtype: Any, device: Any, streams: Iterable[Any] | None
) -> Any:
    device = gpu_device(device)
    if dtype is None:
        dtype = torch.get_default_dtype()
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, and not {dtype!r}")
    shape = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if any(length < 0 for length in shape):
        raise ValueError(f"a shape cannot have a negative length, and {shape} has")
    size_bytes = math.prod(shape) * dtype.itemsize
    if size_bytes == 0:
        return torch.empty(shape, dtype=dtype, device=device)
    others = None if streams is None else [_handle_of(stream, device) for stream in streams]
    address, take_back = _borrow(lend, size_bytes, device, others)
    return tensor_over(storage_at(address, size_bytes, device, take_back), dtype, 0, shape)


def _borrow(lend: _Lend, size_bytes: int, device: Any, others: list[int] | None) -> _Loan:
    stream = torch.cuda.current_stream(device).cuda_stream
    try:
        return lend(size_bytes, device.index, stream, others)
    except MemoryError:
        empty_torch_cache()
    try:
        return lend(size_bytes, device.index, stream, others)
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None


def _handle_of(stream: Any, device: Any) -> int:
    if not isinstance(stream, torch.cuda.Stream) or stream.device != device:
        raise ValueError(f"{stream!r} is not a torch.cuda.Stream of {device}")
    return int(stream.cuda_stream)
